import numpy as np
import pytest

from foveal import Preparation
from foveal.core.instances import Instances
from foveal.core.preprocessing import resize


@pytest.mark.parametrize(("fit", "box"), [("letterbox", [8, 4, 24, 12]), ("stretch", [8, 8, 24, 24])])
def test_a_box_in_the_input_returns_to_its_object(fit, box):
    image = np.zeros((128, 256, 3), np.uint8)
    image[16:48, 32:96] = 255
    preparation = Preparation(size=(64, 64), fit=fit)
    rows, columns = np.nonzero(preparation.prepare(image)[..., 0] == 255)
    assert [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] == box
    assert Instances([box], [0]).warp(preparation.restoring(128, 256)).boxes.tolist() == [[32, 16, 96, 48]]


def test_a_letterbox_pads_below_with_grey():
    prepared = Preparation(size=(64, 64)).prepare(np.zeros((100, 200, 3), np.uint8))
    assert (prepared[:32] == 0).all()
    assert (prepared[32:] == 114).all()


def test_a_thin_line_is_not_lost_in_shrinking():
    image = np.zeros((512, 512, 3), np.uint8)
    image[:, 100] = 255
    assert resize(image, 32, 32)[0, 6, 0] == pytest.approx(255 / 16, abs=1)
