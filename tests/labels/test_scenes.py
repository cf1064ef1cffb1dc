import numpy as np

from foveal.geometry.boxes import box_ious
from tests.scenes import generate_clip


def test_a_clip_has_disjoint_masks_tight_boxes_and_lasting_identities():
    touching = 0
    for seed in range(6):
        before = None
        for image, objects in generate_clip(np.random.default_rng(seed), 128, frames=5):
            masks = np.array([mask.to_bitmap() for mask in objects.masks])
            assert image.shape == (128, 128, 3)
            assert masks.sum(axis=0).max() == 1
            for mask, box in zip(masks, objects.boxes.tolist(), strict=True):
                rows, columns = np.nonzero(mask)
                assert box == [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            touching += (box_ious(objects.boxes, objects.boxes) > 0).sum() - len(objects)
            if before is not None:
                _, old, new = np.intersect1d(before.track_ids, objects.track_ids, return_indices=True)
                assert np.array_equal(before.classes[old], objects.classes[new])
                assert 0 < np.abs(before.boxes[old] - objects.boxes[new]).max() < 20
            before = objects
    assert touching
