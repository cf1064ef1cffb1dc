"""Frames of a video file, as a player shows them."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from foveal.core.arrays import Pixels
from foveal.core.errors import InputError, first_line
from foveal.core.files import write_atomically
from foveal.core.images import MAX_PIXELS, ImageTooLargeError, encode_image
from foveal.core.messages import note
from foveal.data.cache import cache_folder

VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv")
# A playlist under a video's name would make the decoder open other files and addresses.
_CONTAINERS = "mov,avi,matroska,mpeg,mpegts,mpegvideo,asf"


def read_frames(path: Path) -> Iterator[Pixels]:
    """Every decoded frame once, turned upright. The header's frame count and rate are not trusted."""
    import av

    try:
        with path.open("rb") as file, av.open(file, "r", options={"format_whitelist": _CONTAINERS}) as container:
            if not container.streams.video:
                raise InputError("has no picture", "Name a video file.", path)
            stream = container.streams.video[0]
            if stream.width * stream.height > MAX_PIXELS:
                raise ImageTooLargeError(path)
            for frame in container.decode(stream):
                turned = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield np.ascontiguousarray(turned, np.uint8)
    except (av.FFmpegError, OSError) as error:
        cause = f"cannot be read as a video ({getattr(error, 'strerror', None) or first_line(error)})"
        raise InputError(cause, "Restore it, or export its frames as images.", path) from error


def unpack_frames(path: Path) -> list[Path]:
    """The frames as JPEG files in the cache, which are written on the first call."""
    status = path.stat()
    key = hashlib.sha256(os.fsencode(f"{path.resolve()}|{status.st_size}|{status.st_mtime_ns}")).hexdigest()[:16]
    folder = cache_folder("frames") / key
    receipt = folder / "frame-count"
    if receipt.exists() and receipt.read_text() == str(len(files := sorted(folder.glob("*.jpg")))):
        return files
    note(f"Unpacking the frames of {path} into {folder}")
    files = []
    for number, pixels in enumerate(read_frames(path), 1):
        files.append(folder / f"{number:08d}.jpg")
        write_atomically(files[-1], encode_image(pixels))
    write_atomically(receipt, str(len(files)))
    return files
