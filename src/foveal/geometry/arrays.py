"""Names for the NumPy arrays that pass between packages."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Pixels: TypeAlias = NDArray[np.uint8]
"""An RGB image, (height, width, 3)."""
Column: TypeAlias = NDArray[Any]
"""A field of `Instances`, with an entry for each object."""

Size: TypeAlias = tuple[int, int]
"""Height and width."""
Window: TypeAlias = tuple[float, float, float, float]
"""x1, y1, x2, y2."""
Bounds: TypeAlias = tuple[int, int, int, int]
"""A window of whole pixels."""
Colour: TypeAlias = tuple[int, int, int]
