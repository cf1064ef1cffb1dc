"""`track` and `predict` on cameras and streams, which the tests serve on the loopback address."""

import csv
import json
import shutil
import signal
import threading
import time
import traceback
from datetime import datetime
from itertools import pairwise

import av
import cv2
import numpy as np
import pytest

import foveal
from foveal.cli.main import main
from foveal.inference.model import load
from foveal.media.live import connections, receiver
from foveal.media.video import read_frames
from tests.clips import HEIGHT, WIDTH, colour_model, scene, write_clip
from tests.streams import PASSWORD, TOKEN, Camera

DOOR = {"door": (40, 0, 40, 50)}
"""The red square's centre passes it in frame 14."""


def walk(frame):
    """The squares stop at frame 45."""
    return scene(min(frame, 45)) * np.uint8([1, 1, 0])


def model_that(act):
    """It calls `act` with the number of each image that it is given."""
    model, done = colour_model(), []
    run = model.runner.run

    def watched(pixels, *options):
        done.append(len(pixels))
        act(len(done))
        return run(pixels, *options)

    model.runner.run = watched
    return model


def stopping(condition):
    """A model in which Ctrl-C is pressed once the condition holds for the number of the image."""
    return model_that(lambda number: condition(number) and signal.raise_signal(signal.SIGINT))


def rows_of(file):
    with file.open(newline="", encoding="utf-8") as lines:
        return list(csv.DictReader(lines))


def assert_no_secret(folder, *texts):
    files = [*folder.rglob("*")]
    everything = " ".join([*texts, *map(str, files), *(file.read_text("latin-1") for file in files if file.is_file())])
    assert not [secret for secret in (PASSWORD[:6], TOKEN) if secret in everything]


@pytest.fixture
def loud_ffmpeg(caplog):
    """A program may turn FFmpeg's log on."""
    av.logging.set_level(av.logging.TRACE)
    caplog.set_level(1, "libav")
    yield lambda: " ".join(record.getMessage() for record in caplog.records)
    av.logging.set_level(None)


@pytest.fixture
def no_drops(monkeypatch):
    """However busy the machine is."""
    monkeypatch.setattr(receiver, "_LONGEST_WAIT_SECONDS", 600)
    monkeypatch.setattr(receiver, "_MOST_WAITING", 10_000)


@pytest.mark.usefixtures("no_drops")
@pytest.mark.parametrize("kind", ["mjpeg", "ts", "rtsp"])
def test_a_stream_is_counted_across_a_break_and_its_password_is_kept(kind, tmp_path, capsys, loud_ffmpeg):
    with Camera(kind, walk, rate=20, connections=[40]) as camera:
        model = stopping(lambda number: number > 50)
        (report,) = foveal.track(model, camera.url, out=tmp_path, line={"door": (76, 0, 76, 50)}).sequences
    assert (report.name, report.breaks, report.complete) == (camera.name, 1, False) and report.frames == 50
    assert report.lines == {"door": {"in": 1, "out": 0}}
    (event,) = rows_of(tmp_path / "events.csv")
    assert (event["class"], event["event"]) == ("red", "in")
    assert abs(datetime.fromisoformat(event["time"]).timestamp() - time.time()) < 600
    assert kind == "mjpeg" or float(event["seconds"]) == pytest.approx(31 / 20, abs=0.06)
    assert len(list(read_frames(tmp_path / f"{camera.name}.mp4"))) == 50
    said = capsys.readouterr().err
    assert f"{camera.shown} broke off" in said and "is back" in said
    assert_no_secret(tmp_path, said, repr(report), loud_ffmpeg())


def test_a_break_counts_though_the_stream_is_stopped_before_it_is_back(tmp_path, monkeypatch):
    predicting, broken = threading.Event(), threading.Event()
    monkeypatch.setattr(receiver, "warn", lambda _: broken.set())

    def until_cut(frame):
        if frame > 30 and predicting.is_set():
            raise ConnectionResetError
        return walk(frame)

    def is_broken(number):
        if number > 1:
            predicting.set()
        return number > 1 and broken.wait(30)

    with Camera("mjpeg", until_cut, speed=4) as camera:
        (report,) = foveal.track(stopping(is_broken), camera.url, out=tmp_path, video=False).sequences
    assert (report.breaks, report.complete) == (1, False)


def test_a_slow_model_drops_frames_and_the_tracker_is_told(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("foveal.media.live.source._SETTLING_SECONDS", 0.5)
    skip, skipped = foveal.ByteTrack.skip, []
    monkeypatch.setattr(foveal.ByteTrack, "skip", lambda self, frames: (skipped.append(frames), skip(self, frames)))
    with Camera("ts", walk, rate=50) as camera:
        model = model_that(lambda number: time.sleep(0.15) if number <= 12 else signal.raise_signal(signal.SIGINT))
        (report,) = foveal.track(model, camera.url, out=tmp_path, video=False).sequences
    first = int(np.loadtxt(report.results, delimiter=",", ndmin=2)[0, 0])
    assert report.frames > 24 and report.dropped == report.frames - 12
    assert sum(skipped) == report.frames - first - 11
    assert capsys.readouterr().err.count("There is time for only") == 1


def test_a_start_after_a_kill_adds_to_what_was_written(tmp_path, no_drops):
    """What a kill leaves is what is on the disk in mid-run, so a copy of that stands for it."""
    first, killed = tmp_path / "first", tmp_path / "killed"
    with Camera("ts", walk, rate=20, speed=4) as camera:
        model = stopping(lambda number: number > 45 and shutil.copytree(first, killed))
        foveal.track(model, camera.url, out=first, line=DOOR)
        before = {file.name: file.read_bytes() for file in killed.iterdir()}
        assert len(list(read_frames(killed / f"{camera.name}.mp4"))) >= 10
        assert before[f"{camera.name}.txt"] == (first / f"{camera.name}.txt").read_bytes()
        assert [(row["class"], row["in"]) for row in rows_of(killed / "counts.csv")] == [("green", "0"), ("red", "1")]
        camera.scene, camera.frame = lambda frame: walk(max(1, frame - 10)), 0
        foveal.track(stopping(lambda number: number > 45), camera.url, out=killed, line=DOOR)
        with pytest.raises(foveal.InputError, match="another command, source or choice of classes"):
            foveal.track(colour_model(), camera.url, out=killed, classes=["red"])
    assert all((killed / name).read_bytes().startswith(content) for name, content in before.items())
    assert [row["sequence"] for row in rows_of(killed / "events.csv")] == [camera.name, f"{camera.name}-2"]
    assert sum(int(row["in"]) for row in rows_of(killed / "counts.csv")) == 2


def test_two_processes_do_not_share_a_folder(tmp_path):
    with Camera("mjpeg", walk) as camera:
        model = model_that(lambda _: foveal.track(colour_model(), camera.url, out=tmp_path))
        with pytest.raises(foveal.InputError, match="in use by another process"):
            foveal.track(model, camera.url, out=tmp_path)


def test_predict_prints_and_writes_as_it_goes_and_sigterm_ends_it_cleanly(tmp_path, monkeypatch, capsys):
    out, table, written = tmp_path / "out", tmp_path / "counts.csv", []

    def act(number):
        if number % 6 == 0:
            written.append((len((out / "predictions.jsonl").read_text().splitlines()), len(rows_of(table))))
            signal.raise_signal(signal.SIGTERM)

    model = model_that(act)
    monkeypatch.setattr("foveal.api.predict.load", lambda *_, **__: load(model))
    with Camera("mjpeg", walk) as camera:
        for _ in range(2):
            assert main(["predict", "run", camera.url, "--out", str(out), "--csv", str(table), "--json"]) == 0
    printed = capsys.readouterr()
    lines = [json.loads(line) for line in printed.out.splitlines()]
    assert written == [(5, 5), (10, 10)] and {line["file"] for line in lines} == {camera.shown}
    assert lines == [json.loads(line) for line in (out / "predictions.jsonl").read_text().splitlines()]
    assert [row["time"] for row in rows_of(table)] == [line["time"] for line in lines]
    assert {file.stem for file in out.glob("*.mp4")} == {camera.name, f"{camera.name}-2"}
    assert_no_secret(tmp_path, *printed)


def test_a_stream_that_falls_silent_is_connected_again(monkeypatch, no_drops):
    monkeypatch.setattr(connections, "TIMEOUT_SECONDS", 1)
    with Camera("mjpeg", lambda frame: None if frame == 20 else walk(frame)) as camera:
        for found in colour_model().stream(camera.url):
            if found.frame.number > 20:
                break
    assert found.frame.seconds > 1


def test_a_file_on_a_web_server_is_read_whole_and_once(tmp_path):
    clip = write_clip(tmp_path / "clip.mkv", [scene(frame) for frame in range(1, 46)])
    with Camera("file", content=clip.read_bytes()) as server:
        found = foveal.predict(model_that(lambda number: time.sleep(0.4 * (number == 1))), server.url)
    assert [(one.frame.number, round(one.frame.seconds, 3)) for one in found] == [(n + 1, n / 10) for n in range(45)]


@pytest.mark.parametrize("kind", ["mjpeg", "rtsp"])
def test_a_wrong_password_is_explained_but_not_quoted(kind, tmp_path, loud_ffmpeg):
    with Camera(kind, walk) as camera, pytest.raises(foveal.InputError, match="refused the user name") as raised:
        foveal.track(colour_model(), camera.url.replace("admin", "guest"), out=tmp_path / "out")
    assert raised.value.__context__ is None and not (tmp_path / "out").exists()
    assert_no_secret(tmp_path, *traceback.format_exception(raised.value), repr(raised.value), loud_ffmpeg())


@pytest.mark.parametrize("content", [b"<html>Log in</html>", b"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.ts\n"])
def test_a_page_or_a_playlist_is_refused(content):
    with Camera("file", content=content) as server, pytest.raises(foveal.InputError, match="not a stream that can"):
        foveal.predict(colour_model(), server.url)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("predict URL photo.jpg", "does not exist"),
        ("predict URL URL", "127.0.0.1|http://"),
        ("predict run photo.jpg URL", "one argument too many"),
        ("predict run URL --to coco --out out", "--to needs image or video files"),
        ("predict run URL --time 0s", "--time cannot be"),
        ("predict run photo.jpg --time 5s", "--time is for a camera"),
        ("track URL --out out", "needs a model and a source"),
        ("track run URL --out out --fill-gaps", "need a video file"),
        ("track run --out URL", "needs a model and a source"),
        ("check URL", "http://"),
    ],
)
def test_a_mistake_is_explained_without_the_password(command, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with Camera("mjpeg", walk) as camera:
        assert main([camera.url if word == "URL" else word for word in command.split()]) == 2
    printed = capsys.readouterr()
    assert any(part in printed.err for part in said.split("|")) and not [*tmp_path.iterdir()]
    assert_no_secret(tmp_path, *printed)


def test_a_webcam_is_read_in_rgb_for_a_time_and_let_go(monkeypatch):
    released = threading.Event()

    class Capture:
        def __init__(self, number):
            self.isOpened, self.get, self.release = lambda: number == 1, lambda _: 30, released.set

        def read(self):
            time.sleep(0.02)
            return True, walk(1)[..., ::-1]

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    found = foveal.predict(colour_model(), 1, time=0.5)
    assert found[0].boxes[found[0].names == "red"].tolist() == [[2, 10, 26, 34]] and released.wait(5)
    assert (found[0].frame.file, found[0].frame.width, found[0].frame.height) == ("camera 1", WIDTH, HEIGHT)
    assert all(one.frame.seconds < other.frame.seconds for one, other in pairwise(found))
    with pytest.raises(foveal.InputError, match="camera 0: cannot be opened"):
        foveal.predict(colour_model(), "0")
