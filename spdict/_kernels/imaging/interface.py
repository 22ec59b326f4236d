"""What the compiled modules of this folder offer to Python.

An image is a flat array that ends with VECTOR_PADDING spare finite values, and a position in it is
an index of type intp.
"""

from __future__ import annotations

from typing import Protocol

from spdict._base.types import Array


class ImagingKernels(Protocol):
    def match_patches(
        self,
        image: Array,
        entries: Array,
        references: Array,
        origins: Array,
        lines: Array,
        width: int,
        count: int,
    ) -> Array:
        """Return the corners of the `count` patches nearest to each reference, as one column.

        The patch at a corner is image[corner + entries]. The candidates for reference i are the
        corners origins[i] + lines[j] + range(width). Each reference is in its own group.
        """

    def filter_groups(
        self,
        images: Array,
        sums: Array,
        members: Array,
        runs: Array,
        taper: Array,
        mixes_patches: bool,
        ridge: float,
        target: float,
    ) -> None:
        """Filter the groups whose corners are the columns of `members`, and add them to `sums`.

        The columns of `images` are the guide, the noisy image, and the noise removed so far. Those
        of `sums` are the next guide and the next noisy image, both weighted, and their weights.
        A patch consists of runs as in `move_patches`, and `taper` has a column of weights per run.
        """
