import json
import re
from dataclasses import replace

import numpy as np
import pytest

from foveal.core.instances import Instances
from foveal.labels.findings import Code
from foveal.reporting.advice import next_steps
from foveal.reporting.charts import line_chart
from foveal.reporting.data import Training
from foveal.reporting.gallery import illustrate
from foveal.reporting.history import Curve, History, read_history
from foveal.reporting.page import write_report
from tests.metrics.test_errors import objects
from tests.reports import report_of, text_of

LABELS = [(20 * place, 0) for place in range(5)]
RIGHT = [(*label, 0.8) for label in LABELS]


def trained(scores, ending="finished"):
    steps = np.arange(1, len(scores) + 1) * 10.0
    history = History(len(scores) * 10, len(scores), scores={"AP": Curve(steps, np.array(scores))})
    return Training(history, "", ending, 60.0, has_model=True, best_step=10, validates=True)


@pytest.mark.parametrize(
    ("found", "fields", "title"),
    [
        (RIGHT, {}, "Try it on new images"),
        ([], {}, "Train on this data"),
        ([], {"training": trained([0, 0])}, "Train for longer"),
        (RIGHT[:3], {}, "Label more objects like the missed ones"),
        ([*RIGHT[:3], (65, 0, 0.8), (85, 0, 0.8)], {}, "Improve where objects are placed"),
        ([(120, 0, 0.9), *RIGHT], {}, "Review the likely label mistakes"),
        (RIGHT, {"findings": [Code.SPLIT_LEAK.at("a.jpg", "is in both")]}, "Keep each image in one split"),
        (RIGHT, {"training": trained([0.5], ending=None)}, "Let the training finish"),
        (RIGHT, {"training": trained([0.1, 0.2, 0.3, 0.4, 0.5])}, "Train for longer"),
        (RIGHT, {"training": trained([0.1, 0.5, 0.6, 0.55, 0.5])}, "Label more images"),
        (RIGHT, {"training": trained([0.1, 0.4, 0.5, 0.5, 0.505])}, "Try it on new images"),
    ],
)
def test_the_next_step_follows_the_figures(tmp_path, found, fields, title):
    report = report_of(tmp_path, ["cell"], [objects(*LABELS)] * 20, [objects(*found)] * 20, **fields)
    assert next_steps(report)[0].title == title


def test_a_suggested_command_reads_the_data_as_the_run_did(tmp_path):
    options = {"format": None, "images": "my images", "exif": "auto", "crowds_as_objects": True, "val": "other"}
    report = report_of(tmp_path, ["cell"], [objects(*LABELS)], [objects()], training=trained([0]), data_options=options)
    assert next_steps(report)[0].command == (
        "foveal train data '--images=my images' --crowds-as-objects --val=other "
        "--out NEW_RUN --recipe run/config.yaml --epochs 3"
    )


def test_an_undertrained_run_is_first_told_how_long_to_train(tmp_path):
    training = replace(trained([0.5, 0.5]), undertrained="It is undertrained.", needed_length="--time 7m")
    report = report_of(tmp_path, ["cell"], [objects(*LABELS)] * 20, [objects(*RIGHT)] * 20, training=training)
    (step,) = next_steps(report)
    assert step.reason.startswith("It is undertrained.")
    assert step.command == "foveal train data --out NEW_RUN --recipe run/config.yaml --time 7m"


def test_errors_keep_to_the_limit_of_the_ap_that_is_shown(tmp_path):
    truth = objects(*((20 * place, 0) for place in range(200)))
    found = objects(*((20 * place + 4000, 0) for place in range(50)), *((20 * place, 0) for place in range(200)))
    found = found.replace(scores=np.linspace(0.9, 0.8, 250))
    write_report(tmp_path / "r.html", report_of(tmp_path, ["cell"], [truth], [found], size=(20, 5000)))
    assert "so it counts 50 objects that the model found as missed" in text_of(tmp_path / "r.html")
    report = report_of(tmp_path, ["cell"], [truth], [found[50:]], size=(20, 5000))
    assert not any(report.analysis.lost_ap.values())


@pytest.mark.parametrize(
    ("truth", "found", "sentence"),
    [
        (LABELS, [*RIGHT[:3], (120, 0, 0.9)], "finds 60% of the 5 labelled objects in 1 image, and 75% of what it"),
        (LABELS, RIGHT, "No image has an error"),
        (LABELS, [], "finds none of the 5 labelled objects"),
        ([], RIGHT, "There are no labelled objects in 1 image"),
        ([], [], "There are no labelled objects in 1 image"),
    ],
)
def test_the_summary_says_what_happened(tmp_path, truth, found, sentence):
    write_report(tmp_path / "r.html", report_of(tmp_path, ["cell"], [objects(*truth)], [objects(*found)]))
    assert sentence in text_of(tmp_path / "r.html")
    assert not re.search(r"\b(nan|inf|None)\b", re.sub(r"base64,[^\"]*", "", (tmp_path / "r.html").read_text("utf-8")))


def test_many_classes_and_images_give_a_small_page(tmp_path):
    classes = np.random.default_rng(0).integers(0, 1000, (600, 2, 4))
    truth = [objects(*zip(range(0, 160, 40), own[0], strict=True)) for own in classes]
    found = [own.replace(classes=pair[1], scores=np.full(4, 0.9)) for own, pair in zip(truth, classes, strict=True)]
    write_report(tmp_path / "r.html", report_of(tmp_path, [f"class {n}" for n in range(1000)], truth, found))
    assert (tmp_path / "r.html").stat().st_size < 1e6
    assert re.search(r"The first 1,000 of 2,\d{3} as a list", text_of(tmp_path / "r.html"))


def test_tiny_objects_in_a_huge_image_are_shown_close_up(tmp_path):
    corners = np.array([[100, 100], [3500, 2500], [3600, 2550], [3700, 2600]])
    boxes, classes = np.hstack([corners, corners + 10]), np.zeros(4)
    truth, found = Instances(boxes[:3], classes[:3]), Instances(boxes[3:], classes[3:], np.array([0.9]))
    report = report_of(tmp_path, ["bird"], [truth], [found], size=(3000, 4000))
    assert next_steps(report)[0].title == "Train in tiles"
    pictures = illustrate(report.analysis)
    (plate,), (close_up,) = pictures.plates, pictures.close_ups.values()
    assert plate.summary == "3 missed, 1 background"
    assert [shape.right - shape.left >= 12 for shape in plate.picture.shapes] == [True] * 3
    assert [(shape.left, shape.right) for shape in close_up.shapes] == [(95, 145)]


def test_an_image_that_cannot_be_read_is_named(tmp_path):
    report = report_of(tmp_path, ["cell"], [objects(*LABELS)] * 2, [objects()] * 2, files=["a.jpg", "b.jpg"])
    (tmp_path / "b.jpg").write_bytes(b"")
    write_report(tmp_path / "r.html", replace(report, model="bad\udcff name"))
    assert "cannot be read, and are not shown: b.jpg." in text_of(tmp_path / "r.html")
    assert "5 missed a.jpg" in text_of(tmp_path / "r.html")


def test_history_keeps_stages_apart_and_skips_what_is_not_whole(tmp_path):
    losses = [3.0] * 1001 + [None] + [1.0] * 998
    lines = [
        {"event": "update", "step": step, "epoch": step / 100, "stage": "ab"[step > 1001], "loss": loss}
        for step, loss in enumerate(losses, 1)
    ] + [{"event": "evaluation", "step": 2000, "epoch": 20, "bbox": {"AP": 0.4, "AP50": None}}]
    (tmp_path / "m.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines) + 'junk\n{"event": "upd')
    history = read_history(tmp_path / "m.jsonl")
    assert (history.steps, history.epochs, history.stages) == (2000, 20, {"a": 0, "b": 1001})
    assert history.damaged_lines == 1
    smoothed = history.losses["total"].y
    assert len(smoothed) < 170
    assert (np.isnan(smoothed).sum(), set(smoothed[~np.isnan(smoothed)])) == (1, {1, 3})
    assert {name: (*curve.x, *curve.y) for name, curve in history.scores.items()} == {"AP": (2000, 0.4)}


def test_a_chart_places_its_points_and_stages():
    curve = Curve(np.array([0, 5, np.nan, 20]), np.array([3.5, 1, np.nan, 0]))
    chart = line_chart("", "", {"loss": curve}, "epoch", 20, stages={"a": 0, "b": 15})
    assert chart.lines == [("loss", "M0 12.5L25 75M100 100", [(100, 100)])]
    assert chart.y_ticks == [(100, "0"), (75, "1"), (50, "2"), (25, "3"), (0, "4")]
    assert chart.bands == [(0, 75, "a"), (75, 25, "b")]
