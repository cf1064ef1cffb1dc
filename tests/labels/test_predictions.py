import json
import math

import pytest

from foveal.labels.predictions import match_predictions, read_predictions
from foveal.labels.reading import read_dataset
from foveal.labels.writing import write_dataset
from tests.label_sets import IMAGE, coco, read


@pytest.mark.parametrize("bad", [math.nan, math.inf, None])
@pytest.mark.parametrize("form", ["results", "labels", "lines"])
def test_a_prediction_that_is_no_number_is_left_out_and_counted(tmp_path, capsys, form, bad):
    split = read(tmp_path / "set", {"labels.json": coco(), "a.jpg": IMAGE}).splits["all"]
    rows = [([0, 0, bad, 9], 0.9), ([0, 0, 9, 9], bad), ([0, 0, 30, 40], 0.5)]
    labels = coco(*({"bbox": box, "score": score} for box, score in rows))
    listed = [{"class": "cat", "class_id": 1, "score": score, "box": box} for box, score in rows]
    line = {"file": "a.jpg", "frame": None, "width": 100, "height": 80, "objects": listed}
    content = {"results": labels["annotations"], "labels": labels, "lines": line}[form]
    (path := tmp_path / "found.json").write_text(json.dumps(content))
    (found,) = match_predictions(read_predictions(path), split)
    assert (found.boxes.tolist(), found.scores.tolist()) == ([[0, 0, 30, 40]], [0.5])
    assert "Left out 2 predictions" in capsys.readouterr().err


@pytest.mark.parametrize("category_id", [0, 2])
def test_results_may_name_class_0_by_its_own_id_or_by_the_one_it_is_written_with(tmp_path, category_id):
    source = read(tmp_path / "set", {"labels.json": coco(categories=[(0, "dog"), (1, "cat")]), "a.jpg": IMAGE})
    write_dataset(source, tmp_path / "out", "coco")
    results = coco({"category_id": category_id, "score": 0.9}, {"score": 0.8})["annotations"]
    (path := tmp_path / "found.json").write_text(json.dumps(results))
    (found,) = match_predictions(read_predictions(path), read_dataset(tmp_path / "out").splits["all"])
    assert found.classes.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("category_ids", "classes", "shifted"),
    [([0, 1], [0, 1], False), ([1], [1], False), ([1, 2], [0, 1], True), ([0, 1, 2], [0, 1], False)],
)
def test_results_on_a_yolo_set_may_count_their_classes_from_one(tmp_path, capsys, category_ids, classes, shifted):
    files = {"classes.txt": "dog\ncat", "labels/a.txt": "0 0.5 0.5 0.2 0.2", "images/a.jpg": IMAGE}
    split = read(tmp_path / "set", files).splits["all"]
    results = [{"image_id": "a", "category_id": key, "score": 0.9, "bbox": [0, 0, 9, 9]} for key in category_ids]
    (path := tmp_path / "found.json").write_text(json.dumps(results))
    (found,) = match_predictions(read_predictions(path), split)
    assert found.classes.tolist() == classes
    assert ("count from 1" in capsys.readouterr().err) == shifted
