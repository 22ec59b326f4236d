"""SPORCO and alphacsc in their settings. Each run reports its iterates to a `Trace`."""

import functools
import time

import numpy as np
from alphacsc.learn_d_z_multi import learn_d_z_multi
from alphacsc.update_z_multi import update_z_multi
from sporco import fft
from sporco.admm.cbpdn import ConvBPDN
from sporco.dictlrn.cbpdndl import ConvBPDNDictLearn
from sporco.dictlrn.onlinecdl import OnlineConvBPDNDictLearn

fft.pyfftw_threads = 1
ENDLESS = 10**6


class Finished(Exception):
    pass


class Trace:
    """The processor time and the objective of a run. The time of scoring is not counted."""

    def __init__(self, goal, limit, spacing):
        self.goal, self.limit, self.spacing = goal, limit, spacing
        self.points = []
        self.restart()

    def restart(self):
        self.began = time.process_time()

    def report(self, objective):
        """Score an iterate if the time has grown by the factor `spacing`."""
        seconds = time.process_time() - self.began
        if self.points and 0 <= seconds - self.points[-1][0] < (self.spacing - 1) * seconds:
            return
        self.points.append((seconds, objective()))
        self.began = time.process_time() - seconds
        if self.points[-1][1] <= self.goal or seconds > self.limit:
            raise Finished


def _sporco_arrays(problem):
    """Return the signals and the atoms in float32, and the description of their axes."""
    X, D = problem.X.astype(np.float32), problem.D.astype(np.float32)
    X, D = (X[..., 0, :], D[..., 0, :]) if D.shape[-2] == 1 else (X, D)
    return X, D, {"dimK": 1, "dimN": problem.D.ndim - 2}


def _sporco_options(problem, rho):
    """`rho` is a multiple of lambda1 over the size of the signal. None leaves it to SPORCO."""
    options = {"NonNegCoef": not problem.is_image, "NoBndryCross": not problem.is_image}
    if rho is None:
        return options
    value = rho * problem.lambda1 / problem.X.std()
    return options | {"rho": value, "AutoRho": {"Enabled": False}}


def sporco_coding(problem, trace, rho):
    X, D, axes = _sporco_arrays(problem)

    def objective(solver):
        maps = solver.Y.reshape(*problem.X.shape[:-2], -1)
        return problem.objective(maps if problem.is_image else maps[: len(X) - len(D) + 1])

    def solver_for(iterations, callback):
        options = {"MaxMainIter": iterations, "RelStopTol": 0, "FastSolve": True}
        options |= _sporco_options(problem, rho) | {"Callback": callback}
        return ConvBPDN(D, X, problem.lambda1, ConvBPDN.Options(options), **axes)

    solver_for(1, None).solve()  # FFTW makes its plans, which is not counted
    trace.restart()
    solver_for(ENDLESS, lambda solver: trace.report(lambda: objective(solver))).solve()


def _alphacsc_atoms(D):
    """Rank-1 atoms with several channels are passed as their factors, which is faster."""
    left, values, right = np.linalg.svd(D.T, full_matrices=False)
    if D.shape[1] == 1 or values[:, 1].max() > 1e-9:
        return np.ascontiguousarray(D.T)
    return np.hstack([left[:, :, 0], right[:, 0] * values[:, :1]])


def alphacsc_coding(problem, trace):
    """Locally greedy coordinate descent. Each point is a new run with a lower tolerance."""
    X, D = np.ascontiguousarray(problem.X.T), _alphacsc_atoms(problem.D)
    update_z_multi(X[..., :1000], D, problem.lambda1, solver="lgcd")  # numba compiles
    for tol in 10 ** -np.arange(0.5, 8, 0.25):
        trace.restart()
        maps = update_z_multi(X, D, problem.lambda1, solver="lgcd", solver_kwargs={"tol": tol})[0]
        trace.report(lambda maps=maps: problem.objective(maps[0].T))


def sporco_learning(problem, trace, method, rho, dictionary_rho):
    X, D, axes = _sporco_arrays(problem)

    def learner_for(iterations, callback):
        update = {"L" if method == "pgm" else "rho": dictionary_rho}
        options = {"MaxMainIter": iterations, "Callback": callback, "CCMOD": update}
        options |= {"CBPDN": _sporco_options(problem, rho) | {"FastSolve": False}}
        methods = {"xmethod": "admm", "dmethod": method}
        options = ConvBPDNDictLearn.Options(options, **methods)
        return ConvBPDNDictLearn(D, X, problem.lambda1, options, **methods, **axes)

    def report(learner):
        trace.report(lambda: problem.score(learner.getdict().reshape(problem.D.shape)))

    learner_for(1, None).solve()
    trace.restart()
    learner_for(ENDLESS, report).solve()


def sporco_online(problem, trace):
    X, D, axes = _sporco_arrays(problem)
    coding = _sporco_options(problem, 2) | {"MaxMainIter": 30}
    options = OnlineConvBPDNDictLearn.Options({"CBPDN": coding})
    learner = OnlineConvBPDNDictLearn(D, problem.lambda1, options, 0, axes["dimN"])
    for number in range(ENDLESS):
        learner.solve(X[..., number % X.shape[-1]])
        trace.report(lambda: problem.score(learner.getdict().reshape(problem.D.shape)))


def alphacsc_learning(problem, trace):
    """alphacsc divides the signals and the penalty by the standard deviation of the signals."""
    X, D = np.ascontiguousarray(problem.X.T), np.ascontiguousarray(problem.D.T)

    def learn(X, iterations, callback):
        options = {"lmbd_max": "fixed", "rank1": False, "D_init": D, "verbose": 0, "eps": 0}
        options |= {"raise_on_increase": False, "random_state": 0, "callback": callback}
        learn_d_z_multi(X, len(D), D.shape[2], iterations, reg=problem.lambda1, **options)

    learn(X[..., :1000], 1, None)
    trace.restart()
    learn(X, ENDLESS, lambda encoder, _: trace.report(lambda: problem.score(encoder.D_hat.T)))


def coders(problem):
    peers = {} if problem.is_image else {"alphacsc": alphacsc_coding}
    return peers | {
        f"SPORCO, rho {rho or 'automatic'}": functools.partial(sporco_coding, rho=rho)
        for rho in (None, 2 if problem.is_image else 1)  # other fixed values were slower
    }


def learners(problem):
    settings = [("cns", 2, 3), ("cns", None, 10), ("pgm", 2, 50), ("pgm", None, 200)]
    if not problem.is_image:
        settings = [("cns", None, 30), ("cns", 1, 100), ("cns", 1, 5)]
    peers = {
        f"SPORCO {method}, {rho}, {other}": functools.partial(
            sporco_learning, method=method, rho=rho, dictionary_rho=other
        )
        for method, rho, other in settings
    }
    other = (
        {"SPORCO online": sporco_online} if problem.is_image else {"alphacsc": alphacsc_learning}
    )
    return peers | other
