import av
import numpy as np
import pytest

from foveal import InputError
from foveal.media.live.addresses import is_live, parse_address
from foveal.media.live.receiver import Clock
from foveal.media.writers import GrowingText, GrowingVideo


@pytest.mark.parametrize(
    ("given", "shown", "target"),
    [
        ("rtsp://cam.example/1", "rtsp://cam.example", "rtsp://cam.example/1"),
        (" RTSP://a:b@cam.example:554\n", "rtsp://cam.example:554", "rtsp://a:b@cam.example:554"),
        ("rtsp://a:p@ss@cam.example/1", "rtsp://cam.example", "rtsp://a:p%40ss@cam.example/1"),
        ("rtsp://a:p%40ss@cam.example", "rtsp://cam.example", "rtsp://a:p%40ss@cam.example"),
        ("http://a:p#s/s?@[::1]:80/?k=v", "http://[::1]:80", "http://a:p%23s%2Fs%3F@[::1]:80/?k=v"),
        ("rtsp://cam.example/user=a&password=b", "rtsp://cam.example", "rtsp://cam.example/user=a&password=b"),
        ("http://cam.example/?user=a@b.c&k=v", "http://cam.example", "http://cam.example/?user=a@b.c&k=v"),
        ("/dev/video2", "camera 2", 2),
        (0, "camera 0", 0),
    ],
)
def test_only_the_host_of_an_address_is_shown(given, shown, target):
    address = parse_address(given)
    assert is_live(given) and (address.shown, address.target) == (shown, target) and "target" not in repr(address)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("rtsp://a:123/secret@cam.example/1", "not clear where the password"),
        ("rtsp://a:secret", "no host, or a wrong port"),
        ("rtsp:/a:secret@cam.example", "starts with none of"),
        ("admin:secret@cam.example/1", "starts with none of"),
        ("192.0.2.1:8080/video?user=a&pwd=secret", "starts with none of"),
        ("192.0.2.1/user=a&password=secret", "starts with none of"),
        ("rtmp://cam.example/secret", "starts with none of"),
    ],
)
def test_a_wrong_address_is_not_quoted(given, said):
    with pytest.raises(InputError, match=said) as raised:
        parse_address(given)
    assert is_live(given) and "secret" not in repr(raised.value)


@pytest.mark.parametrize(
    "given", ["rtsp:/admin:a secret@cam.example/1", "rtsps://cam.example:7441/secret", "http://cam.example/?key=secret"]
)
def test_no_error_quotes_an_address_whole(given):
    error = InputError(f"{given!r} is wrong", "See https://example.org/help.", given)
    assert "secret" not in f"{error} {error!r} {error.file}" and str(error).endswith(
        "wrong. See https://example.org/help."
    )


def test_files_are_not_taken_for_live_sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "0").mkdir()
    assert not any(map(is_live, ["0", "2024", "C:\\photos\\a@2x.png", "photos/*@2x.png", "clip.mp4", True]))
    assert not any(map(is_live, ["192.0.2.1.mp4", "192.0.2.1/*.jpg", "192.0.2.1/day=3/*.jpg"]))


def test_the_clock_believes_timestamps_until_they_jump():
    clock = Clock()
    frames = [(50, 0), (50.5, 0), (51, 2), (3, 2.25), (3.5, 2.25), (900, 2.5), (None, 3)]
    assert [clock.tick(*frame) for frame in frames] == [0, 0.5, 1, 1.25, 1.75, 2, 2.5]
    clock.tick(7, 3)
    clock.interrupt()
    assert clock.tick(8, 63) == 62.5


def test_a_torn_last_line_does_not_spoil_the_next(tmp_path):
    (file := tmp_path / "events.csv").write_bytes(b"head\n1,2\n3,")
    text = GrowingText(file, b"head\n", live=True)
    text.write(b"5,6\n")
    text.close()
    assert file.read_bytes() == b"head\n1,2\n3,\n5,6\n"


def test_a_video_plays_on_after_a_break_of_a_night(tmp_path):
    video = GrowingVideo(tmp_path / "door.mp4", 25, live=True)
    for seconds in (0, 2, 40_000, 40_001, 40_003):
        video.write(np.zeros((16, 16, 3), np.uint8), seconds)
    video.close()
    with av.open(video.path) as container:
        assert [frame.time for frame in container.decode()] == [0, 2, 3602, 3603, 3605]
