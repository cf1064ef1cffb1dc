"""Each tutorial's own commands are run, on tiny generated data. benchmarks/install.sh does so from a wheel."""

import json
import shutil
import subprocess
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path

import cv2
import numpy as np
import pytest

import foveal
from foveal.cli.main import main
from foveal.labels.scenes import generate_scene
from tests.manual.pages import ROOT, TUTORIALS, blocks
from tests.manual.reader import Reader
from tests.manual.stand_ins import SIDE, StandIns

FOLDER = ROOT / "docs" / "tutorials"
ADDRESS = "http://127.0.0.1:8000"


class Learner(Reader):
    """Also starts the server, on a free port, and does the `chores` that come before a command that names them."""

    def __init__(self, stand_ins, folder, patch, servers):
        super().__init__(stand_ins, folder, patch)
        self.chores, self.server, self.answers, self._servers = {}, None, [], servers

    def type(self, words):
        for name in self.chores.keys() & words:
            self.chores.pop(name)()
        if words[:2] == ["foveal", "serve"]:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr("signal.signal", lambda *_: None)
                patch.setattr(import_module("foveal.api.serve"), "run_until_interrupted", self._leave_running)
                patch.delenv("FOVEAL_TOKEN", raising=False)
                assert main([*words[1:], "--port", "0"]) == 0
        elif words[0] == "curl":
            assert words[-1].startswith(f"{ADDRESS}/")
            request = [*words[:-1], "--fail", "--noproxy", "*", words[-1].replace(ADDRESS, self.server.url)]
            self.answers.append(json.loads(subprocess.check_output(request, timeout=60)))
        else:
            super().type(words)

    def _leave_running(self, server):
        self.server = self._servers.enter_context(server)


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    return StandIns(tmp_path_factory.mktemp("stand-ins"))


@pytest.fixture
def learner(stand_ins, tmp_path, monkeypatch):
    with ExitStack() as servers:
        yield Learner(stand_ins, tmp_path, monkeypatch, servers)


def shown(page, language):
    return [block for kind, block in blocks(page) if kind == language]


def test_each_tutorial_has_a_test():
    assert {f"test_{page.stem.replace('-', '_')}" for page in TUTORIALS} <= globals().keys()


@pytest.mark.skipif(not shutil.which("curl"), reason="the tutorial needs curl")
def test_export_to_server(learner):
    learner.follow(page := FOLDER / "export-to-server.md")

    [answer], [example] = learner.answers, map(json.loads, shown(page, "json"))
    assert answer.keys() == example.keys()
    assert (answer["file"], answer["width"]) == (example["file"], SIDE)
    assert "<html" in Path("runs/cells/report.html").read_text(encoding="utf-8")
    assert b"<html" in subprocess.check_output(["curl", "--fail", "--noproxy", "*", learner.server.url], timeout=60)


def test_photos_to_model(learner):
    for seed, (name, count) in enumerate({"photos": 6, "more-photos": 3, "test-photos": 4}.items()):
        Path(name).mkdir()
        for number in range(count):
            image, _ = generate_scene(np.random.default_rng([seed, number]), 96)
            cv2.imwrite(f"{name}/{name}-{'abcdef'[number]}.jpg", image)

    def correct(draft, exported):
        """In place of a person, the stand-in for OWL-ViT labels the draft's images. The export is in another format."""
        classes = ["license-plate=license plate", "vehicle"]
        return lambda: foveal.label(f"{draft}/images", classes=classes, to="voc", out=exported)

    learner.chores = {"test-set": correct("test-draft", "test-set"), "batch": correct("batch-draft", "batch")}
    learner.follow(FOLDER / "photos-to-model.md")

    assert not learner.chores
    assert foveal.load("runs/second").card.classes.names == ("license-plate", "vehicle")
    assert Path("labelled/foveal-sheet.jpg").exists()
    assert Path("first.html").exists()


def test_counting_in_video(learner):
    shutil.copy(FOLDER / "belt.mp4", ".")
    variables = learner.follow(page := FOLDER / "counting-in-video.md")

    headers = {block.splitlines()[0] for block in shown(page, "text")}
    assert {Path("counts", table).read_text().splitlines()[0] for table in ("counts.csv", "events.csv")} <= headers
    assert Path("counts/belt.mp4").exists()
    assert variables["found"].frame.number == 120


def test_from_ultralytics(learner):
    def save_json():
        """As Ultralytics writes it: an image's id is its stem, and the classes count from 1."""
        rows = [
            {"image_id": file.stem, "category_id": int(kind) + 1, "score": 0.9, "bbox": [x - w / 2, y - h / 2, w, h]}
            for file in Path("yolo-set/labels/test").glob("*.txt")
            for kind, x, y, w, h in np.loadtxt(file, ndmin=2) * [1, *[SIDE] * 4]
        ]
        Path("predictions.json").write_text(json.dumps(rows))

    foveal.convert(learner.stand_ins.box_set, "yolo-set", to="yolo")
    learner.chores = {"predictions.json": save_json}
    learner.follow(FOLDER / "from-ultralytics.md")

    assert foveal.score("predictions.json", "yolo-set/data.yaml", split="test")["bbox"]["AP"] == pytest.approx(1)
    assert foveal.load("model.onnx").card.classes.names == foveal.load("run").card.classes.names
