"""What the parity check calls the same object."""

import numpy as np
import pytest

from foveal import Instances
from foveal.deploy.parity_check import EXACT, _has_match
from foveal.geometry.masks import Patch, mask_array


def square(side, missing):
    bitmap = (np.arange(side * side) >= missing).reshape(side, side)
    return Instances([[0, 0, side, side]], [0], [0.5], masks=mask_array([Patch(0, 0, bitmap)]))


@pytest.mark.parametrize(
    ("side", "missing", "agrees"),
    [*((side, 1, True) for side in range(1, 10)), (4, 2, False), (30, 9, True), (30, 11, False)],
)
def test_masks_may_differ_by_one_pixel_more_than_the_iou_allows(side, missing, agrees):
    assert _has_match(square(side, 0), square(side, missing), EXACT, (32, 32)).tolist() == [agrees]
