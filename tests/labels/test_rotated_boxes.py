"""Rotated boxes in every format that has them."""

from dataclasses import replace

import numpy as np
import pytest

from foveal.geometry import MASKS, ROTATED_BOXES
from foveal.geometry.rotated import corners_of, hulls_of
from foveal.labels.formats import WRITERS
from foveal.labels.reading import read_dataset
from foveal.labels.writing import write_dataset
from tests.label_sets import IMAGE, codes, cvat_image, generated, make, objects, picture, read, rotated

DIAMOND = "45 25 65 45 55 55 35 35"


def dota(*rows):
    return {"labelTxt/a.txt": "".join(f"{row} ship 0\n" for row in rows), "images/a.png": IMAGE}


def yolo(*rows, config=""):
    """From pixels."""
    fractions = (np.reshape(row.split(), (-1, 2)).astype(float) / [100, 80] for row in rows)
    text = "".join(f"0 {' '.join(map(str, row.ravel()))}\n" for row in fractions)
    return {"data.yaml": f"names: [ship]\n{config}", "labels/a.txt": text, "images/a.png": IMAGE}


def turned_set(folder, seed):
    """At any angle, and some past the image's edge."""
    dataset, rng, splits = generated(folder, seed), np.random.default_rng(seed), {}
    for name, split in dataset.splits.items():
        sides, count = split.sizes[split.owners, ::-1], len(split.boxes)
        boxes = np.column_stack([rng.uniform(0, sides), rng.uniform(3, 30, (count, 2)), rng.uniform(-3, 3, count)])
        hulls = hulls_of(boxes).clip(0, np.tile(sides, 2)).astype(np.float32)
        turned = replace(split, masks=None, boxes=hulls, rotated_boxes=boxes.astype(np.float32))
        splits[name] = turned.keep_objects(~split.crowd)
    return replace(dataset, splits=splits)


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize("seed", range(2))
def test_a_round_trip_keeps_each_corner_in_its_place(tmp_path, format, seed):
    source, is_held = turned_set(tmp_path / "source", seed), ROTATED_BOXES in WRITERS[format].HOLDS.geometries
    said = " ".join(finding.message for finding in write_dataset(source, tmp_path / "out", format)[1])
    assert ("rotated boxes, reduced" in said) != is_held
    for name, copy in read_dataset(tmp_path / "out").splits.items():
        before, after = (split.take(np.argsort(np.diff(split.offsets))) for split in (source.splits[name], copy))
        np.testing.assert_allclose(after.boxes, before.boxes, atol=0.003)
        assert after.geometries[1:] == ((ROTATED_BOXES,) if is_held else ())
        if is_held:
            np.testing.assert_allclose(corners_of(after.rotated_boxes), corners_of(before.rotated_boxes), atol=0.003)


def test_real_corners_are_kept(sample_data):
    dataset = read_dataset(sample_data / "aerial-rotated")
    split = dataset.splits["val"]
    files = (sample_data / f"aerial-rotated/labels/val/{split.path(index).stem}.txt" for index in range(len(split)))
    rows = np.array([line.split() for file in files for line in file.read_text().splitlines()], float)
    np.testing.assert_allclose(corners_of(split.rotated_boxes), rows[:, 1:].reshape(-1, 4, 2) * [640, 512], atol=0.02)
    assert not {"box-skewed", "corner-restored"} & set(codes(dataset))


@pytest.mark.parametrize("row", [DIAMOND, "45 25 35 35 55 55 65 45", "45 25 65 45 35 35 55 55"])
def test_corners_may_come_in_any_order(tmp_path, row):
    dataset = read(tmp_path, dota(row))
    assert (rotated(dataset), codes(dataset)) == ([(50, 40, 28.3, 14.1, 45)], [])
    assert dataset.splits["all"].areas.tolist() == [pytest.approx(400)]


@pytest.mark.parametrize(("left", "code"), [(-5, "box-clipped"), (0, "corner-restored")])
def test_a_corner_past_the_edge_does_not_bend_the_box(tmp_path, left, code):
    dataset = read(tmp_path, yolo(DIAMOND, f"5 25 25 45 15 55 {left} 35"))
    assert (rotated(dataset)[1], objects(dataset)[1]) == ((10, 40, 28.3, 14.1, 45), ("ship", 0, 25, 25, 55))
    assert codes(dataset) == [code]


def test_what_is_no_rectangle_is_fitted_or_dropped(tmp_path):
    dataset = read(tmp_path, dota("30 20 50 20 70 60 10 60", "10 10 20 20 30 30 40 40"))
    assert (rotated(dataset), sorted(codes(dataset))) == ([(40, 40, 40, 40, 0)], ["box-empty", "box-skewed"])


def test_two_boxes_with_the_same_bounds_are_no_repeat(tmp_path):
    dataset = read(tmp_path, dota(DIAMOND, "55 25 65 35 45 55 35 45", DIAMOND))
    assert (len(rotated(dataset)), codes(dataset)) == (2, ["box-repeated"])


@pytest.mark.parametrize(
    ("rows", "config", "geometries"),
    [
        (["10 20 40 20 40 60 10 60", "90 10 90 30 60 30 60 10"], "", ()),
        (["10 20 40 20 40 60 10 60", DIAMOND], "", (ROTATED_BOXES,)),
        ([DIAMOND, "10 20 40 20 40 60"], "", (MASKS,)),
        ([DIAMOND], "task: segment", (MASKS,)),
        (["32 20 50 24 70 60 10 60"], "task: obb", (ROTATED_BOXES,)),
    ],
    ids=["all upright", "some turned", "beside a polygon", "said to be polygons", "said to be oriented"],
)
def test_the_whole_yolo_set_decides_what_four_corners_are(tmp_path, rows, config, geometries):
    assert read(tmp_path, yolo(*rows, config=config)).splits["all"].geometries[1:] == geometries


def test_corners_are_rectangles_in_the_photo_as_it_was_labelled(tmp_path):
    picture(make(tmp_path, yolo(DIAMOND)) / "images/a.png", orientation=6)
    assert rotated(read_dataset(tmp_path, exif="ignore")) == [(50, 40, 28.3, 14.1, 45)]


def test_one_turned_box_among_many_is_pointed_out(tmp_path):
    boxes = (f'<box label="cat" xtl="{x}" ytl="9" xbr="70" ybr="19" rotation="{3 * (x == 5)}"/>' for x in range(60))
    dataset = read(tmp_path, {"annotations.xml": cvat_image("".join(boxes)), "a.jpg": IMAGE})
    assert codes(dataset) == ["shapes-rare"] and not dataset.splits["all"].lacking(ROTATED_BOXES)
