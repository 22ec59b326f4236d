"""Every enum and tolerance that a kernel reads.

The build turns each module here into a Cython file, such as ``coding_constants.pxd``. It exports
each `IntEnum`, and each upper-case name whose value is a number or a `ByPrecision`. These modules
import only the standard library and this file, because the build runs them on their own.
"""

from typing import NamedTuple


class ByPrecision(NamedTuple):
    """A constant that depends on the working precision."""

    float32: float
    float64: float

    def of(self, itemsize: int) -> float:
        return self.float32 if itemsize == 4 else self.float64
