"""Each image has a colour of its own, which tells where a sample's pixels came from."""

import numpy as np
import pytest
from msgspec.structs import replace

from foveal import Instances, Preparation
from foveal.geometry.masks import Patch, Polygons, Rle, mask_array
from foveal.loading.augment.pasting import paste
from foveal.loading.augment.pipeline import make_sample
from foveal.loading.augment.settings import Augment, CopyPaste, Mixup
from foveal.loading.augment.spatial import Affine

SIZE = (64, 96)


class Blobs:
    """An object's class is its image's index. Image 0 has none, and each other has a ring, a speck and two parts."""

    def __init__(self, frames=1):
        self.count = frames

    def __len__(self):
        return 5

    def size(self, index):
        return 60 + 20 * index, 140 - 15 * index

    def frames(self, index, halvings=0):
        return [np.full((*self.size(index), 3), (50 * index, 250 - 15 * index**2, 255), np.uint8)] * self.count

    def objects(self, index):
        ring, speck = np.zeros((2, *self.size(index)), bool)
        ring[5:45, 4:40], ring[18:32, 15:29], speck[50, 3] = True, False, True
        parts = Polygons(tuple(np.float32([[x, 10], [x + 9, 14], [x + 4, 55]]) for x in (45, 62)))
        masks = [Rle.from_bitmap(ring), Rle.from_bitmap(speck), parts]
        boxes = [mask.to_rle(*self.size(index)).box() for mask in masks]
        objects = Instances(boxes, [index] * 3, masks=mask_array(masks), track_ids=[1, 2, 3])
        return [objects[: 3 if index else 0]] * self.count


def sample(seed, augment, clips=None):
    random = np.random.default_rng(seed)
    return make_sample(clips or Blobs(), seed % 5, augment, Preparation(size=SIZE), SIZE, random)


def bitmaps(objects):
    return np.array([mask.to_rle(*SIZE).to_bitmap() for mask in objects.masks if mask], bool).reshape(-1, *SIZE)


@pytest.mark.parametrize("base", [Augment(), Augment(affine=Affine(scale=(0.6, 1.5), rotation=30), min_box=4)])
def test_after_any_paste_labels_and_pixels_agree(base):
    pastes = 0
    for seed in range(150):
        (before,), (own,) = sample(seed, base)
        (after,), (objects,) = sample(seed, replace(base, copy_paste=CopyPaste()))
        changed, pasted = (before != after).any(axis=2), objects.classes != seed % 5
        cover = bitmaps(objects[pasted]).any(axis=0)
        assert np.array_equal(cover, changed)
        if not pasted.any():
            continue
        pastes += 1
        for mask, box in zip(objects.masks, objects.boxes, strict=True):
            if mask is not None:
                assert mask.to_rle(*SIZE).area() > 0
                assert mask.to_rle(*SIZE).box().tolist() == box.tolist()
        for index in np.flatnonzero(~pasted):
            earlier, now = bitmaps(own[own.track_ids == objects.track_ids[index]]), bitmaps(objects[index])
            assert np.array_equal(now, earlier & ~cover)
            assert now.sum() >= earlier.sum() / 2
    assert pastes > 100


def squares(*boxes):
    patches = [Patch(left, top, np.ones((bottom - top, right - left), bool)) for left, top, right, bottom in boxes]
    return Instances(boxes, [0] * len(boxes), masks=mask_array(patches))


def pasted_onto(own, source, seed=0, **settings):
    frames = [np.zeros((20, 20, 3), np.uint8)], [np.ones((20, 20, 3), np.uint8)]
    return paste(frames[0], [own], frames[1], [source], CopyPaste(**settings), np.random.default_rng(seed))[0]


def test_pastes_onto_mixed_mosaics_of_another_size_keep_tight_boxes():
    augment = Augment(mosaic=1, mixup=Mixup(), copy_paste=CopyPaste(max_hidden=1))
    for seed in range(20):
        arguments = Preparation(size=(32, 64)), SIZE
        before, after = (
            make_sample(Blobs(), seed % 5, own, *arguments, np.random.default_rng(seed))
            for own in (replace(augment, copy_paste=None), augment)
        )
        changed, objects = (before.frames[0] != after.frames[0]).any(axis=2), after.objects[0]
        assert not (changed & ~bitmaps(objects).any(axis=0)).any()
        if changed.any():
            masked = objects[[mask is not None for mask in objects.masks]]
            assert [mask.to_rle(*SIZE).box().tolist() for mask in masked.masks] == masked.boxes.tolist()


def test_half_of_an_object_may_not_be_hidden_even_by_several_pastes_together():
    own = squares((0, 0, 10, 10))
    assert len(pasted_onto(own, squares((0, 0, 20, 5)))) == 1  # Their IoU is only a third.
    assert pasted_onto(own, squares((0, 0, 20, 4))).boxes.tolist() == [[0, 4, 10, 10], [0, 0, 20, 4]]
    assert len(pasted_onto(own, squares((0, 0, 10, 3), (0, 7, 10, 10)), random_count=False)) == 2


def test_an_object_with_only_a_box_is_guarded_by_it_and_keeps_it():
    own = squares((0, 0, 10, 10)).replace(masks=mask_array([None]))
    assert len(pasted_onto(own, squares((0, 0, 20, 5)))) == 1
    assert pasted_onto(own, squares((0, 0, 20, 4))).boxes.tolist() == [[0, 0, 10, 10], [0, 0, 20, 4]]


def test_the_random_count_runs_from_one_to_all():
    source = squares((0, 0, 2, 2), (4, 4, 6, 6), (8, 8, 9, 9))
    assert {len(pasted_onto(source[:0], source, seed)) for seed in range(40)} == {1, 2, 3}
    assert {len(pasted_onto(source[:0], source, seed, random_count=False)) for seed in range(9)} == {3}


def test_resizing_neither_fattens_a_mask_nor_fills_its_hole():
    augment = Augment(flip=0, copy_paste=CopyPaste(random_count=False, scale=(0.8, 0.8)))
    for seed in range(0, 50, 5):
        objects = sample(seed, augment).objects[0]
        height, width = Blobs().size(objects.classes[0])
        scale = 0.8 * min(SIZE[0] / height, SIZE[1] / width)
        assert bitmaps(objects)[0].sum() == pytest.approx((40 * 36 - 14 * 14) * scale**2, rel=0.12)


def test_the_rate_holds_and_every_frame_gets_the_same_paste():
    augment, pastes = Augment(copy_paste=CopyPaste(probability=0.5)), 0
    for seed in range(0, 500, 5):
        (first, second), (objects, again) = sample(seed, augment, Blobs(frames=2))
        assert np.array_equal(first, second)
        assert objects.track_ids.tolist() == again.track_ids.tolist()
        pastes += len(objects) > 0
    assert 35 < pastes < 62
