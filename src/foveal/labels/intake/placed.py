"""A draft's objects once their boxes are settled, which is what their other geometries are settled against."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foveal.geometry.arrays import Bools, Floats, Ints
from foveal.labels.findings import Code


@dataclass(frozen=True, eq=False)
class Placed:
    """All N objects, in the draft's order."""

    boxes: Floats
    """(N, 4) clipped."""
    owners: Ints
    sides: Floats
    """(N, 2) the width and height of each one's image; 1 or 0 where they are unknown."""
    scales: Floats
    """(N, 2) from the coordinates as written to pixels."""
    has_mask: Bools
    kept: Bools
    report: Callable[[Code, Bools, str], None]
    """Makes a finding for each of those objects that is kept."""

    def among_all(self, rows: Ints) -> Bools:
        return np.isin(np.arange(len(self.boxes)), rows)
