"""`track`, `predict` and `eval` on video sources."""

import json
import threading

import av
import numpy as np
import pytest
from PIL import Image

import foveal
from foveal.core.drawing import colour_of
from foveal.media.video import read_frames
from tests.clips import HEIGHT, QUARTER_TURN_CLOCKWISE, SIDE, WIDTH, colour_model, corners, scene, truth, write_clip
from tests.label_sets import make

FRAMES = range(1, 31)
SCENES = [scene(frame) for frame in FRAMES]


@pytest.fixture(scope="module")
def model():
    return colour_model()


@pytest.fixture
def sequence(tmp_path):
    files = {"gt/gt.txt": truth(FRAMES), "gt/labels.txt": "red\ngreen", "seqinfo.ini": "frameRate=10\nseqLength=30"}
    (make(tmp_path / "walk", files) / "img1").mkdir()
    for frame, pixels in zip(FRAMES, SCENES, strict=True):
        Image.fromarray(pixels).save(tmp_path / "walk" / "img1" / f"{frame:06d}.png")
    return tmp_path / "walk"


def tracked(model, source, out, **options):
    (report,) = foveal.track(model, source, out=out, **options).sequences
    with open(report.results) as file:  # noqa: PTH123
        return report, np.array([line.split(",") for line in file], float).reshape(-1, 10)


def test_a_sequence_is_tracked_drawn_and_scored(model, sequence, tmp_path):
    report, rows = tracked(model, sequence, tmp_path / "out")
    assert (report.name, report.frames, report.tracks, report.complete) == ("walk", 30, 2, True)
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == ["classes.json", "walk.mp4", "walk.txt"]
    assert rows[0].tolist() == [1, 1, 2, 10, SIDE, SIDE, 0.4, 5, -1, -1] and set(rows[:, 7]) == {5, 9}
    scores = foveal.score(tmp_path / "out", sequence)["tracking"]
    assert scores["IDF1"] == 1 and scores["HOTA"] > 0.9 and list(scores["per_class"]) == ["red", "green"]
    evaluated = foveal.evaluate(model, sequence)
    assert evaluated["tracking"]["HOTA"] == pytest.approx(scores["HOTA"], abs=0.01) and evaluated["bbox"]["AP"] == 1

    with av.open(report.video) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, container.duration) == ("h264", "yuv420p", 3_000_000)
    content = (tmp_path / "out" / "walk.mp4").read_bytes()
    assert content.index(b"moov") < content.index(b"mdat")
    *_, last = read_frames(tmp_path / "out" / "walk.mp4")
    left, top = corners(30)[0]
    trail = last[top + SIDE // 2, left - 12 : left - 4].mean(axis=0)
    assert trail[1] > colour_of(1)[1] / 2 > last[top + SIDE // 2 + 6, left - 12 : left - 4, 1].mean()


def test_one_chosen_class_is_written_as_trackeval_wants_it_and_scored_by_name(model, sequence, tmp_path):
    report, rows = tracked(model, sequence, tmp_path / "out", classes=["green"], video=False)
    assert (set(rows[:, 7]), report.tracks, report.video) == ({-1}, 1, None)
    classes = foveal.score(report.results, sequence)["tracking"]["per_class"]
    assert (classes["green"]["IDF1"], classes["red"]["IDF1"]) == (1, 0)


def test_a_rotated_phone_video_is_tracked_and_drawn_upright(model, sequence, tmp_path):
    clip = write_clip(tmp_path / "phone.mp4", [np.rot90(pixels) for pixels in SCENES])
    content = bytearray(clip.read_bytes())
    start = content.rindex(b"tkhd") + 44
    content[start : start + 36] = QUARTER_TURN_CLOCKWISE
    clip.write_bytes(content)
    report, _ = tracked(model, clip, tmp_path / "out")
    assert foveal.score(tmp_path / "out", sequence)["tracking"]["IDF1"] == 1
    assert next(read_frames(tmp_path / "out" / "phone.mp4")).shape == (HEIGHT, WIDTH, 3) and report.complete


def test_empty_frames_have_no_rows_and_keep_the_identities(model, tmp_path):
    blank = {1, 2, 15, 16, 17, 30}
    clip = write_clip(tmp_path / "clip.mp4", [scene(frame) * (frame not in blank) for frame in FRAMES])
    report, rows = tracked(model, clip, tmp_path / "out")
    assert (report.frames, report.tracks, len(list(read_frames(tmp_path / "out" / "clip.mp4")))) == (30, 2, 30)
    assert set(FRAMES) - blank - {3} <= set(rows[:, 0]) <= set(FRAMES) - blank
    _, filled = tracked(model, clip, tmp_path / "filled", fill_gaps=True)
    assert set(filled[:, 0]) == set(rows[:, 0]) | {15, 16, 17}
    np.testing.assert_allclose(filled[filled[:, 0] == 16, 2:4], corners(16), atol=1.5)


def test_a_video_of_nothing_gives_an_empty_file_and_says_so(model, tmp_path, capsys):
    report, rows = tracked(model, write_clip(tmp_path / "dark.mp4", [0 * SCENES[0]] * 3), tmp_path / "out")
    assert (len(rows), report.frames) == (0, 3) and "Nothing in dark" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [("a.mp4", "libx264", {"movflags": "+faststart"}), ("a.mkv", "libx264", None), ("a.avi", "mpeg4", None)],
)
def test_a_truncated_video_keeps_the_results_so_far(model, tmp_path, capsys, name, codec, options):
    clip = write_clip(tmp_path / name, SCENES, codec=codec, options=options)
    whole, expected = tracked(model, clip, tmp_path / "whole")
    assert whole.complete and "warning" not in capsys.readouterr().err
    with av.open(str(clip)) as container:
        packet = list(container.demux())[20]
    clip.write_bytes(clip.read_bytes()[: packet.pos + packet.size // 2])
    report, rows = tracked(model, clip, tmp_path / "out")
    assert not report.complete and 10 < report.frames < 25
    assert "cut short" in capsys.readouterr().err
    np.testing.assert_array_equal(rows[:20], expected[:20])
    assert len(list(read_frames(tmp_path / "out" / "a.mp4"))) == report.frames


def test_an_mp4_cut_before_its_index_is_explained(model, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", SCENES)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    with pytest.raises(foveal.InputError, match=r"a\.mp4: .*cut short before its index"):
        foveal.track(model, clip, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_interruption_keeps_the_results_so_far(model, sequence, tmp_path, monkeypatch):
    update, calls = foveal.ByteTrack.update, iter(range(10))

    def interrupted(self, *frame):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return update(self, *frame)

    monkeypatch.setattr(foveal.ByteTrack, "update", interrupted)
    with pytest.raises(KeyboardInterrupt):
        foveal.track(model, sequence, out=tmp_path / "out")
    assert len((tmp_path / "out" / "walk.txt").read_text().splitlines()) == 20
    assert len(list(read_frames(tmp_path / "out" / "walk.mp4"))) == 10


def test_missing_and_broken_frames_shift_nothing(model, sequence, tmp_path, capsys):
    (sequence / "img1" / "000010.png").unlink()
    (sequence / "img1" / "000020.png").write_text("broken")
    report, rows = tracked(model, sequence, tmp_path / "out")
    assert set(FRAMES) - set(rows[:, 0]) == {10, 20} and (report.tracks, report.complete) == (2, False)
    said = capsys.readouterr().err
    assert "000020.png cannot be read" in said and "first for frame 10" in said


def test_a_folder_of_frames_goes_by_their_numbers_and_odd_sides_are_padded(model, tmp_path):
    (tmp_path / "frames").mkdir()
    for frame, pixels in enumerate(SCENES[:12]):
        Image.fromarray(pixels[:-1, :-1]).save(tmp_path / "frames" / f"shot{5 * frame}.png")
    report, rows = tracked(model, tmp_path / "frames", tmp_path / "out")
    assert (report.name, report.frames) == ("frames", 12) and (np.diff(rows[rows[:, 1] == 1, 2]) > 0).all()
    assert next(read_frames(tmp_path / "out" / "frames.mp4")).shape == (HEIGHT, WIDTH, 3)


def test_videos_of_one_name_do_not_overwrite_each_other_and_a_broken_one_is_skipped(model, tmp_path, capsys):
    write_clip(tmp_path / "in" / "a" / "clip.mp4", SCENES[:3])
    write_clip(tmp_path / "in" / "b" / "clip.mkv", SCENES[:5])
    make(tmp_path / "in", {"c.mp4": "no video"})
    report = foveal.track(model, tmp_path / "in", out=tmp_path / "out")
    assert [(one.name, one.frames) for one in report.sequences] == [("clip", 3), ("clip-2", 5)]
    assert "Skipped" in capsys.readouterr().err


def test_predictions_on_a_video_are_drawn_and_can_be_scored(model, sequence, tmp_path):
    clip = write_clip(tmp_path / "walk.mp4", SCENES)
    found = foveal.predict(model, clip, out=tmp_path / "out")
    lines = [json.loads(line) for line in (tmp_path / "out" / "predictions.jsonl").read_text().splitlines()]
    assert [(line["file"], line["frame"]) for line in lines] == [(str(clip), frame) for frame in FRAMES]
    assert len(found) == len(list(read_frames(tmp_path / "out" / "walk.mp4"))) == 30
    assert foveal.score(tmp_path / "out" / "predictions.jsonl", sequence)["bbox"]["AP75"] == 1


def test_predictions_on_a_video_can_be_tracked_without_their_pixels(model, tmp_path):
    tracker, found = foveal.ByteTrack(0.2), foveal.predict(model, write_clip(tmp_path / "clip.mp4", SCENES[:3]))
    assert [tracker.update(objects).track_ids.tolist() for objects in found] == [[1, 2]] * 3
    assert found[0]._repr_jpeg_() is None


def test_a_video_becomes_pre_labels(model, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    foveal.predict(model, write_clip(tmp_path / "clip.mp4", SCENES[:4]), out=tmp_path / "out", to="coco")
    summary = foveal.check(tmp_path / "out").splits["all"]
    assert (summary.images, summary.objects) == (4, 8)


def test_a_model_streams_a_video_and_leaves_no_thread_when_dropped(model, tmp_path):
    stream = model.stream(write_clip(tmp_path / "clip.mp4", SCENES * 3))
    assert next(stream).draw().shape == (HEIGHT, WIDTH, 3)
    del stream
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("foveal-decoder")]
    with pytest.raises(foveal.InputError, match=r"model\.stream"):
        model.predict(tmp_path / "clip.mp4")
