import pickle
import shutil

import numpy as np

from foveal.core.classes import ClassMap
from foveal.geometry import BOXES, MASKS
from foveal.labels.reading import read_dataset
from tests.label_sets import IMAGE, bitmaps, coco, generated, read


def test_taking_images_keeps_each_with_its_objects_and_masks(tmp_path):
    split = generated(tmp_path, 0).splits["train"]
    taken = pickle.loads(pickle.dumps(split.take([2, 1, 0, 2])))
    for new, old in enumerate([2, 1, 0, 2]):
        assert taken.path(new) == split.path(old)
        np.testing.assert_array_equal(taken.objects(new).boxes, split.objects(old).boxes)
        np.testing.assert_equal(bitmaps(taken, new), bitmaps(split, old))
    assert MASKS in taken.geometries and taken.objects(0, [BOXES]).masks is None and len(split.take([])) == 0


def test_classes_are_matched_by_name_and_unknown_ones_dropped(tmp_path):
    split = generated(tmp_path, 0).splits["train"]
    known = ClassMap.numbered(["other", *split.class_map.names[:1:-1]])
    for index in range(len(split)):
        before, after = split.objects(index), split.with_classes(known).objects(index)
        kept = before[np.isin(before.names, known.names)]
        assert (after.names.tolist(), after.boxes.tolist()) == (kept.names.tolist(), kept.boxes.tolist())
    assert 0 < len(split.with_classes(known).boxes) < len(split.boxes)


def test_a_fingerprint_tells_which_part_changed_but_not_where_the_set_is(tmp_path):
    ring = {"segmentation": [[10, 20, 40, 20, 40, 60]], "area": 600}
    original = read(tmp_path / "a", {"x.json": coco(ring), "a.jpg": IMAGE}).splits["all"].fingerprint()
    assert read_dataset(shutil.copytree(tmp_path / "a", tmp_path / "b")).splits["all"].fingerprint() == original
    changes = {
        "labels": coco(ring | {"segmentation": [[10, 20, 10, 60, 40, 60]]}),
        "classes": coco(ring, categories=[(1, "dog")]),
        "image names": coco(ring, images=["b.jpg"]),
    }
    for part, labels in changes.items():
        changed = read(tmp_path / "b", {"x.json": labels, "b.jpg": IMAGE}).splits["all"].fingerprint()
        assert [name for name in original if changed[name] != original[name]] == [part]
