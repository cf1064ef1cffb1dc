"""Which files are the same, and which images look alike."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from foveal.core.cores import usable_cores
from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.geometry.arrays import Floats, Ints, Pixels
from foveal.media.images import image_pixels, open_image

THUMBNAIL_SIDE = 32
NEAR_COPY = 0.9
"""The least correlation of two thumbnails' edges for one image to be a copy of the other."""
_PROBE_BYTES = 1024
_MOST_THREADS = 4

File = Path | str | bytes


def identical_files(files: Sequence[File], *, whole: bool = True) -> list[list[int]]:
    """Groups of indices whose files have the same bytes: all of them, or else their number and those in the middle."""

    def alike(indices: Iterable[int], key: Callable[[File], Hashable]) -> list[list[int]]:
        groups = defaultdict(list)
        for index in indices:
            with suppress(OSError):
                groups[key(files[index])].append(index)
        return [group for group in groups.values() if len(group) > 1]

    groups = alike(range(len(files)), os.path.getsize)
    for key in (_middle, _digest) if whole else (_middle,):
        groups = [part for group in groups for part in alike(group, key)]
    return groups


def _middle(path: File) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (a Path costs as much as the read)
        file.seek(file.seek(0, os.SEEK_END) // 2)
        return file.read(_PROBE_BYTES)


def _digest(path: File) -> bytes:
    return hashlib.sha1(Path(os.fsdecode(path)).read_bytes()).digest()


def thumbnail(pixels: Pixels) -> NDArray[np.uint8]:
    """(32, 32) grey: what survives resizing, recompression and a change of brightness."""
    return np.asarray(Image.fromarray(pixels).convert("L").resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX))


class Thumbnails:
    """Of these files, each decoded once, and a JPEG at as little as an eighth of its size. A broken one's is black."""

    def __init__(self, files: Sequence[File], decoding: Decoding) -> None:
        self._files, self._decoding = files, decoding
        self._decoded: dict[int, NDArray[np.uint8]] = {}

    def __getitem__(self, images: Ints) -> NDArray[np.uint8]:
        """(I, 32, 32)."""
        new = list({*images.tolist()} - self._decoded.keys())
        with ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS)) as pool:
            self._decoded.update(zip(new, pool.map(self._read, new), strict=True))
        return np.array([self._decoded[image] for image in images.tolist()], np.uint8)

    def _read(self, index: int) -> NDArray[np.uint8]:
        with suppress(InputError), open_image(os.fsdecode(self._files[index])) as image:
            image.draft("L", (2 * THUMBNAIL_SIDE,) * 2)
            return thumbnail(image_pixels(image, self._decoding))
        return np.zeros((THUMBNAIL_SIDE,) * 2, np.uint8)


def edges_of(thumbnails: NDArray[np.uint8]) -> Floats:
    """(I, D) unit vectors of local contrast, so that a shared backdrop or lighting does not make images alike."""
    values = thumbnails.astype(np.float32)
    edges = np.concatenate([np.diff(values, axis=axis).reshape(len(values), -1) for axis in (1, 2)], axis=1)
    units: Floats = edges / np.linalg.norm(edges, axis=1, keepdims=True).clip(min=1e-6)
    return units
