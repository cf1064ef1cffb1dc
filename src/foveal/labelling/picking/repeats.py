"""Which images would add nothing to others: copies, near copies, and the neighbouring frames of a video."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foveal.core.classes import ANY_OBJECT
from foveal.core.decoding import Decoding
from foveal.core.instances import Instances
from foveal.geometry.arrays import Bools, Ints
from foveal.labels.checks.duplicates import near_copies_among
from foveal.labels.dataset import Split
from foveal.labels.splitting.file_names import names_of
from foveal.labels.splitting.grouping import find_clips
from foveal.labels.splitting.similarity import Thumbnails, identical_files

_UNCHANGED_LEVELS = 4
"""The most by which a cell of the thumbnail differs between two frames in which nothing has moved."""


class Repeats:
    """Images are known by their index: first those of the pool, and then the labelled ones."""

    def __init__(self, pool: Sequence[Path], labelled: Sequence[Path], decoding: Decoding) -> None:
        files = [*pool, *labelled]
        self._thumbnails = Thumbnails(files, decoding)
        self._originals = np.arange(len(files))
        for group in identical_files(files):
            self._originals[group] = group[0]
        split = Split.from_instances(ANY_OBJECT, pool, np.zeros((len(pool), 2), int), [Instances.empty()] * len(pool))
        self._clips, self._places = np.full(len(files), -1), np.zeros(len(files), np.int64)
        for number, clip in enumerate(find_clips(split, names_of(split), self._thumbnails)):
            self._clips[clip.images] = number
            self._places[clip.images] = np.unique(clip.numbers, return_inverse=True)[1]

    def copies(self, images: Ints, others: Ints) -> Bools:
        """Which of the images show the same as one of the others, even if resized, saved again or mirrored."""
        found = np.isin(self._originals[images], self._originals[others])
        if len(images) and len(others):
            own, known = self._thumbnails[images], self._thumbnails[others]
            for row, other in near_copies_among(own, known):
                # All the frames of a fixed camera look alike, and only those with no change at all are copies.
                is_unchanged = np.abs(own[row].astype(int) - known[other]).max() <= _UNCHANGED_LEVELS
                found[row] |= is_unchanged or self._clips[images[row]] < 0
        return found

    def is_beside(self, image: int, others: Ints, gap: int) -> bool:
        """Whether it is a frame that is fewer than `gap` files from one of the others in its clip."""
        is_near = np.abs(self._places[others] - self._places[image]) < gap
        return bool(self._clips[image] >= 0 and (is_near & (self._clips[others] == self._clips[image])).any())
