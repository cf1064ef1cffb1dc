"""Frames of a video file, as a player shows them."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foveal.core.errors import InputError, first_line
from foveal.core.files import write_atomically
from foveal.core.messages import note
from foveal.geometry.arrays import Pixels
from foveal.media.cache import cache_folder
from foveal.media.images import MAX_PIXELS, ImageTooLargeError, encode_image
from foveal.media.images.headers import container_boxes

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts", ".m2ts", ".3gp")
UNREADABLE_VIDEO_SUFFIXES = (".flv", ".ogv", ".mxf", ".h264", ".h265", ".hevc", ".mjpeg")
# A playlist under a video's name would make the decoder open other files and addresses.
CONTAINERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf"
_REMEDY = "Restore it, or export its frames as images."
_SLACK_SECONDS = 0.25
_MOST_STRETCH = 8


def is_video_file(path: Path) -> bool:
    """By its name alone."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def read_video_header(path: Path) -> tuple[float | None, int | None]:
    """The mean frame rate and the number of frames, as far as the header tells. It may be wrong."""
    with _opened(path) as (container, stream):
        rate = float(stream.average_rate or stream.guessed_rate or 0)
        return rate or None, stream.frames or round(rate * (container.duration or 0) / 1e6) or None


def read_frames(path: Path, *, square_pixels: bool = True) -> Iterator[Pixels]:
    """Every decoded frame once, turned upright. The header's frame count and rate are not trusted."""
    with _opened(path) as (container, stream):
        stretch = pixel_stretch(stream) if square_pixels else 1
        yield from (shown_pixels(frame, stretch) for frame in container.decode(stream))


def salvage_frames(path: Path, flaws: list[str]) -> Iterator[tuple[Pixels, float | None]]:
    """Like `read_frames`, with each frame's time in seconds. Damage is passed over, and described in `flaws`."""
    count, first_damage = 0, None
    with _opened(path) as (container, stream):
        ends, stretch = [0.0], pixel_stretch(stream)
        for frame in decode_around_damage(container, stream, ends):
            if frame is None:
                first_damage = first_damage or count + 1
            else:
                count += 1
                yield shown_pixels(frame, stretch), frame.time
        stated, start = (container.duration or 0) / 1e6, (container.start_time or 0) / 1e6
        slack = max(_SLACK_SECONDS, 2 / float(stream.average_rate or 30))
    if not count:
        raise InputError("has no frame that can be decoded", _REMEDY, path)
    if 0 < ends[0] < stated - slack:
        flaws.append(f"it is cut short, and ends after {ends[0] - start:.1f} s")
    elif first_damage:
        flaws.append(f"it is damaged or cut short near frame {first_damage:,}")


def unpack_frames(path: Path, labelled_size: tuple[float, float] = (0, 0)) -> list[Path]:
    """The frames as JPEG files in the cache, which are written on the first call.

    Some tools, such as CVAT, show pixels that are not square as stored. Labels that state that size get such frames.
    """
    with _opened(path) as (_, stream):
        stretched = pixel_stretch(stream) != 1 and sorted(labelled_size) != sorted((stream.height, stream.width))
    status = path.stat()
    key = hashlib.sha256(os.fsencode(f"{path.resolve()}|{status.st_size}|{status.st_mtime_ns}")).hexdigest()[:16]
    folder = cache_folder("frames") / (f"{key}-square" if stretched else key)
    receipt = folder / "frame-count"
    if receipt.exists() and receipt.read_text() == str(len(files := sorted(folder.glob("*.jpg")))):
        return files
    note(f"Unpacking the frames of {path} into {folder}")
    files = []
    for number, pixels in enumerate(read_frames(path, square_pixels=stretched), 1):
        files.append(folder / f"{number:08d}.jpg")
        write_atomically(files[-1], encode_image(pixels))
    write_atomically(receipt, str(len(files)))
    return files


@contextmanager
def _opened(path: Path) -> Iterator[tuple["av.container.InputContainer", "av.VideoStream"]]:
    import av

    options = {"format_whitelist": CONTAINERS}
    try:
        with path.open("rb") as file, av.open(file, "r", options=options, metadata_errors="replace") as container:
            if not container.streams.video:
                raise InputError("has no picture", "Name a video file.", path)
            stream = container.streams.video[0]
            if stream.codec_context is None:
                raise InputError("is in a codec that cannot be decoded here", "Convert it to H.264.", path)
            if stream.width * max(1, pixel_stretch(stream)) * stream.height > MAX_PIXELS:
                raise ImageTooLargeError(path)
            yield container, stream
    except (av.FFmpegError, OSError) as error:
        reason = getattr(error, "strerror", None) or first_line(error)
        if isinstance(error, av.InvalidDataError) and _lacks_index(path):
            reason = "it was cut short before its index, which an MP4 needs to show any frame"
        raise InputError(f"cannot be read as a video ({reason})", _REMEDY, path) from error


def _lacks_index(path: Path) -> bool:
    """Whether it is an MP4 or MOV file with no whole `moov` box."""
    with path.open("rb") as file:
        return file.read(8)[4:] == b"ftyp" and (b"moov", True) not in container_boxes(file)


def decode_around_damage(
    container: "av.container.InputContainer", stream: "av.VideoStream", ends: list[float]
) -> Iterator["av.VideoFrame | None"]:
    """None stands for damage. `ends[0]` follows the latest time in any stream, since sound may outlast the picture."""
    import av

    def decoded(packet: "av.Packet[Any] | None") -> "Sequence[av.VideoFrame | None]":
        try:
            return [*stream.decode(packet), None] if packet is not None and packet.is_corrupt else stream.decode(packet)
        except av.FFmpegError:
            return [None]

    try:
        for packet in container.demux():
            if packet.pts is not None and packet.time_base:
                ends[0] = max(ends[0], float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.size and packet.stream_index == stream.index:
                yield from decoded(packet)
    except av.FFmpegError:
        yield None
    yield from decoded(None)


def pixel_stretch(stream: "av.VideoStream") -> float:
    """How much wider than high its pixels are, as in DV, HDV and many surveillance cameras' files."""
    ratio = float(stream.sample_aspect_ratio or 1)
    return ratio if 1 / _MOST_STRETCH <= ratio <= _MOST_STRETCH else 1


def shown_pixels(frame: "av.VideoFrame", stretch: float) -> Pixels:
    pixels = frame.to_ndarray(format="rgb24", width=max(1, round(frame.width * stretch)), height=frame.height)
    return np.ascontiguousarray(np.rot90(pixels, round(frame.rotation / 90)), np.uint8)
