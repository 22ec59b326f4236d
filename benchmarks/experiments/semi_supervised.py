"""MNIST with few labels: the error as mu falls from 1 to 0, each stage going on from the last."""

import numpy as np

import spdict
from benchmarks import reporting
from benchmarks.experiments import digit_data

WEIGHTS = np.linspace(1, 0, 11)
STEPS = 5000
OPTIONS = {"loss": "multi-logistic", "lambda1": 0.075, "nu": 1e-5, "intercept": False}
OPTIONS |= {"rho": 3, "t0": STEPS / 10, "batchsize": 100}


def continuation(D, X, Y, pool):
    """At mu = 1 the labels leave the atoms alone, and train only the linear model."""
    model = spdict.train_task_driven(X, Y, D=D, iter=0, **OPTIONS)
    yield model
    for stage, mu in enumerate(WEIGHTS[1:]):
        start = {"D": model.D, "W": model.W, "seed": stage}
        model = spdict.train_task_driven(
            X, Y, X_unlabelled=pool, mu=mu, iter=STEPS, **start, **OPTIONS
        )
        yield model


def main():
    images, labels, *test = digit_data.load(reporting.parser(__doc__).parse_args().data, "mnist")
    validation, pool = (images[50_000:], labels[50_000:]), digit_data.columns(images[:50_000])
    D = spdict.trainDL(pool, K=300, lambda1=OPTIONS["lambda1"], verbose=False)
    picture, ax = reporting.figure(6, 3.6)
    reporting.header("labels", "mu = 1", "mu = 0", "mu chosen on validation", "at that mu")
    for count in (300, 1000, 5000):
        chosen = np.concatenate(
            [np.flatnonzero(labels == digit)[: count // 10] for digit in range(10)]
        )
        models = list(continuation(D, pool[:, chosen], labels[chosen], pool))
        best = np.argmin([digit_data.error_percent(model, *validation) for model in models])
        errors = [digit_data.error_percent(model, *test) for model in models]
        reporting.row(count, errors[0], errors[-1], f"{WEIGHTS[best]:.1f}", errors[best])
        ax.plot(WEIGHTS, errors, "o-", label=f"{count} labels")
    ax.set(xlabel="mu", ylabel="test error (%)")
    ax.legend()
    reporting.save(picture, "semi_supervised.png")


if __name__ == "__main__":
    main()
