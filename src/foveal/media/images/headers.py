"""What is known of an image without decoding it, and the limit on its size."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from foveal.core.errors import InputError

MAX_PIXELS = 500_000_000


class ImageHeader(NamedTuple):
    """The size is as stored, before any EXIF rotation."""

    height: int
    width: int
    orientation: int = 1
    """EXIF's 1 (upright) to 8."""
    deep: bool = False
    """More than 8 bits a channel."""
    cut_short: bool = False
    """A JPEG that lacks its last bytes."""
    left_out: str = ""
    """Which of its bands or pages are read, in words, if not all are."""
    pages: int = 1
    """How many pictures a TIFF holds, of which the first is read."""

    def size(self, apply_exif: bool) -> tuple[int, int]:
        """Height and width, as decoded."""
        return (self.width, self.height) if apply_exif and self.orientation >= 5 else (self.height, self.width)


class ImageTooLargeError(InputError):
    def __init__(self, file: str | Path | None, place: str | None = None) -> None:
        cause = f"the image is over the limit of {MAX_PIXELS // 10**6} megapixels"
        super().__init__(cause, "Cut it into tiles or scale it down.", file, place)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.file, self.place)


def container_boxes(file: BinaryIO) -> Iterator[tuple[bytes, bool]]:
    """The type of each outermost box of an MP4, MOV, HEIC or AVIF file, and whether it is known to be whole."""
    start, length = 0, file.seek(0, os.SEEK_END)
    while start < length:
        file.seek(start)
        header = file.read(16)
        size = int.from_bytes(header[8:] if header[:4] == b"\0\0\0\1" else header[:4])
        start += size or length
        yield header[4:8], start <= length
