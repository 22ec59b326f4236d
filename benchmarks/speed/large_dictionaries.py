"""Time omp and lasso with large dictionaries, on the embeddings of embedding_data.py.

    python -m benchmarks.speed.large_dictionaries FOLDER

Each atom is a training signal plus 0.3 times another. The signals are those of the test set.
All times are for one thread. "Gram" is the coder that does not scan: it stores the Gram matrix if
that is worth its cost, and otherwise computes the columns that it needs.
"""

import functools

import numpy as np

import spdict
from benchmarks import reporting
from benchmarks.speed import embedding_data
from benchmarks.speed.timing import mean_error, race, require_same_blas_kernels
from spdict._backend import cpu
from spdict._backend.dictionary import SolverDictionary
from spdict._coding.coders import Omp

# The Gram matrix passes 1 GiB at 11,586 atoms in float64, and at 16,385 atoms in float32.
SWEEP = [1024, 2048, 4096, 8192, 11_584, 11_648, 16_384, 16_448, 32_768, 65_536]
CODERS = {
    "classical": functools.partial(spdict.omp, L=24, rule="classical", numThreads=1),
    "forward": functools.partial(spdict.omp, L=24, numThreads=1),
    "lasso": functools.partial(spdict.lasso, lambda1=0.1, numThreads=1),
}


def problem(folder, atoms, count, dtype):
    train, _, test = embedding_data.load(folder)
    rng = np.random.default_rng(0)
    first, second = (rng.permutation(train.shape[1])[:atoms] for _ in range(2))
    mixtures = train.T[first].astype(dtype) + 0.3 * train.T[second].astype(dtype)
    return test[:, :count].astype(dtype), spdict.normalize(mixtures.T)


def gram_coder(X, dictionary, size, rule="forward"):
    coder = Omp.checked(X.shape[1], size, None, None, rule)
    return cpu.encode(cpu.Inputs(X), dictionary, coder, 1).codes.to_csc()


def over_product(folder, count):
    """The calls get a plain array, so their times include the preparation of D."""
    reporting.header("24,000 atoms", "DᵀX, µs", *(f"{name}, over DᵀX" for name in CODERS))
    for dtype in "float32", "float64":
        X, D = problem(folder, 24_000, count, dtype)
        out = np.empty((D.shape[1], count), dtype)
        calls = {name: functools.partial(coder, X, D) for name, coder in CODERS.items()}
        calls["product"] = functools.partial(np.matmul, D.T, X, out=out)
        seconds, _ = race(calls, 1)
        multiples = (seconds[name] / seconds["product"] for name in CODERS)
        reporting.row(dtype, 1e6 * seconds["product"] / count, *multiples, digits=1)


def sweep(folder, count):
    """Print the time per signal and atom, with a prepared dictionary and with a plain array."""
    for dtype in "float32", "float64":
        reporting.header(f"atoms, {dtype}", *(f"{name}, ns: prepared, plain" for name in CODERS))
        table = []
        for atoms in SWEEP:
            X, D = problem(folder, atoms, count, dtype)
            forms = enumerate([spdict.Dictionary(D), D])
            calls = {
                (name, index): functools.partial(coder, X, form)
                for index, form in forms
                for name, coder in CODERS.items()
            }
            seconds, _ = race(calls, 1, rounds=2)  # the first round prepares the dictionary
            times = [[seconds[name, 0], seconds[name, 1]] for name in CODERS]
            table.append(1e9 * np.array(times) / (count * atoms))
            reporting.row(atoms, *(f"{a:.0f}, {b:.0f}" for a, b in table[-1]))
        jumps = (np.array(table[1:]) / table[:-1]).max(axis=0)
        reporting.row("largest jump", *(f"{a:.2f}, {b:.2f}" for a, b in jumps))


def approximate(folder, count):
    """Both coders get a prepared dictionary, so the time for the Gram matrix is left out."""
    reporting.header("16,384 atoms", "L", "Gram, µs", "exact", "approximate", "speed-up", "error")
    X, D = problem(folder, 16_384, count, "float32")
    prepared, with_gram = spdict.Dictionary(D), SolverDictionary(D, is_reused=True)
    for rule in "forward", "classical":
        for size in 16, 32, 64:
            exact = functools.partial(spdict.omp, X, prepared, L=size, rule=rule, numThreads=1)
            calls = {
                "gram": functools.partial(gram_coder, X, with_gram, size, rule),
                "exact": exact,
                "approximate": functools.partial(exact, approximate=True),
            }
            seconds, codes = race(calls, 1)
            errors = [mean_error(X, D, codes[name]) for name in ("approximate", "gram")]
            reporting.row(
                rule,
                size,
                *(round(1e6 * time / count) for time in seconds.values()),
                seconds["gram"] / seconds["approximate"],
                f"{errors[0] / errors[1] - 1:+.1%}",
            )


def small_calls(folder, _):
    """The calls get a plain array."""
    reporting.header("atoms", "signals", "Gram, µs", "omp, µs", "speed-up")
    for atoms, count in (4096, 1), (4096, 8), (4096, 50), (4096, 200), (8192, 400):
        X, D = problem(folder, atoms, count, "float32")
        calls = {
            "gram": lambda X=X, D=D: gram_coder(X, SolverDictionary(D), 32),
            "ours": functools.partial(spdict.omp, X, D, L=32, numThreads=1),
        }
        seconds, _ = race(calls, 1, rounds=3)
        times = [round(1e6 * time / count) for time in seconds.values()]
        reporting.row(atoms, count, *times, seconds["gram"] / seconds["ours"])


TABLES = {table.__name__: table for table in (over_product, sweep, approximate, small_calls)}


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("folder", help="the folder that embedding_data.py has written")
    parser.add_argument("--only", choices=TABLES, nargs="+", default=list(TABLES))
    parser.add_argument("--signals", type=int, default=480)
    arguments = parser.parse_args()
    require_same_blas_kernels()
    for name in arguments.only:
        TABLES[name](arguments.folder, arguments.signals)


if __name__ == "__main__":
    main()
