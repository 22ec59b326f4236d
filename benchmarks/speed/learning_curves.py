"""The held-out objective of online learning against time, beside SPAMS and scikit-learn."""

import functools

import spams
from sklearn.decomposition import MiniBatchDictionaryLearning

import spdict
from benchmarks import reporting
from benchmarks.speed.learners import held_out_objective
from benchmarks.speed.timing import patches, race


def by_toolbox(library, X, batches):
    return library.trainDL(
        X, K=256, lambda1=0.15, iter=batches, batchsize=512, numThreads=1, verbose=False
    )


def by_scikit_learn(X, batches):
    model = MiniBatchDictionaryLearning(
        256, alpha=0.15, fit_algorithm="cd", dict_init=X[:, -256:].T, random_state=0
    )
    for start in range(0, 512 * batches, 512):
        model.partial_fit(X[:, start : start + 512].T)
    return model.components_.T


LEARNERS = {
    "spdict": (functools.partial(by_toolbox, spdict), [3, 10, 30, 100, 300, 1000]),
    "SPAMS": (functools.partial(by_toolbox, spams), [3, 10, 30, 100, 300]),
    "scikit-learn": (by_scikit_learn, [3, 10, 30]),
}


def main():
    reporting.parser(__doc__, needs_data=False).parse_args()
    X = patches(8, 100_000)
    picture, ax = reporting.figure(6, 3.6)
    reporting.header("library", "minibatches", "seconds", "objective")
    for name, (learn, counts) in LEARNERS.items():
        seconds, results = race(
            {count: functools.partial(learn, X, count) for count in counts}, 1, rounds=1
        )
        objectives = [held_out_objective(D) for D in results.values()]
        for row in zip(counts, seconds.values(), objectives, strict=True):
            reporting.row(name, *row, digits=4)
        ax.semilogx(list(seconds.values()), objectives, "o-", label=name)
    ax.set(xlabel="seconds, on one thread", ylabel="held-out objective")
    ax.legend()
    reporting.save(picture, "learning_curves.png")


if __name__ == "__main__":
    main()
