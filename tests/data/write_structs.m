% Writes the .mat files beside it. Run with: octave write_structs.m
X = reshape(sin((1:240) .^ 2), 6, 40);
D = reshape(cos((1:54) .^ 2), 6, 9);
D = D ./ sqrt(sum(D .^ 2));
B = X > -0.8;
A0 = sparse(9, 40);
groups = int32([0 10 25]);
param = struct('lambda', 0.15, 'L', 3, 'eps', 0.01, 'K', 9, 'iter', 4, 'mode', 2, 'pos', true, ...
               'numThreads', -1, 'verbose', false, 'batchsize', 20, 'D', [], 'regul', 'l1', 'p', 3);
misspelt = struct('lamda', 0.15);
box = struct('data', X, 'Edata', 0.5, 'Tdata', 2, 'codemode', 'error', 'initdict', [1 3 5 7 9 11 13], ...
             'iternum', 3, 'memusage', 'high', 'testdata', D);
original = struct('K', 9, 'numIteration', 3, 'errorFlag', 1, 'errorGoal', 0.2, 'preserveDCAtom', 1, ...
                  'InitializationMethod', 'GivenMatrix', 'initialDictionary', D, 'displayProgress', 0);
save -v6 structs_v6.mat
save -v7 structs_v7.mat
