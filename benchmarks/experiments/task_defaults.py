"""The default task-driven estimators against a linear model and an RBF SVM, on varied data.

python -m benchmarks.experiments.task_defaults tuning
python -m benchmarks.experiments.task_defaults held-out

The score is the accuracy or R^2 on the test quarter of each set. The rivals are untuned. They get
standardised features and, in a regression, standardised targets.
"""

import time

import numpy as np
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from benchmarks import reporting
from benchmarks.experiments import task_data
from spdict.estimators import TaskDrivenClassifier, TaskDrivenRegressor

HALVES = {"tuning": task_data.TUNING, "held-out": task_data.HELD_OUT}
SMALL = 1000  # a smaller set is tested on each of its quarters in turn


def is_regression(name):
    return any(word in name for word in task_data.REGRESSIONS)


def splits(name, X, y):
    if "windows" in name:  # a time series is tested on its future
        return [np.split(np.arange(len(y)), [3 * len(y) // 4])]
    kind = KFold if is_regression(name) else StratifiedKFold
    return list(kind(4, shuffle=True, random_state=0).split(X, y))[: 4 if len(y) < SMALL else 1]


def rivals(name, X, y):
    scaler = StandardScaler(with_mean=not sparse.issparse(X))
    if not is_regression(name):
        return [make_pipeline(scaler, m) for m in (LogisticRegression(max_iter=2000), SVC())]
    return [
        TransformedTargetRegressor(make_pipeline(scaler, model), transformer=StandardScaler())
        for model in (Ridge(), SVR() if y.ndim == 1 else MultiOutputRegressor(SVR()))
    ]


def evaluate(estimator, name, X, y):
    """Return the mean score, and the mean processor time of a fit."""
    results = []
    for trained, tested in splits(name, X, y):
        began = time.process_time()
        estimator.fit(X[trained], y[trained])
        seconds = time.process_time() - began
        results.append((estimator.score(X[tested], y[tested]), seconds))
    return np.mean(results, axis=0)


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("half", choices=HALVES)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    reporting.header("Data", "Samples x features", "spdict", "Linear", "RBF SVM", "Seconds")
    table = []
    for name, load in HALVES[arguments.half].items():
        X, y = load()
        kind = TaskDrivenRegressor if is_regression(name) else TaskDrivenClassifier
        score, seconds = evaluate(kind(random_state=arguments.seed, n_jobs=1), name, X, y)
        table.append([score, *(evaluate(rival, name, X, y)[0] for rival in rivals(name, X, y))])
        reporting.row(name, "{} x {}".format(*X.shape), *table[-1], f"{seconds:.1f}", digits=3)
    ours, linear, svm = np.transpose(table)
    reporting.row("mean", "", ours.mean(), linear.mean(), svm.mean(), "", digits=3)
    print(f"\nLeast margin over the linear model: {min(ours - linear):+.3f}")
    print(f"Mean margin over the better rival: {np.mean(ours - np.maximum(linear, svm)):+.3f}")


if __name__ == "__main__":
    main()
