"""`foveal track --detections`, which needs neither a model nor frames."""

import json
import shlex
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import foveal
from foveal.cli.main import main
from foveal.labels.formats import mot_rows
from tests.label_sets import IMAGE, make

INFO = {"walk/seqinfo.ini": "[Sequence]\nseqLength=8\nframeRate=10"}
MOT_ROW = "{frame},-1,{left},20,30,40,0.9,-1,-1,-1"


def detections(row=MOT_ROW, frames=range(1, 9)):
    places = ((frame, start + 2 * frame) for frame in frames for start in (10, 200))
    return "".join(row.format(frame=frame, left=left, right=left + 30) + "\n" for frame, left in places)


def tracked(folder, content, more=INFO, out="out", **options):
    make(folder, {"det.txt": content} | more)
    foveal.track(folder / "walk", detections=folder / "det.txt", out=folder / out, **options)
    return np.loadtxt(folder / out / "walk.txt", delimiter=",", ndmin=2)


@pytest.mark.parametrize(
    "content",
    [
        detections("{frame},{left},20,{right},60,0.9"),
        detections("{frame};-1;{left};20;30;40;0,9"),
        detections("{frame},-1,{left},20,30,40,-1"),
        detections(frames=[8, 7, 6, 5, 4, 3, 2, 1]),
        "frame,id,x,y,w,h,score\n" + detections("{frame},-1,{left},20,30,40,0.9"),
        detections().replace("\n", "\r\n\r\n"),
    ],
    ids=["corners", "semicolons", "no scores", "unsorted", "header", "blank lines"],
)
def test_every_layout_gives_the_same_tracks(tmp_path, content):
    expected = tracked(tmp_path, detections(), out="expected")
    assert expected[:, :2].tolist() == [[frame, track] for frame in range(1, 9) for track in (1, 2)]
    np.testing.assert_allclose(tracked(tmp_path, content)[:, :6], expected[:, :6], atol=1)


def test_a_frame_may_span_two_blocks_of_the_file(tmp_path, monkeypatch):
    expected = tracked(tmp_path, detections(), out="expected")
    monkeypatch.setattr(mot_rows, "_BLOCK_LINES", 3)
    np.testing.assert_array_equal(tracked(tmp_path, detections()), expected)


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(mot_rows, "_BLOCK_LINES", 310)
    peaks = []
    for length in (2, 20, 150):
        rows = detections(MOT_ROW + "\n{frame},-1,0,0,9,9,0.01,-1,-1,-1" * 30, range(1, length + 1))
        make(tmp_path, {"det.txt": rows, "walk/seqinfo.ini": ""})
        tracemalloc.start()
        foveal.track(tmp_path / "walk", detections=tmp_path / "det.txt", out=tmp_path / str(length))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


@pytest.mark.parametrize(("first_truth", "first_detection", "expected"), [(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 1)])
def test_results_count_frames_as_the_truth_does(tmp_path, first_truth, first_detection, expected):
    truth = {"walk/gt/gt.txt": f"{first_truth},1,10,20,30,40"}
    rows = tracked(tmp_path, detections(frames=range(first_detection, first_detection + 5)), INFO | truth)
    assert rows[-1, 0] == expected + 4


def test_scores_on_another_scale_are_trusted_from_the_score_given(tmp_path):
    rows = "".join(f"{frame},-1,{50 * score},20,30,40,{score}\n" for frame in (1, 2, 3) for score in (-1, 8, 20, 40))
    assert set(tracked(tmp_path, rows, score=12)[:, 2]) == {1000, 2000}


def test_classes_are_tracked_apart_and_named(tmp_path):
    rows = "".join(f"{frame},-1,10,20,30,40,0.9,{kind},1\n" for frame in (1, 2) for kind in (frame, 3 - frame))
    names = INFO | {"labels.txt": "cat\ndog"}
    assert {tuple(row) for row in tracked(tmp_path, rows, names)[:, [1, 7]]} == {(1, 1), (2, 2)}
    assert len(tracked(tmp_path, rows, names, "dogs", classes=["dog"])) == 2
    assert json.loads((tmp_path / "dogs" / "classes.json").read_text()) == {"format": 1, "classes": {"2": "dog"}}


def test_a_folder_of_sequences_is_tracked_and_scored_without_torch(tmp_path):
    for name in "ab":
        truth = detections("{frame},{left},{left},20,30,40", [1])
        make(tmp_path / "set" / name, {"det/det.txt": detections(frames=[1]), "gt/gt.txt": truth, "img1/1.jpg": IMAGE})
    outputs = []
    for arguments in ("track set --detections set --out out --json", "score out set"):
        command = [sys.executable, "-X", "importtime", "-m", "foveal", *arguments.split()]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        assert "foveal.cli.main" in done.stderr.split() and "torch" not in done.stderr.split()
        outputs.append(done.stdout)
    assert [(one["name"], one["tracks"]) for one in json.loads(outputs[0])["sequences"]] == [("a", 2), ("b", 2)]
    assert ["all", "4", *["1.000"] * 5, "0", "0", "0"] in [line.split() for line in outputs[1].splitlines()]


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("walk --out new", "needs a model and a source"),
        ("model walk --out new", "walk: has no frames"),
        ("model a.jpg --out new", "a.jpg: is not a video"),
        ("nowhere --detections det.txt --out new", "nowhere: does not exist"),
        ("walk --detections nowhere --out new", "nowhere: does not exist"),
        ("walk --detections set --out new", "holds no detections for walk"),
        ("set --detections det.txt --out new", "the source holds 2 sequences"),
        ("walk --detections long.txt --out new", "frame 9 is past the 8 frames"),
        ("walk --detections cut.txt --out new", "cut.txt, line 16: the row has 4 fields"),
        ("walk --detections det.txt --out walk", "already holds files"),
        ("walk --detections det.txt --out new --tracker bytetrak", "Did you mean 'bytetrack'?"),
        ("walk --detections det.txt --out new --classes cat", "has no class named 'cat'"),
        ("walk --detections det.txt --out new --score 60", "between 0 and 1"),
    ],
)
def test_a_mistake_is_explained_and_writes_nothing(tmp_path, monkeypatch, capsys, command, said):
    files = {"det.txt": detections() + "8,-1,1,1,9,9,0.1,-1,-1,-1", "long.txt": detections(frames=[9]), "a.jpg": IMAGE}
    others = {"cut.txt": detections()[:-20], "set/a/seqinfo.ini": "", "set/b/seqinfo.ini": ""}
    monkeypatch.chdir(make(tmp_path, INFO | files | others))
    assert main(["track", *shlex.split(command)]) == 2
    assert said in capsys.readouterr().err.splitlines()[-1] and not (tmp_path / "new").exists()


@pytest.mark.parametrize("frames", [(60, 61, 62), (0, 10, 20)])
@pytest.mark.parametrize("by_order", [False, True])
def test_results_of_an_excerpt_may_count_its_files_or_keep_its_numbers(tmp_path, frames, by_order):
    def rows(numbers):
        return "".join(f"{frame},1,{10 + 25 * at},20,20,40,1,-1,-1,-1\n" for at, frame in enumerate(numbers))

    files = {"walk/gt/gt.txt": rows(frames), "results/walk.txt": rows((1, 2, 3) if by_order else frames)}
    make(tmp_path, files | {f"walk/img1/{frame:06d}.jpg": IMAGE for frame in frames})
    assert foveal.score(tmp_path / "results", tmp_path / "walk")["tracking"]["HOTA"] == pytest.approx(1)
