"""A geometry that COCO does not know is scored and reported from its similarity alone."""

from dataclasses import replace

import numpy as np
import pytest

from foveal import Instances
from foveal.cli.output import print_metrics
from foveal.core import instances
from foveal.geometry import GEOMETRIES
from foveal.geometry.boxes import Boxes
from foveal.labels.dataset import Split
from foveal.metrics import detection
from foveal.reporting.page import write_report
from tests.metrics.test_coco import CLASSES, random_case
from tests.reports import report_of, text_of


class Hidden(Boxes):
    """A second box for each object, in a column that scores otherwise ignore."""

    field, noun, metric_key = "embeddings", "hidden box", "hidden"

    def rings(self, entry, size):
        return [entry[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)]


@pytest.fixture(autouse=True)
def _third_geometry(monkeypatch):
    geometries = (*GEOMETRIES, Hidden())
    for module in (instances, detection):
        monkeypatch.setattr(module, "GEOMETRIES", geometries)


def hidden(images):
    return [objects.replace(embeddings=objects.boxes, boxes=0 * objects.boxes + [0, 0, 9, 9]) for objects in images]


def test_it_is_scored_as_the_same_shapes_are_as_boxes():
    truth, found = random_case(0)
    metrics = detection.score_detections(hidden(truth), hidden(found), CLASSES)
    assert metrics["hidden"] == detection.score_detections(truth, found, CLASSES)["bbox"]
    assert detection.deciding_score(metrics) == metrics["hidden"]["AP"] != metrics["bbox"]["AP"]
    assert "hidden" not in detection.score_detections(truth, hidden(found), CLASSES)


def test_the_terminal_and_the_report_show_it(tmp_path, monkeypatch, capsys):
    true = Instances([[0, 0, 40, 40]], [0], embeddings=[[0, 0, 20, 20]])
    found = true.replace(scores=[0.9], embeddings=np.array([[10, 0, 30, 20]]))
    report = report_of(tmp_path, ["cell"], [true.replace(embeddings=None)], [found])
    monkeypatch.setattr(Split, "labels", lambda *_: [true])
    metrics = detection.score_detections([true], [found], report.card.classes)
    print_metrics(metrics)
    assert "embeddings objects AP" in " ".join(capsys.readouterr().out.split())
    write_report(tmp_path / "r.html", replace(report, metrics=metrics))
    text = text_of(tmp_path / "r.html")
    assert "Hidden box AP50 0.000" in text
    assert "cell 0.90: location" in text
    assert 'd="M40 0 120 0 120 80 40 80Z"' in (tmp_path / "r.html").read_text("utf-8")
