"""The hold-out of Foveal 0.1, which the runs and models of that release still need. Its results must never change."""

from pathlib import Path

import numpy as np

from foveal.geometry.arrays import Bools, Ints
from foveal.labels.dataset import Split
from foveal.labels.splitting.file_names import photo_name
from foveal.labels.splitting.grouping import connected_components
from foveal.labels.splitting.similarity import identical_files

_SHARE = 0.2


def legacy_hold_out(split: Split) -> tuple[Split, Split]:
    sequences = split.sequence_indices
    if sequences is None:
        held = _choose_groups(split, _photo_groups(split))
    elif len(np.unique(videos := _video_groups(split, sequences))) * _SHARE >= 1:
        held = _choose_groups(split, videos)
    else:
        held = np.zeros(len(split), bool)
        for sequence in np.unique(sequences):
            frames = np.flatnonzero(sequences == sequence)
            held[frames[len(frames) - max(1, round(_SHARE * len(frames))) :]] = len(frames) > 1
    return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))


def _photo_groups(split: Split) -> Ints:
    """(I,) a number that copies of one photo share."""
    paths = [split.path(index) for index in range(len(split))]
    firsts: dict[tuple[Path, str], int] = {}
    links = [(firsts.setdefault((path.parent, photo_name(path.stem)), at), at) for at, path in enumerate(paths)]
    links += [(first, copy) for first, *copies in identical_files(paths) for copy in copies]
    return connected_components(len(paths), links)


def _video_groups(split: Split, sequences: Ints) -> Ints:
    """(I,) a number that copies of one sequence share, told by their middle frames. MOT17 has each three times."""
    _, firsts, groups, lengths = np.unique(sequences, return_index=True, return_inverse=True, return_counts=True)
    videos = np.arange(len(firsts))
    for copies in identical_files([split.path(index) for index in firsts + lengths // 2]):
        videos[copies] = copies[0]
    return videos[groups]


def _choose_groups(split: Split, groups: Ints) -> Bools:
    """(I,) whole groups, up to about the share. None is taken that holds training's last objects of a class."""
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    pairs = np.unique(np.stack([groups[split.owners], split.classes], axis=1)[~split.crowd], axis=0)
    classes_of = np.split(pairs[:, 1], np.searchsorted(pairs[:, 0], np.arange(1, len(sizes))))
    groups_left = np.bincount(pairs[:, 1], minlength=len(split.class_map))
    order = np.random.default_rng(0).permutation(len(sizes)).tolist()
    # Validation must have something to score, so one group with objects goes first.
    spare = (group for group in order if len(classes_of[group]) and (groups_left[classes_of[group]] > 1).all())
    first = next(spare, None)
    chosen, wanted = np.zeros(len(sizes), bool), _SHARE * len(split)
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
