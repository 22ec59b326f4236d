"""MNIST with few labels: the error as mu moves the weight from the labels to the other images."""

import digit_data
import numpy as np
import reporting

import spdict

WEIGHTS = [0.0, 0.2, 0.5, 0.9, 1.0]
OPTIONS = {"loss": "multi-logistic", "lambda1": 0.075, "nu": 1e-5, "rho": 5, "batchsize": 100}


def main():
    images, labels, *test = digit_data.load(reporting.parser(__doc__).parse_args().data, "mnist")
    validation, pool = (images[50_000:], labels[50_000:]), digit_data.columns(images[:50_000])
    D = spdict.trainDL(pool, K=300, lambda1=OPTIONS["lambda1"], verbose=False)
    picture, ax = reporting.figure(6, 3.6)
    reporting.header("labels", *(f"mu = {mu:g}" for mu in WEIGHTS), "mu chosen on validation")
    for count in (300, 1000, 5000):
        chosen = np.concatenate(
            [np.flatnonzero(labels == digit)[: count // 10] for digit in range(10)]
        )
        data = {"X": pool[:, chosen], "Y": labels[chosen], "X_unlabelled": pool}
        start = spdict.train_task_driven(**data, D=D, mu=0, iter=0, **OPTIONS)
        models = [
            spdict.train_task_driven(**data, model=start, mu=mu, iter=2500, t0=500, **OPTIONS)
            for mu in WEIGHTS
        ]
        best = np.argmin([digit_data.error_percent(model, *validation) for model in models])
        errors = [digit_data.error_percent(model, *test) for model in models]
        reporting.row(count, *errors, f"{WEIGHTS[best]:g}")
        ax.plot(WEIGHTS, errors, "o-", label=f"{count} labels")
    ax.set(xlabel="mu", ylabel="test error (%)")
    ax.legend()
    reporting.save(picture, "semi_supervised.png")


if __name__ == "__main__":
    main()
