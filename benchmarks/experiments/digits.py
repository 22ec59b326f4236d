"""Digit recognition with unsupervised and supervised dictionaries, one class against all.

python benchmarks/digits.py DATA mnist choose    # validation errors, to pick lambda1
python benchmarks/digits.py DATA mnist test --lambda1 0.1 --atoms 50 300
python benchmarks/digits.py DATA usps defaults
"""

import argparse
import time

import numpy as np

import spdict
from benchmarks.experiments import digit_data


def train(images, labels, augmentation, atoms, lambda1, arguments):
    """A model on the unsupervised dictionary, and the supervised one that starts from it."""
    stream = digit_data.augmented_stream(images, labels, augmentation)
    options = {"loss": "logistic", "lambda1": lambda1, "numThreads": arguments.threads}
    rho = (
        dict(zip(("D", "W", "intercept"), arguments.rho, strict=True)) if arguments.rho else "auto"
    )
    start = spdict.train_task_driven(stream, K=atoms, nu=arguments.nu, rho=rho, iter=0, **options)
    # A linear model on fixed codes does better with a lighter penalty.
    fixed = {"D": start.D[0], "nu": 1e-7, "learn": "W", "rho": 1, "iter": 0}
    unsupervised = spdict.train_task_driven(stream, **fixed, **options)
    steps = {"iter": arguments.steps, "t0": arguments.steps / 10}
    return unsupervised, spdict.train_task_driven(stream, model=start, **steps, **options)


def report(arguments, training, held_out):
    for augmentation in arguments.augmentations:
        for atoms in arguments.atoms:
            for lambda1 in arguments.lambda1:
                began = time.perf_counter()
                models = train(*training, augmentation, atoms, lambda1, arguments)
                seconds = time.perf_counter() - began
                before, after = (digit_data.error_percent(model, *held_out) for model in models)
                print(
                    f"{augmentation}, {atoms} atoms, lambda1 {lambda1}: unsupervised {before:.2f}%,"
                    f" supervised {after:.2f}% ({seconds:.0f} s, rho {models[1].rho['D']:.2g})",
                    flush=True,
                )


def with_defaults(training, test):
    X, Y = digit_data.shifted(*training)
    for seed in range(10):
        began = time.perf_counter()
        model = spdict.train_task_driven(X, Y, K=100, lambda1=0.1, loss="multi-logistic", seed=seed)
        seconds = time.perf_counter() - began
        print(f"seed {seed}: {digit_data.error_percent(model, *test):.2f}% in {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", help="the folder with mnist.npz and usps.npz")
    parser.add_argument("name", choices=["mnist", "usps"])
    parser.add_argument("job", choices=["choose", "test", "defaults"])
    parser.add_argument("--atoms", type=int, nargs="+", default=[100])
    parser.add_argument("--lambda1", type=float, nargs="+", default=[0.05, 0.1, 0.15])
    parser.add_argument("--augmentations", nargs="+", default=list(digit_data.AUGMENTATIONS))
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--nu", type=float, default=1e-5)
    parser.add_argument("--rho", type=float, nargs=3, help="of D, W and the intercept, or by trial")
    parser.add_argument("--threads", type=int, default=-1)
    arguments = parser.parse_args()
    images, labels, *test = digit_data.load(arguments.data, arguments.name)
    if arguments.job == "defaults":
        with_defaults((images, labels), test)
    elif arguments.job == "test":
        report(arguments, (images, labels), test)
    else:
        held, kept = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 6])
        report(arguments, (images[kept], labels[kept]), (images[held], labels[held]))


if __name__ == "__main__":
    main()
