"""What this installation runs on."""

import sys
from pathlib import Path

from spdict import _kernels
from spdict._backend import processors
from spdict._backend.threads import blas_libraries, thread_count
from spdict._kernels.common import runtime


def get_include() -> str:
    """Return the folder in which Cython finds ``spdict/cython_api.pxd``.

    Returns
    -------
    str
        The folder to add to Cython's include path.

    Examples
    --------
    >>> import os, spdict
    >>> os.path.exists(os.path.join(spdict.get_include(), "spdict", "cython_api.pxd"))
    True
    """
    return str(Path(__file__).parent.parent)


def show_config() -> None:
    """Print the versions, the instruction set, the threads and the BLAS in use.

    Examples
    --------
    >>> import spdict
    >>> spdict.show_config()  # doctest: +ELLIPSIS
    spdict: ...
    """
    from importlib.metadata import version  # slow to import

    print(f"spdict: {sys.modules['spdict'].__version__}")
    for package in ("numpy", "scipy"):
        print(f"{package}: {version(package)}")
    available = ", ".join(runtime.instruction_sets())
    print(f"instruction set: {_kernels.instruction_set} (this processor runs {available})")
    quota = processors.quota() or "none"
    print(f"threads: {thread_count(-1)} (processors: {processors.available()}, CPU quota: {quota})")
    for blas in blas_libraries():
        print(f"BLAS: {blas.internal_api} {blas.version} ({blas.filepath})")
