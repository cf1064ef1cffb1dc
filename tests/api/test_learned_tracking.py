import json
import re
import shutil

import numpy as np
import pytest
import torch

import foveal
from foveal.cli.main import main
from foveal.models.motip.decoder import IdentityDecoder
from foveal.tracking.training import batches, comparison, tasks
from foveal.training.config import read_config
from tests.clips import SIDE, corners, scene, write_clip
from tests.engine.runs import lines
from tests.learnable import write_swapping_squares
from tests.reports import sections_of, text_of

SHORT = {"clip.length": 8}


def write_hops(folder, seed, frames=60):
    """Each object hops further than its own width along its lane, which no overlap can follow."""
    random = np.random.default_rng(seed)
    lefts = 1000 + random.uniform(-25, 25, (frames, 3)).cumsum(axis=0)
    rows = [(t + 1, n + 1, lefts[t, n], 50 + 60 * n, 10, 30, 1, 1, 1) for t, n in np.ndindex(lefts.shape)]
    (folder / "gt").mkdir(parents=True)
    np.savetxt(folder / "gt" / "gt.txt", rows, "%g", ",")
    np.savetxt(folder / "boxes.det", [(row[0], -1, *row[2:7]) for row in rows], "%g", ",")
    return folder


@pytest.fixture(scope="module")
def hops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hops")
    for seed, name in enumerate(("train/a", "train/b", "val/c")):
        write_hops(folder / name, seed)
    return folder


@pytest.fixture(scope="module")
def boxes_run(hops, tmp_path_factory):
    return foveal.train(hops, out=tmp_path_factory.mktemp("run"), task="track", epochs=3, set=SHORT, device="cpu")


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    names = [*(f"train/{name}" for name in "abcd"), "val/val-001"]
    write_swapping_squares(folder := tmp_path_factory.mktemp("clips"), names)
    return folder


@pytest.fixture(scope="module")
def looks_run(clips, tmp_path_factory):
    options = {"backbone": "test_resnet", "weights": "none", "size": 64, "epochs": 12, "device": "cpu"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(comparison, "_FITTING_FRAMES", 16)
        changes = {"clip.length": 6, "stages.detector.share": 0.6, "precision": "fp32"}
        return foveal.train(clips, out=tmp_path_factory.mktemp("run"), task="track", set=changes, **options)


def test_labels_with_no_frames_teach_a_motion_that_bytetrack_cannot_follow(boxes_run, tmp_path):
    table = boxes_run.metrics["trackers"]
    assert table["winner"] == "learned"
    assert boxes_run.metrics["tracking"]["HOTA"] == table["learned"]["HOTA"] > table["bytetrack"]["HOTA"] + 0.3
    unseen, scores = write_hops(tmp_path / "unseen", 9), {}
    boxes = shutil.copy(unseen / "boxes.det", tmp_path / "det.txt")
    for name, arguments, tracker in (
        ("auto", (boxes_run, unseen), "auto"),
        ("named", (unseen,), boxes_run),
        ("bytetrack", (boxes_run, unseen), "bytetrack"),
    ):
        foveal.track(*arguments, detections=boxes, tracker=tracker, out=tmp_path / name)
        scores[name] = foveal.score(tmp_path / name, unseen)["tracking"]["HOTA"]
    assert scores["auto"] == scores["named"] > 0.9
    assert scores["bytetrack"] < 0.5


def test_in_python_it_takes_any_detectors_objects(boxes_run):
    tracker = foveal.load_tracker(boxes_run, threshold=0.2)
    frames = ([[0, 0, 10, 30], [0, 60, 10, 90]], [[15, 60, 25, 90], [-15, 0, -5, 30]])
    found = [tracker.update(foveal.Instances(boxes, [0, 0], [0.4, 0.4])) for boxes in frames]
    assert [objects.track_ids.tolist() for objects in found] == [[1, 2], [2, 1]]


def test_a_tracker_goes_on_from_an_earlier_run(boxes_run, hops, tmp_path, capsys):
    arguments = [
        "train",
        hops,
        "--task",
        "track",
        "--weights",
        boxes_run.path,
        "--epochs",
        1,
        "--set",
        "clip.length=12",
    ]
    arguments += ["--set", "tracker.words=300"]
    assert main([*map(str, arguments), "--out", str(tmp_path / "run")]) == 0
    printed = capsys.readouterr()
    assert "as it was trained before" in printed.err
    assert "warning" not in printed.err
    assert "`--tracker auto` takes learned" in printed.out
    first = json.loads((tmp_path / "run" / "metrics.jsonl").read_text().splitlines()[0])
    assert first["losses"]["identity"] < 0.5


def test_a_config_repeats_a_run_that_had_no_frames(boxes_run, hops, tmp_path):
    again = foveal.train(hops, out=tmp_path / "run", recipe=boxes_run.path / "config.yaml", epochs=1, val="none")
    assert (
        read_config(again.path / "config.yaml").architecture == read_config(boxes_run.path / "config.yaml").architecture
    )


def test_frames_teach_an_appearance_that_bytetrack_cannot_follow(looks_run, clips, monkeypatch):
    learned, bytetrack = (looks_run.metrics["trackers"][name] for name in ("learned", "bytetrack"))
    model = foveal.load(looks_run)
    torch.manual_seed(0)
    model.runner.tracker.load_state_dict(IdentityDecoder(model.card.architecture.tracker).state_dict())
    monkeypatch.setattr(IdentityDecoder, "has_learnt", True)
    untrained = foveal.evaluate(model, clips, tracker="learned")["tracking"]
    assert learned["DetA"] > 0.6
    assert learned["HOTA"] > max(0.6, untrained["HOTA"] + 0.2, bytetrack["HOTA"] + 0.2)


def test_a_clips_field_leaves_the_detectors_stage_alone(looks_run):
    stages = read_config(looks_run.path / "config.yaml").recipe.stages
    assert [stage.clip and stage.clip.length for stage in stages] == [None, 6]


def test_dfine_trains_jointly_in_bf16_on_one_cvat_video_of_two_classes(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(batches, "_LEAST_OVERLAP", 0.01)  # The detector has no time to learn.
    for module in (batches, tasks):
        monkeypatch.setattr(module, "LEAST_SCORE", 0)

    def track(kind, name):
        places = ((frame, *corners(frame + 1)[kind]) for frame in range(10))
        boxes = (
            f'<box frame="{t}" xtl="{x}" ytl="{y}" xbr="{x + SIDE}" ybr="{y + SIDE}" outside="0"/>'
            for t, x, y in places
        )
        return f'<track id="{kind}" label="{name}">{"".join(boxes)}</track>'

    write_clip(tmp_path / "data" / "clip.mp4", [scene(frame + 1) for frame in range(10)])
    meta = "<version>1.1</version><meta><task><size>10</size><mode>interpolation</mode></task></meta>"
    (tmp_path / "data" / "clip.xml").write_text(
        f"<annotations>{meta}{track(0, 'red')}{track(1, 'green')}</annotations>"
    )
    options = {
        "model": "dfine-n",
        "backbone": "test_resnet",
        "weights": "none",
        "size": 64,
        "epochs": 3,
        "device": "cpu",
    }
    changes = {"precision": "bf16", "clip.length": 3, "clip.gradient_frames": 1, "model.denoising": 4}
    run = foveal.train(tmp_path / "data", out=tmp_path / "run", task="track", set=changes, **options)
    updates = lines(run.path, "update")
    assert {line["stage"] for line in updates if not line["skipped"]} == {"detector", "decoder", "joint"}
    assert set(run.metrics["trackers"]["learned"]["per_class"]) == {"red", "green"}


@pytest.mark.parametrize("tracker", ["learned", "bytetrack"])
def test_train_eval_and_track_agree_on_each_tracker(looks_run, clips, tracker, tmp_path):
    expected = looks_run.metrics["trackers"][tracker]["HOTA"]
    assert expected > {"learned": 0.6, "bytetrack": 0.3}[tracker]
    assert foveal.evaluate(looks_run, clips, tracker=tracker)["tracking"]["HOTA"] == pytest.approx(expected, abs=1e-3)
    foveal.track(looks_run, clips / "val", tracker=tracker, out=tmp_path / "out", fill_gaps=False)
    assert foveal.score(tmp_path / "out", clips)["tracking"]["HOTA"] == pytest.approx(expected, abs=0.01)


def test_reports_show_the_trackers_table(looks_run, boxes_run, clips, tmp_path):
    for run in (looks_run, boxes_run):
        ended, trackers = text_of(run.path / "report.html"), run.metrics["trackers"]
        assert (
            f"tracker scores {trackers['learned']['HOTA']:.3f} and ByteTrack {trackers['bytetrack']['HOTA']:.3f}"
            in ended
        )
        assert "tracker HOTA DetA AssA MOTA IDF1" in ended
        # The last save counts the time that the first report took.
        assert len({re.sub(r"epochs in [\dms ]+", "", text) for text in (ended, text_of(foveal.report(run)))}) == 1
        assert ("gallery" in sections_of(run.path / "report.html")) == (run is looks_run)
    tracks = foveal.evaluate(looks_run, clips, report=tmp_path / "r.html")["tracking"]
    assert f"all {tracks['HOTA']:.3f} {tracks['DetA']:.3f}" in text_of(tmp_path / "r.html")


def test_an_export_keeps_the_detector_and_says_that_it_drops_the_tracker(looks_run, clips, tmp_path, capsys):
    path = foveal.export(looks_run, to="onnx", out=tmp_path / "model.onnx")["path"]
    assert "The learned tracker is not exported" in capsys.readouterr().err
    expected = foveal.evaluate(looks_run, clips, tracker="bytetrack")["tracking"]["HOTA"]
    assert foveal.evaluate(path, clips)["tracking"]["HOTA"] == pytest.approx(expected, abs=1e-3)


def test_a_tracking_model_still_predicts_and_starts_other_runs(looks_run, boxes_run, clips, tmp_path, capsys):
    assert foveal.load(looks_run).card.task == "track"
    assert main(["predict", str(looks_run.path), str(clips / "val" / "val-001" / "img1" / "000001.jpg"), "--json"]) == 0
    assert "objects" in json.loads(capsys.readouterr().out)
    assert foveal.evaluate(looks_run, clips, tracker=boxes_run)["tracking"]["DetA"] > 0.6
    detector = foveal.train(clips, out=tmp_path / "detector", weights=looks_run, epochs=1, size=64)
    assert foveal.load(detector).card.task == "detect"
    foveal.train(
        clips, out=tmp_path / "again", task="track", weights=detector, epochs=1, size=64, val="none", set=SHORT
    )
    assert "its own stage is left out" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("predict BOXES CLIPS", "tracks boxes, and finds none itself"),
        ("track BOXES CLIPS --out OUT", "tracks boxes, and finds none itself"),
        ("track LOOKS CLIPS --detections CLIPS --out OUT", "needs its own detector"),
        ("track CLIPS --detections CLIPS --tracker learned --out OUT", "there is no learned tracker"),
        ("track LOOKS CLIPS --tracker learnt --out OUT", "Did you mean 'learned'"),
        ("train HOPS --task track --model yolox-nano --out OUT", "frames are missing"),
        ("train HOPS --task track --set tracker.size=published --out OUT", "needs frames"),
        ("train HOPS --task track --set tracker.word=3 --out OUT", "Did you mean 'words'"),
        ("train HOPS --task track --recipe motip --out OUT", "trains a detector, and there is none"),
        ("train HOPS --task detect --model motip-boxes --out OUT", "only tracks"),
        ("train CLIPS --task track --model yolox-nano --recipe yolox --out OUT", "no stage that trains a tracker"),
        ("train CLIPS --model yolox-nano --recipe motip --out OUT", "Pass --task track"),
        ("train CLIPS --task track --model rtmdet-ins-tiny --out OUT", "always segments"),
    ],
)
def test_a_mistake_is_explained(command, said, boxes_run, looks_run, hops, clips, tmp_path, capsys):
    places = {"BOXES": boxes_run.path, "LOOKS": looks_run.path, "HOPS": hops, "CLIPS": clips, "OUT": tmp_path / "out"}
    assert main([str(places.get(word, word)) for word in command.split()]) == 2
    assert said in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
