"""Every speed case, in both precisions and on one and two threads, as one table and one chart."""

import re

import numpy as np
from scipy.stats import gmean

import spdict
from benchmarks import reporting
from benchmarks.speed import coders, interfaces, learners, proximal, solvers, structured
from benchmarks.speed.timing import race, require_same_blas_kernels

SETTINGS = [("float64", 1), ("float64", 2), ("float32", 1), ("float32", 2)]
FAMILIES = {
    "lasso": "lasso",
    "omp": "omp",
    "learners": ("train", "ksvd", "denoise", "nmf", "nnsc"),
}


def duration(seconds):
    unit, size = next((u, s) for u, s in (("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= s)
    return f"{float(f'{seconds / (size or 1e-9):.3g}'):g} {unit}"


def measure(name, build, settings):
    """Print a row, and return the ratios and the gains from threads.

    A rival that is faster on fewer threads is given that time.
    """
    times, rival_times, ratios, multiples, qualities = {}, {}, [], [], {}
    for dtype, threads in settings:
        case = build(dtype, threads)
        calls = {"ours": case.ours, "rival": case.rival}
        if case.product and threads == 1:
            calls["product"] = case.product
        seconds, results = race(calls, threads)
        times[dtype, threads] = seconds["ours"] / case.units
        rival_times[dtype] = min(seconds["rival"], rival_times.get(dtype, np.inf))
        ratios.append(rival_times[dtype] / seconds["ours"])
        if "product" in seconds:
            multiples.append(f"{seconds['ours'] / seconds['product']:.1f}")
        if case.quality and dtype not in qualities:
            values = (case.quality(results[who]) for who in ("ours", "rival"))
            qualities[dtype] = ", ".join(f"{value:.5g}" for value in values)
    gains = [times[d, 1] / times[d, t] for d, t in settings if t > 1 and (d, 1) in times]
    reporting.row(
        name,
        duration(times[settings[0]]),
        *(f"{ratio:.2f}" if ratio < 2.05 else f"{ratio:.1f}" for ratio in ratios),
        ", ".join(f"{gain:.2f}" for gain in gains),
        ", ".join(multiples),
        *(qualities.get(dtype, "") for dtype in ("float64", "float32")),
    )
    return ratios, gains


def summarise(results):
    reporting.header("cases", "ratio, geometric mean", "least ratio", "thread gain, geometric mean")
    for family, prefixes in FAMILIES.items():
        if rows := [result for name, result in results.items() if name.startswith(prefixes)]:
            ratios, gains = (np.ravel(part) for part in zip(*rows, strict=True))
            reporting.row(family, gmean(ratios), ratios.min(), gmean(gains) if gains.size else "")


def draw(ratios):
    picture, ax = reporting.figure(8, 1 + 0.19 * len(ratios))
    for column, (dtype, threads) in zip(np.transpose(list(ratios.values())), SETTINGS, strict=True):
        style = {
            "color": "C0" if dtype == "float64" else "C1",
            "fillstyle": ["full", "none"][threads - 1],
        }
        ax.plot(
            column, list(ratios), "o", markersize=5, label=f"{dtype}, {threads} thread(s)", **style
        )
    ticks = [1, 2, 3, 4, 6, 10, 20, 50, 100]
    ax.set(xscale="log", xlabel="times as fast as the rival", ylim=(len(ratios), -1))
    ax.set_xticks(ticks, map(str, ticks))
    ax.minorticks_off()
    ax.tick_params(axis="y", labelsize=8)
    ax.grid(color="0.9")
    ax.legend(fontsize=8)
    reporting.save(picture, "speed.png")


def main():
    parser = reporting.parser(__doc__, needs_data=False)
    parser.add_argument("--only", help="a regular expression for the names; no chart is drawn")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--data", help="the data folder, to time a training step on USPS as well")
    arguments = parser.parse_args()
    settings = [(d, t) for d in ("float64", "float32") for t in sorted(arguments.threads)]
    cases = coders.CASES | learners.cases(arguments.data) | solvers.CASES | proximal.CASES
    spdict.show_config()
    require_same_blas_kernels()
    columns = (f"f{dtype[-2:]} x{threads}" for dtype, threads in settings)
    qualities = "f64 quality", "f32 quality"
    reporting.header("case", "time", *columns, "thread gain", "over DᵀX", *qualities)
    results = {
        name: measure(name, build, settings)
        for name, build in (cases | structured.CASES | interfaces.CASES).items()
        if re.search(arguments.only or "", name)
    }
    summarise(results)
    if arguments.only is None and settings == SETTINGS:
        draw({name: ratios for name, (ratios, _) in results.items()})


if __name__ == "__main__":
    main()
