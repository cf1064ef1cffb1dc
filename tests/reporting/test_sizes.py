import dataclasses

import numpy as np
import pytest
from msgspec.structs import replace

from foveal import Instances
from foveal.reporting.advice import next_steps
from foveal.reporting.page import write_report
from tests.reports import report_of, text_of


def report_with(folder, birds, size=(1280, 1280)):
    """Of large cows, all found, and of birds with these (side, whether found). The input is 640 px."""
    sides, is_found = np.array([*[(100, True)] * 12, *birds]).T
    corners = 110.0 * np.stack(np.divmod(np.arange(len(sides)), 10), axis=1)
    truth = Instances(np.hstack([corners, corners + sides[:, None]]), np.arange(len(sides)) >= 12)
    found = truth.replace(scores=np.full(len(truth), 0.9))[is_found > 0]
    return report_of(folder, ["cow", "bird"], [truth], [found], size=size)


def test_small_objects_that_are_missed_while_large_ones_are_found_are_named_with_a_remedy(tmp_path):
    report = report_with(tmp_path, [(24, False)] * 16 + [(24, True)] * 4 + [(80, True)] * 10)
    write_report(tmp_path / "r.html", report)
    said = "20 of 30 are under 16 px across at the input, typically 12 px. The model finds 20% of those, and 100%"
    assert f"bird: the objects are too small. {said}" in text_of(tmp_path / "r.html")
    step = next(step for step in next_steps(report) if step.title == "Enlarge the small objects of bird")
    assert step.command.endswith("--size 1280")


def test_a_class_that_is_small_throughout_gets_tiles_in_large_images(tmp_path):
    report = report_with(tmp_path, [(30, False)] * 20, size=(3200, 3200))
    (small,) = report.small_classes
    assert "typically 6 px" in small.evidence and small.options == ["--size", "640", "--tile", "800"]
    assert not dataclasses.replace(report, card=replace(report.card, tile=640)).small_classes


@pytest.mark.parametrize(
    "birds",
    [
        [(90, False)] * 20,
        [(24, True)] * 20,
        [(24, False), (24, True), (80, False), (80, True)] * 10,
        [(24, False)] * 3,
    ],
    ids=["large and missed", "small and found", "missed at any size", "too few to tell"],
)
def test_size_is_not_blamed_without_evidence(tmp_path, birds):
    assert not report_with(tmp_path, birds).small_classes
