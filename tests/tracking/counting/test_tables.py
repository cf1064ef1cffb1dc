"""`track --line` and `--zone`."""

import json
from fractions import Fraction

import av
import pytest

import foveal
from foveal.cli.main import main
from foveal.media.video import read_frames
from tests.clips import HEIGHT, SIDE, WIDTH, colour_model, corners, scene, write_clip
from tests.label_sets import make


def table(file):
    return [line.split(",") for line in file.read_text(encoding="utf-8").splitlines()]


def test_counts_are_reported_written_and_drawn(tmp_path):
    """The red centre is at x = 2 * frame + 12, the green one at 116 - 2 * frame, and frame 1 is at 0 s."""
    for name in "ab":
        write_clip(tmp_path / "in" / f"{name}.mp4", [scene(frame) for frame in range(1, 46)])
    places = {"line": {"door": (61, 0, 61, HEIGHT)}, "zone": {"till": [(31, 0), (81, 0), (81, 45), (31, 45)]}}
    report = foveal.track(colour_model(), tmp_path / "in", out=tmp_path / "out", **places).sequences[1]
    assert report.lines == {"door": {"in": 1, "out": 1}}
    assert report.zones == {"till": {"visits": 1, "seconds": pytest.approx(2.5, abs=0.05)}}
    header, *counts = table(tmp_path / "out" / "counts.csv")
    assert header == ["sequence", "name", "class", "in", "out", "visits", "seconds"] and len(counts) == 8
    assert counts[4:7] == [
        ["b", "door", "green", "0", "1", "", ""],
        ["b", "door", "red", "1", "0", "", ""],
        ["b", "till", "green", "", "", "0", "0.0"],
    ]
    events = [row for row in table(tmp_path / "out" / "events.csv") if row[0] == "b"]
    assert [row[3:5] for row in events] == [["enter", "red"], ["in", "red"], ["out", "green"], ["exit", "red"]]
    assert [float(row[1]) for row in events] == pytest.approx([0.85, 2.35, 2.65, 3.35], abs=0.05)
    picture = next(read_frames(tmp_path / "out" / "b.mp4"))
    assert picture[85:92, 61].min() > 180 and picture[45, 40:50].min() > 180 > picture[85:92, 40, :2].max()


def test_times_are_the_videos_own_and_names_stay_text(tmp_path, monkeypatch, capsys):
    """The first ten frames last 0.1 s each, and the rest 1 s."""
    monkeypatch.chdir(tmp_path)
    with av.open("@clip.mkv", "w") as container:
        stream = container.add_stream("libx264", 10, width=WIDTH, height=HEIGHT)
        for index in range(25):
            frame = av.VideoFrame.from_ndarray(scene(index + 1))
            frame.pts, frame.time_base = max(index, 10 * index - 90), Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    rows = (f"{frame},-1,{corners(frame)[0][0]},10,{SIDE},{SIDE},0.9,1,1\n" for frame in range(1, 26))
    make(tmp_path, {"det.txt": "".join(rows), "labels.txt": "=cmd()"})
    options = ["--line", "+door=45,0,45,96", "--line", "far=500,0,500,96", "--no-video", "--json"]
    assert main(["track", "@clip.mkv", "--detections", "det.txt", "--out", "out", *options]) == 0
    printed = capsys.readouterr()
    (sequence,) = json.loads(printed.out)["sequences"]
    assert sequence["lines"]["+door"] == {"in": 1, "out": 0} and sequence["zones"] == {}
    assert "'far' lies outside the picture, which is 128 x 96" in printed.err
    _, (name, seconds, *rest) = table(tmp_path / "out" / "events.csv")
    assert [name, *rest] == ["'@clip", "'+door", "in", "'=cmd()", "1", "", ""]
    assert float(seconds) == pytest.approx(6.5, abs=0.2)


def test_a_line_that_nothing_crosses_still_has_its_tables(tmp_path):
    clip = write_clip(tmp_path / "dark.mp4", [0 * scene(1)] * 2)
    foveal.track(colour_model(), clip, out=tmp_path / "out", line=["door=9,0,9,9"])
    assert table(tmp_path / "out" / "counts.csv")[1:] == [["dark", "door", "", "0", "0", "", ""]]
    assert len(table(tmp_path / "out" / "events.csv")) == 1
