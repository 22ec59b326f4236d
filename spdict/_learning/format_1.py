"""Recognise the job of a format 1 checkpoint, so that it can be resumed.

Format 1 identifies a job by one hash of a nested tuple. This file builds that tuple from the named
options of the job. The order of the entries, and the text of each, are part of the format.
"""

from __future__ import annotations

import hashlib
import math
from typing import Any

import numpy as np

from spdict._base.columns import dense_columns, observed_fraction
from spdict._learning.batches import Source
from spdict._learning.identity import Job, Observed, Schedule

_METHODS = "L1_BOUND", "ERROR_BOUND", "PENALTY", "FORWARD_SELECTION", "CLASSICAL_OMP"
_FORGETTING = "MAIRAL_2009", "POWER", "CONSTANT"


class _Text(str):
    """Text that enters the hash as it is, without quotes."""

    __repr__ = str.__str__


def _hash(value: Any) -> str:
    """Format 1 knows a large matrix by its shape and a thousand of its columns."""
    if isinstance(value, Observed):
        return _hash(value.signals)
    if isinstance(value, tuple | list):
        text = " ".join(map(_hash, value)).encode()
    elif getattr(value, "shape", ()):
        matrix = value if value.ndim == 2 else value.reshape(-1, value.shape[-1])
        columns = np.arange(0, matrix.shape[1], matrix.shape[1] // 1000 + 1)
        text = repr(matrix.shape).encode() + dense_columns(matrix, columns).tobytes()
    else:
        text = repr(value).encode()
    return hashlib.sha256(text).hexdigest()


def _coding_options(
    method: int, lambda1: Any, lambda2: float, eps: Any, L: Any, positive: bool
) -> tuple[object, ...]:
    name = _Text(f"<Method.{_METHODS[method]}: {method}>")
    return name, lambda1, lambda2, eps, L, 2**62, positive, False, 0, 0.0


def _source(signals: Any, *others: Any) -> object:
    if isinstance(signals, Source):
        return signals.format_1_identity()
    return [part for part in (signals, *others) if part is not None]


def _ksvd(job: Job, signals: Any) -> object:
    lambda1, eps, mask = job["lambda1"], job["eps"], job["mask"]
    method = 2 if job["coder"] == "lasso" else 3 if job["rule"] == "forward" else 4
    if mask is not None:
        fraction = observed_fraction(mask)
        lambda1, eps = (lambda1 * fraction, eps) if method == 2 else (lambda1, eps * fraction)
    coding = _coding_options(method, lambda1, 0.0, eps, job["L"], False)
    return (
        (coding, job["exact"], job["fixed"], job["split"]),
        signals.astype(job["precision"], copy=False),
        mask,
        (signals.shape[0], job["K"]),
        job["D"],
    )


def _train_dl(job: Job) -> object:
    mode, limit, kind, l1 = job["mode"], job["lambda1"], job["modeD"], job["gamma1"]
    if mode <= 2:
        coding = _coding_options(mode, limit, job["lambda2"], 0.0, math.inf, job["posAlpha"])
    else:
        L = limit if mode == 3 else math.inf
        coding = _coding_options(3, limit * (mode == 5), 0.0, limit * (mode == 4), L, False)
    rule, rho = (1, 5.0) if job["iter"] == "left out" else (job["modeParam"], job["rho"])
    options = (
        coding,
        job["K"],
        job["precision"],
        (l1 * (kind > 0), job["gamma2"] * (kind == 2), 2 - 2 * l1 * (kind == 3), job["posD"]),
        *(job[name] for name in ("whiten", "clean", "batch", "iter_updateD", "t0")),
        _Text(f"<Forgetting.{_FORGETTING[rule]}: {rule}>"),
        rho,
    )
    return options, _source(job["X"], job["mask"]), job["batchsize"], job["D"]


def _task_driven(job: Job) -> object:
    names = (
        "precision K lambda1 lambda2 nu nu2 D W Z learn bilinear intercept posAlpha posD classes"
        " Y.ndim mu rho t0 average patience"
    )
    values = job | {
        "Y.ndim": job["Y.ndim"] == 1,
        "mu": None if isinstance(job["mu"], Schedule) else job["mu"],
    }
    loss = job["loss"] if isinstance(job["loss"], str) else "custom"
    return (
        [loss, *(values[name] for name in names.split())],
        _source(job["X"], job["Y"]),
        job["batchsize"],
        job["X_unlabelled"] and _source(job["X_unlabelled"]),
        job["validation"],
        job["iter"],
        job["model"] and list(job["model"]["arrays"].values()),
    )


def job_hash(learner: str, job: Job) -> str:
    seed = job["seed"]
    is_generator = isinstance(seed, dict)
    if learner == "ksvd":
        parts = _ksvd(job, job["X"].signals)
    elif learner == "distributed.ksvd":
        number = seed["Generator"] if is_generator else seed or 0
        parts = _ksvd(job, job["X"].sample(number, 32 * job["K"]))
    else:
        parts = _train_dl(job) if learner == "trainDL" else _task_driven(job)
    return _hash((parts, None if is_generator else seed))
