import cv2
import numpy as np
import pytest
from pycocotools import mask as oracle

from foveal import Instances
from foveal.geometry.masks import Patch, Rle, mask_array
from foveal.geometry.soft_masks import SoftMask


def coded(bitmap):
    return oracle.encode(np.asfortranarray(bitmap, np.uint8))["counts"].decode()


@pytest.mark.parametrize("density", [0, 0.1, 0.5, 0.95, 1])
def test_patches_and_run_lengths_convert_as_pycocotools_does(density):
    random = np.random.default_rng(0)
    for _ in range(200):
        height, width = random.integers(1, 7, 2).tolist()
        (top, bottom), (left, right) = (sorted(random.integers(side + 1, size=2).tolist()) for side in (height, width))
        patch, whole = (
            Patch(left, top, random.random((bottom - top, right - left)) < density),
            np.zeros((height, width)),
        )
        whole[patch.region] = patch.bitmap
        mask = patch.to_rle(height, width)
        assert mask.counts == coded(whole)
        again, tight = mask.to_patch(height, width), patch.trimmed()
        assert (again.box().tolist(), again.bitmap.tolist()) == (tight.box().tolist(), tight.bitmap.tolist())


@pytest.mark.parametrize("seed", range(8))
def test_a_soft_mask_is_its_logits_enlarged_and_cut_at_zero(seed):
    logits = np.random.default_rng(seed).normal(-1, 1, (5, 7)).astype(np.float32)
    extent = np.float32([0, 0, 14, 10])
    mask = SoftMask(logits, *[extent * np.float32([8, 4, 8, 4])] * 2)
    fine = cv2.resize(logits, (112, 40))[:37, :100]  # The rest is the letterbox's padding.
    assert (mask.to_rle(37, 100).to_bitmap() == (fine > 0))[np.abs(fine) > 0.05].all()


def test_a_soft_mask_ends_where_it_is_told_to():
    everywhere, extent = np.ones((2, 2), np.float32), np.float32([0, 0, 20, 20])
    assert SoftMask(everywhere, extent, np.float32([2.4, 3.6, 9.6, 30])).to_rle(15, 20).box().tolist() == [2, 4, 10, 15]
    assert SoftMask(everywhere, extent, np.float32([30, 0, 40, 9])).to_rle(15, 20).area() == 0
    assert SoftMask(-everywhere, extent, extent).to_rle(15, 20).area() == 0


def test_drawing_tints_a_mask_and_leaves_its_hole():
    bitmap = np.zeros((200, 200), bool)
    bitmap[60:160, 40:140], bitmap[100:120, 80:100] = True, False
    objects = Instances([[40, 60, 140, 160]], [0], masks=mask_array([Rle.from_bitmap(bitmap)]))
    picture = objects.draw(np.full((200, 200, 3), 100, np.uint8))
    assert picture[80, 60].tolist() == [152, 124, 60]
    assert picture[110, 90].tolist() == picture[180, 180].tolist() == [100, 100, 100]
    assert picture[110, 79].tolist() == [230, 159, 0]
