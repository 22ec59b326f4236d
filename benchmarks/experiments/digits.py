"""Digit recognition with supervised dictionaries, one class against all.

python -m benchmarks.experiments.digits DATA mnist choose --atoms 50 300
python -m benchmarks.experiments.digits DATA mnist test --atoms 50 300
python -m benchmarks.experiments.digits DATA usps defaults

`choose` scores settings on a sixth of the training digits. It starts from the first value of each
option, tries the other values of one option at a time, and keeps the best. The number of steps is
chosen last, so a small first value keeps the other trials short. `test` does the same, and then
trains the best setting on all the training digits, once per seed. Only these last models see the
test set.
"""

import functools
import time

import numpy as np

import spdict
from benchmarks import reporting
from benchmarks.experiments import digit_data

OPTIONS = ("augmentations", "atoms", "lambda1", "nu", "rho", "steps")


def train(training, setting, seed, arguments):
    augmentation, atoms, lambda1, nu, rho, steps = setting
    if rho != "auto":
        rho = dict(zip(("D", "W", "intercept"), map(float, rho.split(",")), strict=True))
    stream = digit_data.augmented_stream(*training, augmentation, seed)
    options = {"loss": "logistic", "nu": nu, "rho": rho, "seed": seed}
    options |= {"iter": steps, "t0": steps / 10, "numThreads": arguments.threads}
    return spdict.train_task_driven(stream, K=atoms, lambda1=lambda1, **options)


def choose(images, labels, arguments):
    """Return the setting with the least error on held-out training digits."""
    held, kept = np.split(np.random.default_rng(0).permutation(len(labels)), [len(labels) // 6])
    options = [getattr(arguments, name) for name in OPTIONS]
    reporting.header(*OPTIONS, "Validation error (%)")

    @functools.cache
    def error(setting):
        model = train((images[kept], labels[kept]), setting, 0, arguments)
        percent = digit_data.error_percent(model, images[held], labels[held])
        reporting.row(*map(str, setting), percent)
        return percent

    best = tuple(values[0] for values in options)
    for index, values in enumerate(options):
        best = min(((*best[:index], value, *best[index + 1 :]) for value in values), key=error)
    return best


def report_seeds(training, test, setting, arguments):
    errors = []
    reporting.header("Seed", "Test error (%)", "Processor minutes")
    for seed in range(arguments.seeds):
        began = time.process_time()
        model = train(training, setting, seed, arguments)
        errors.append(digit_data.error_percent(model, *test))
        reporting.row(seed, errors[-1], (time.process_time() - began) / 60)
    print(
        f"\n{setting}: mean {np.mean(errors):.2f}%, from {min(errors):.2f}% to {max(errors):.2f}%"
    )


def with_defaults(training, test):
    X, Y = digit_data.shifted(*training)
    for seed in range(10):
        began = time.perf_counter()
        model = spdict.train_task_driven(X, Y, K=100, lambda1=0.1, loss="multi-logistic", seed=seed)
        seconds = time.perf_counter() - began
        print(f"seed {seed}: {digit_data.error_percent(model, *test):.2f}% in {seconds:.1f} s")


def main():
    parser = reporting.parser(__doc__)
    parser.add_argument("name", choices=["mnist", "usps"])
    parser.add_argument("job", choices=["choose", "test", "defaults"])
    parser.add_argument("--atoms", type=int, nargs="+", default=[100])
    parser.add_argument("--lambda1", type=float, nargs="+", default=[0.05, 0.1, 0.15])
    parser.add_argument("--augmentations", nargs="+", default=list(digit_data.AUGMENTATIONS))
    parser.add_argument("--steps", type=int, nargs="+", default=[2000])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--nu", type=float, nargs="+", default=[1e-5])
    parser.add_argument("--rho", nargs="+", default=["auto"], help="auto, or D,W,intercept")
    parser.add_argument("--threads", type=int, default=-1)
    arguments = parser.parse_args()
    images, labels, *test = digit_data.load(arguments.data, arguments.name)
    if arguments.job == "defaults":
        with_defaults((images, labels), test)
        return
    setting = choose(images, labels, arguments)
    if arguments.job == "test":
        report_seeds((images, labels), test, setting, arguments)


if __name__ == "__main__":
    main()
