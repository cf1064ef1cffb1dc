import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from foveal.core.errors import InputError
from foveal.inference.sources import find_media
from foveal.media.video import read_frames, salvage_frames, unpack_frames
from tests.label_sets import codes, cvat_video, read, refusal


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


def write_video(path, times=(0, 1, 2, 9, 30), pixel_shape=None):
    """96 x 64, at a variable rate. Frame i has the brightness 40 i, and a white top left corner."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=25, width=96, height=64)
        if pixel_shape:
            stream.codec_context.sample_aspect_ratio = pixel_shape
        for index, time in enumerate(times):
            pixels = np.full((64, 96, 3), 40 * index, np.uint8)
            pixels[:16, :16] = 255
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts, frame.time_base = time, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def patch(path, marker, offset, content):
    data = bytearray(path.read_bytes())
    start = data.index(marker) + offset
    data[start : start + len(content)] = content
    path.write_bytes(data)


def test_frames_are_counted_by_decoding_whatever_the_rate_and_header_say(tmp_path):
    path = write_video(tmp_path / "clip.avi", range(5))
    patch(path, b"strh", 40, struct.pack("<I", 50))
    with av.open(str(path)) as container:
        assert container.streams.video[0].frames == 50
    for video in (path, write_video(tmp_path / "clip.mp4")):
        assert [round(frame[40, 40, 0] / 40) for frame in read_frames(video)] == [0, 1, 2, 3, 4]


def test_a_phones_rotation_is_applied(tmp_path):
    quarter_turn_clockwise = struct.pack(">9i", 0, 1 << 16, 0, -(1 << 16), 0, 0, 0, 0, 1 << 30)
    patch(path := write_video(tmp_path / "clip.mp4"), b"tkhd", 44, quarter_turn_clockwise)
    frame = next(read_frames(path))
    assert frame.shape == (96, 64, 3) and frame[4, -4, 0] > 200 > frame[4, 4, 0]


def test_labels_beside_a_video_get_its_frames(tmp_path):
    write_video(tmp_path / "clip.mp4")
    dataset = read(tmp_path, {"annotations.xml": cvat_video((1, 0, 0, 1), size=2, start=1, step=2, sides=(96, 64))})
    split = dataset.splits["all"]
    assert [round(split.image(index)[40, 40, 0] / 40) for index in range(len(split))] == [1, 3]
    assert "image-extracted" in codes(dataset) and len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    "labels", [{"annotations.xml": cvat_video((0, 0, 0, 1), size=6)}, {"gt/gt.txt": "6,1,1,2,3,4"}], ids=["cvat", "mot"]
)
def test_labels_that_outlast_the_video_are_refused(tmp_path, labels):
    write_video(tmp_path / "clip.mp4")
    assert "5 frames" in refusal(tmp_path, labels)


def test_a_file_that_is_no_video_is_named(tmp_path):
    (tmp_path / "clip.mp4").write_text("not a video")
    with pytest.raises(InputError, match=r"clip\.mp4: cannot be read as a video"):
        list(read_frames(tmp_path / "clip.mp4"))


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
@pytest.mark.parametrize(("pixel_shape", "width"), [(Fraction(2), 192), (Fraction(2, 3), 64), (Fraction(1), 96)])
def test_pixels_that_are_not_square_are_shown_as_a_player_shows_them(tmp_path, suffix, pixel_shape, width):
    path = write_video(tmp_path / f"clip.{suffix}", range(2), pixel_shape)
    unpacked = np.asarray(Image.open(unpack_frames(path)[0]))
    for frame in (next(read_frames(path)), next(salvage_frames(path, []))[0], unpacked):
        assert frame.shape == (64, width, 3)
        assert (frame[4, :, 0] > 128).sum() == pytest.approx(width / 6, abs=1)
    assert Image.open(unpack_frames(path, (64, 96))[0]).size == (96, 64)


def test_pixels_are_made_square_before_a_rotation(tmp_path):
    quarter_turn_clockwise = struct.pack(">9i", 0, 1 << 16, 0, -(1 << 16), 0, 0, 0, 0, 1 << 30)
    patch(path := write_video(tmp_path / "clip.mp4", range(2), Fraction(2)), b"tkhd", 44, quarter_turn_clockwise)
    assert next(read_frames(path)).shape == (192, 64, 3)


def test_pictures_and_videos_in_other_formats_are_named(tmp_path, capsys):
    for name in ("a.GIF", "b.flv", "._c.gif", "notes.txt"):
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"has only 2 files in a format that is not read .*a\.GIF.*b\.flv"):
        find_media(tmp_path)
    for name in ("d.HEIC", "e.avif"):
        (tmp_path / name).touch()
    assert [image.name for image in find_media(tmp_path).images] == ["d.HEIC", "e.avif"]
    assert "Skipped 2 files" in capsys.readouterr().err
