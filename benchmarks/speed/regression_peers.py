"""The solvers of other libraries. Each takes a problem and its own tolerance, and returns the
solution for each penalty. Their square loss is a mean, so their penalties are ours over m."""

import numpy as np
from scipy import sparse

from benchmarks.speed.regression_cases import GROUP

ENOUGH = 100_000  # iterations, so that only the tolerance stops a solver


def elastic_net(problem):
    total = problem.lambdas[0] + problem.lambda2
    return {"alpha": total / len(problem.Y), "l1_ratio": problem.lambdas[0] / total}


def fitted(estimator, problem):
    Y = problem.Y if problem.kind == "multi-task" else problem.Y[:, 0]
    return [estimator.fit(problem.X, Y).coef_.T]


def sklearn(problem, tol):
    from sklearn import linear_model as models

    kind, X, Y, lambdas = problem
    (m, p), options = X.shape, {"tol": tol, "max_iter": ENOUGH, "fit_intercept": False}
    if len(lambdas) > 1:
        path = models.lasso_path(
            X, Y[:, 0], alphas=lambdas / m, tol=tol, max_iter=ENOUGH, copy_X=False
        )
        return list(path[1].T)
    if kind == "logistic":
        options |= {"C": 1 / (m * lambdas[0]), "l1_ratio": 1, "random_state": 0}
        return fitted(models.LogisticRegression(solver="liblinear", **options), problem)
    if kind == "multi-task":
        return fitted(models.MultiTaskLasso(lambdas[0] / m, copy_X=False, **options), problem)
    if kind == "groups":
        return None
    options |= elastic_net(problem) | {"copy_X": False, "precompute": m > p}
    return fitted(models.ElasticNet(**options), problem)


def celer(problem, tol):
    import celer

    kind, X, Y, lambdas = problem
    m, options = len(Y), {"tol": tol, "max_iter": 1000, "fit_intercept": False}
    if len(lambdas) > 1:
        path = celer.celer_path(
            X, Y[:, 0], "lasso", alphas=lambdas / m, tol=tol, max_iter=1000, prune=1
        )
        return list(path[1].T)
    if kind == "logistic":
        return fitted(celer.LogisticRegression(C=1 / (m * lambdas[0]), **options), problem)
    if kind == "multi-task":
        return fitted(celer.MultiTaskLasso(lambdas[0] / m, **options), problem)
    if kind == "groups":
        return fitted(celer.GroupLasso(GROUP, lambdas[0] / m, **options), problem)
    return fitted(celer.ElasticNet(**elastic_net(problem), **options), problem)


def skglm(problem, tol):
    import skglm

    kind, X, Y, lambdas = problem
    alpha = lambdas[0] / len(
        Y
    )  # its tolerance bounds the error of the gradient, so it has this unit
    options = {"tol": tol * alpha, "max_iter": 1000, "fit_intercept": False}
    if len(lambdas) > 1:
        options["tol"] = tol * lambdas[-1] / len(Y)
        return list(skglm.Lasso(alpha, **options).path(X, Y[:, 0], lambdas / len(Y))[1].T)
    if kind == "logistic":
        options["tol"] = tol * lambdas[0]
        return fitted(skglm.SparseLogisticRegression(lambdas[0], **options), problem)
    if kind == "multi-task":
        return fitted(skglm.MultiTaskLasso(alpha, copy_X=False, **options), problem)
    if kind == "groups":
        return fitted(skglm.GroupLasso(GROUP, alpha, **options), problem)
    if kind == "elastic net":
        return fitted(skglm.ElasticNet(**elastic_net(problem), **options), problem)
    return fitted(skglm.Lasso(alpha, **options), problem)


def adelie(problem, tol):
    import adelie

    kind, X, Y, lambdas = problem
    p, mix = X.shape[1], elastic_net(problem)["l1_ratio"]
    groups = np.arange(0, p, GROUP if kind == "groups" else 1)
    if kind == "multi-task":
        loss = adelie.glm.multigaussian(np.ascontiguousarray(Y))
    else:
        loss = (
            adelie.glm.binomial((Y[:, 0] + 1) / 2)
            if kind == "logistic"
            else adelie.glm.gaussian(Y[:, 0])
        )
    squared = tol**2  # its tolerances bound squared steps
    state = adelie.grpnet(
        adelie.matrix.sparse(X) if sparse.issparse(X) else X,
        loss,
        groups=groups,
        alpha=mix,
        penalty=np.ones(len(groups)),
        lmda_path=lambdas / mix / (1 if kind == "logistic" else Y.size),
        intercept=False,
        tol=squared,
        irls_tol=squared,
        max_iters=100 * ENOUGH,
        early_exit=False,
        progress_bar=False,
    )
    return list(state.betas.toarray())


PEERS = {"celer": celer, "skglm": skglm, "adelie": adelie, "sklearn": sklearn}
