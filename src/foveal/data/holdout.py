"""A validation split for a set that has none."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from foveal.core.arrays import Bools, Ints
from foveal.core.errors import InputError
from foveal.data.dataset import Split

# What Roboflow, file managers and augmentation scripts append to the name of a copy.
_COPY_MARKS = re.compile(
    r"(_(jpe?g|png|bmp|webp|tiff?)(\.rf\.[0-9a-z]+)?|\.rf\.[0-9a-z]+|[ _-]+copy( ?\(?\d+\)?)?"
    r"|[_-](aug(mented)?|[hv]?flip(ped)?|rot(ated)?)[_-]?\d*)$"
)


def hold_out(split: Split, seed: int, share: float = 0.2) -> tuple[Split, Split]:
    """Train and validation parts, such that neither shows what the other does.

    Copies of one photo stay together. Video is parted by sequence or, with few sequences, by time.
    """
    sequences = split.sequence_indices
    if sequences is None:
        held = _choose_groups(split, _photo_groups(split), seed, share)
    elif len(np.unique(videos := _video_groups(split, sequences))) * share >= 1:
        held = _choose_groups(split, videos, seed, share)
    else:
        held = np.zeros(len(split), bool)
        for sequence in np.unique(sequences):
            frames = np.flatnonzero(sequences == sequence)
            held[frames[len(frames) - max(1, round(share * len(frames))) :]] = len(frames) > 1
    if held.all() or not held.any():
        raise InputError(
            "there are too few different labelled images to hold some out for validation",
            "Add images, name a validation set with --val, or train without one with --val none.",
        )
    return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))


def photo_name(path: Path) -> str:
    """The name that a file shares with its exported and augmented copies."""
    name, marks = path.stem.casefold(), 1
    while marks:
        name, marks = _COPY_MARKS.subn("", name)
    return name


def identical_files(paths: Sequence[Path]) -> list[list[int]]:
    """Groups of indices whose files have the same bytes. Only files of equal length are read."""

    def alike(indices: Iterable[int], by_content: bool) -> list[list[int]]:
        groups: dict[bytes | int, list[int]] = defaultdict(list)
        for index in indices:
            with suppress(OSError):
                path = paths[index]
                groups[hashlib.sha1(path.read_bytes()).digest() if by_content else path.stat().st_size].append(index)
        return [group for group in groups.values() if len(group) > 1]

    return [group for same_length in alike(range(len(paths)), False) for group in alike(same_length, True)]


def _photo_groups(split: Split) -> Ints:
    """(I,) a number that copies of one photo share."""
    paths = [split.path(index) for index in range(len(split))]
    firsts: dict[tuple[Path, str], int] = {}
    parents = [firsts.setdefault((path.parent, photo_name(path)), index) for index, path in enumerate(paths)]

    def root(index: int) -> int:
        while parents[index] != index:
            index = parents[index]
        return index

    for first, *copies in identical_files(paths):
        for copy in copies:
            parents[root(copy)] = root(first)
    return np.array([root(index) for index in range(len(paths))], np.int64)


def _video_groups(split: Split, sequences: Ints) -> Ints:
    """(I,) a number that copies of one sequence share, told by their middle frames. MOT17 has each three times."""
    _, firsts, groups, lengths = np.unique(sequences, return_index=True, return_inverse=True, return_counts=True)
    videos = np.arange(len(firsts))
    for copies in identical_files([split.path(index) for index in firsts + lengths // 2]):
        videos[copies] = copies[0]
    return videos[groups]


def _choose_groups(split: Split, groups: Ints, seed: int, share: float) -> Bools:
    """(I,) whole groups, up to about the share. None is taken that holds training's last objects of a class."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    pairs = np.unique(np.stack([groups[split.owners], split.classes], axis=1)[~split.crowd], axis=0)
    classes_of = np.split(pairs[:, 1], np.searchsorted(pairs[:, 0], np.arange(1, len(sizes))))
    groups_left = np.bincount(pairs[:, 1], minlength=len(split.class_map))
    order = np.random.default_rng(seed).permutation(len(sizes)).tolist()
    # Validation must have something to score, so one group with objects goes first.
    spare = (group for group in order if len(classes_of[group]) and (groups_left[classes_of[group]] > 1).all())
    first = next(spare, None)
    chosen, wanted = np.zeros(len(sizes), bool), share * len(split)
    if first is None:
        # Each class is in one group only, so one of them has to be given up.
        chosen[[group for group in order if len(classes_of[group])][1:2]] = True
        return chosen[groups]
    for group in [first, *order]:
        fits = group == first or sizes[group] < 2 * wanted
        if fits and not chosen[group] and (groups_left[classes_of[group]] > 1).all():
            chosen[group] = True
            groups_left[classes_of[group]] -= 1
            wanted -= sizes[group]
    return chosen[groups]
