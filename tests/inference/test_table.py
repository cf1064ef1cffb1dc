"""`predict --csv`, and arrays in OpenCV's order."""

import csv
import json

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

import foveal
from foveal.core.classes import ClassMap
from foveal.geometry.masks import Polygons, mask_array
from tests.clips import SIDE, colour_model, scene, write_clip


def rows_of(file):
    with file.open(newline="", encoding="utf-8") as lines:
        return list(csv.reader(lines))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, pixels in {
        "=1+1.png": scene(1),
        "a, é.png": scene(2) * np.uint8([0, 1, 0]),
        "z.png": 0 * scene(1),
    }.items():
        Image.fromarray(pixels).save(name)
    return "*.png"


def test_each_image_has_a_row_with_its_counts_and_areas(photos, tmp_path):
    model = colour_model()
    masked = replace(model.card.architecture, masks=True)
    model.card = replace(model.card, architecture=masked, classes=ClassMap(("=red", "file"), (5, 9)))
    detect = model.detect

    def with_masks(*arguments):
        for tag, found in detect(*arguments):
            rings = found.boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
            yield tag, found.replace(masks=mask_array(Polygons((ring,)) for ring in rings))

    model.detect = with_masks
    foveal.predict(model, photos, csv="tables/counts.csv")
    header, *rows = rows_of(tmp_path / "tables" / "counts.csv")
    assert header[6:] == ["objects", "limit_reached", "count_=red", "count_file", "area_=red", "area_file"]
    assert rows == [
        ["'=1+1.png", "", "", "", "128", "96", "2", "0", "1", "1", str(SIDE**2), str(SIDE**2)],
        ["a, é.png", "", "", "", "128", "96", "1", "0", "0", "1", "0", str(SIDE**2)],
        ["z.png", "", "", "", "128", "96", "0", "0", "0", "0", "0", "0"],
    ]


def test_a_video_has_a_row_for_each_frame_and_only_the_chosen_classes(tmp_path):
    clip = write_clip(tmp_path / "clip.mp4", [scene(1), scene(2)])
    found = foveal.predict(
        colour_model(), clip, classes=["green"], out=tmp_path / "out", csv=tmp_path / "out" / "a.csv"
    )
    header, *rows = rows_of(tmp_path / "out" / "a.csv")
    assert header[8:] == ["count_green"] and [row[1:3] + row[8:] for row in rows] == [
        ["1", "0.0", "1"],
        ["2", "0.1", "1"],
    ]
    assert (tmp_path / "out" / "predictions.jsonl").read_text().splitlines() == [one.to_json() for one in found]
    assert json.loads(found[1].to_json())["seconds"] == 0.1


def test_a_table_may_lie_beside_pre_labels(photos, tmp_path):
    foveal.predict(colour_model(), photos, out="out", to="coco", csv="out/counts.csv")
    assert [row[6] for row in rows_of(tmp_path / "out" / "counts.csv")] == ["objects", "2", "1", "0"]
    assert foveal.check("out").splits["all"].objects == 3


def test_a_table_is_never_overwritten(photos, tmp_path):
    (tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(foveal.InputError, match=r"mine\.csv: is there already"):
        foveal.predict(colour_model(), photos, csv="mine.csv", out="out")
    assert (tmp_path / "mine.csv").read_text() == "mine" and not (tmp_path / "out").exists()


def test_bgr_is_for_arrays_alone(photos):
    model, bgr = colour_model(), scene(1)[..., ::-1]
    expected, bgra = model.predict(scene(1)), np.dstack([bgr, bgr[..., 0]])
    for found in foveal.predict(model, [bgr, bgra, "=1+1.png", Image.fromarray(scene(1))], bgr=True):
        np.testing.assert_array_equal(found.draw(), expected.draw())
    assert model.predict(bgr, bgr=True).summary() == "1 red, 1 green" != model.predict(bgr).summary()
