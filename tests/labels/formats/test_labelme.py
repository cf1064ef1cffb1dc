import base64

import pytest

from foveal.geometry import MASKS
from tests.label_sets import IMAGE, bitmaps, codes, labelme, objects, picture, read, rotated


def test_shapes_are_converted_by_type(tmp_path):
    shapes = labelme(
        ("rectangle", [[40, 20], [10, 60]]),
        ("circle", [[50, 40], [56, 48]]),
        ("polygon", [[0, 0], [10, 0], [10, 10], [0, 10]], {"group_id": 0}),
        ("point", [[5, 5]]),
        ("polygon", [[20, 0], [30, 0], [30, 10], [20, 10]], {"group_id": 0}),
        ("linestrip", [[1, 1], [9, 9], [1, 9]]),
    )
    dataset = read(tmp_path, {"a.json": shapes, "a.jpg": IMAGE})
    assert objects(dataset) == [("cat", 10, 20, 40, 60), ("cat", 40, 30, 60, 50), ("cat", 0, 0, 30, 10)]
    rectangle, circle, joined = bitmaps(dataset.splits["all"], 0)
    assert (rectangle, circle.sum(), joined.sum()) == (None, pytest.approx(314, rel=0.03), 200)
    assert codes(dataset) == ["shape-skipped", "shape-skipped", "mask-missing"]


def test_an_embedded_image_is_unpacked_outside_the_set(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    content = picture(tmp_path / "original.png").read_bytes()
    labels = labelme(
        ("rectangle", [[1, 2], [3, 4]]), imageData=base64.b64encode(content).decode(), imagePath="..\\a.png"
    )
    split = read(tmp_path / "set", {"a.json": labels}).splits["all"]
    assert split.path(0).read_bytes() == content and split.path(0).is_relative_to(tmp_path / "cache")
    assert [file.name for file in (tmp_path / "set").iterdir()] == ["a.json"]


def test_a_groups_one_rectangle_is_the_box_of_its_outline(tmp_path):
    shapes = labelme(
        ("rectangle", [[9, 19], [41, 61]], {"group_id": 1}),
        ("polygon", [[10, 20], [40, 20], [40, 60]], {"group_id": 1}),
        ("rectangle", [[1, 2], [3, 4]], {"group_id": 2}),
        ("rectangle", [[5, 6], [7, 8]], {"group_id": 2, "difficult": True}),
    )
    dataset = read(tmp_path, {"a.json": shapes, "a.jpg": IMAGE})
    assert objects(dataset) == [("cat", 9, 19, 41, 61), ("cat", 1, 2, 3, 4), ("cat", 5, 6, 7, 8)]
    split = dataset.splits["all"]
    assert (split.areas.tolist(), split.crowd.tolist()) == ([600, 4, 4], [False, False, True])


@pytest.mark.parametrize("kind", ["rotation", "oriented_rectangle", "rectangle"])
def test_a_turned_rectangle_gives_the_box_around_it_and_no_mask(tmp_path, kind):
    dataset = read(tmp_path, {"a.json": labelme((kind, [[45, 25], [65, 45], [55, 55], [35, 35]])), "a.jpg": IMAGE})
    assert (objects(dataset), codes(dataset)) == ([("cat", 35, 25, 65, 55)], [])
    assert rotated(dataset) == [(50, 40, 28.3, 14.1, 45)]
    assert MASKS not in dataset.splits["all"].geometries
