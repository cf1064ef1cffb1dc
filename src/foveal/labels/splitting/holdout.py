"""A validation split for a set that has none. As the set grows, its training images stay out of that split."""

import hashlib
import math
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from foveal.core.errors import InputError
from foveal.geometry.arrays import Bools, Ints
from foveal.labels.dataset import Split
from foveal.labels.splitting.file_names import Name, Series, names_of
from foveal.labels.splitting.grouping import SHORT_CLIP, find_clips, find_copies, first_identical, near_copies
from foveal.labels.splitting.similarity import Thumbnails

_TRAIN, _GAP, _VAL = range(3)
_ONE_IN = 5
_SHARE = 1 / _ONE_IN
_GAP_SHARE, _LEAST_GAP, _MOST_GAP = 0.1, 2, 60
_LEAST_KEPT = 0.7
_DIGITS = re.compile(r"\d{1,18}")


class _Group(NamedTuple):
    """A clip, or the copies of a photo."""

    name: str
    images: Ints
    priority: float
    clip: Series | None = None


def hold_out(split: Split) -> tuple[Split, Split]:
    """Train and validation parts, such that neither shows what the other does. Images between them are in neither."""
    names, identical = names_of(split), first_identical(split)
    thumbnails = Thumbnails(split.files.tolist(), split.decoding)
    clips = find_clips(split, names, thumbnails)
    is_photo = np.ones(len(split), bool)
    for clip in clips:
        is_photo[clip.images] = False
    copies, unnamed_clips = find_copies(split, names, np.flatnonzero(is_photo), identical, thumbnails)
    roles = np.full(len(split), _TRAIN)
    groups = [*_place_clips([*clips, *unnamed_clips], names, roles), *_place_photos(copies, names, roles)]
    groups.sort(key=lambda group: (len(group.name), group.name))
    group_of = np.empty(len(split), np.int64)
    for index, group in enumerate(groups):
        group_of[group.images] = index
    _train_every_class(split, groups, group_of, roles)
    if not _classes_in(split, roles == _VAL).any():
        roles = _with_least_validation(split, groups, roles)
    _drop_copies_of_training(identical, group_of, roles)
    if clips:
        _widen_gaps(split, near_copies(split, thumbnails), roles)
    return split.take(np.flatnonzero(roles == _TRAIN)), split.take(np.flatnonzero(roles == _VAL))


def _priority(name: str) -> float:
    """From 0 to 1, by the name alone: the lowest are held out. Names numbered 5n to 5n + 4 get one fifth each."""
    number = max(reversed(list(_DIGITS.finditer(name))), key=lambda digits: len(digits[0]), default=None)
    if number is None:
        return _hash(name)
    fives, place = divmod(int(number[0]), _ONE_IN)
    return (_hash(f"{name[: number.start()]}/{fives}/{name[number.end() :]}") + place * _SHARE) % 1


def _hash(text: str) -> float:
    return int.from_bytes(hashlib.sha1(os.fsencode(text)).digest()[:6], "big") / 2**48


def _place_photos(copies: Sequence[Ints], names: Sequence[Name], roles: Ints) -> Iterator[_Group]:
    for images in copies:
        photos = [names[image].photo for image in images.tolist()]
        first = min(photos, key=lambda name: (len(name), name))
        if (priority := _priority(first)) < _SHARE:
            # Either of two may have been trained on before the other was added.
            own = [_VAL if _priority(name) < _SHARE else _GAP for name in photos]
            roles[images] = _VAL if len(set(photos)) > 2 else own
        yield _Group(first, images, priority)


def _place_clips(clips: Sequence[Series], names: Sequence[Name], roles: Ints) -> Iterator[_Group]:
    uses = Counter(clip.name for clip in clips)
    for clip in clips:
        name = clip.name if uses[clip.name] == 1 else names[clip.images[0]].folder.rpartition("/")[2] + clip.name
        group = _Group(name, clip.images, _priority(name.rstrip("-_ ")), clip)
        if len(np.unique(clip.numbers)) > SHORT_CLIP:
            roles[clip.images] = _by_time(clip.numbers, earliest=SHORT_CLIP)
        elif group.priority < _SHARE:
            roles[clip.images] = _VAL
        yield group


def _by_time(numbers: Sequence[float] | np.ndarray, earliest: int = 0) -> Ints:
    """The role of each frame: the last fifth, after a gap. New frames at the end can only move that line on."""
    times, places = np.unique(numbers, return_inverse=True)
    count = len(times)
    # By time and not by count, as far as the share allows, so that frames added in between do not move it either.
    start = int(np.searchsorted(times, times[-1] - _SHARE * (times[-1] - times[0])))
    start = max(earliest, min(max(start, int(0.75 * count)), int(0.85 * count)))
    gap = min(max(_LEAST_GAP, math.ceil(_GAP_SHARE * count)), _MOST_GAP, start // 2)
    return np.digitize(places, [start - gap, start])


def _classes_in(split: Split, images: Bools) -> Bools:
    return np.bincount(split.classes[images[split.owners] & ~split.crowd], minlength=len(split.class_map)) > 0


def _train_every_class(split: Split, groups: Sequence[_Group], group_of: Ints, roles: Ints) -> None:
    """Give training the first group with each class that it lacks."""
    holders = group_of[split.owners]
    for index in np.flatnonzero(~_classes_in(split, roles == _TRAIN)):
        objects = (split.classes == index) & ~split.crowd
        if objects.any() and not _classes_in(split, roles == _TRAIN)[index]:
            roles[groups[holders[objects].min()].images] = _TRAIN


def _with_least_validation(split: Split, groups: Sequence[_Group], roles: Ints) -> Ints:
    """Also hold out the photo that comes first, or an end of a clip: if possible, one that training can spare."""
    wanted, second_best = _classes_in(split, roles == _TRAIN), None
    for group in sorted(groups, key=lambda group: group.priority):
        for parted in [_VAL] if group.clip is None else [_by_time(group.clip.numbers), _by_time(-group.clip.numbers)]:
            trial = roles.copy()
            trial[group.images] = parted
            if _classes_in(split, trial == _VAL).any() and (kept := _classes_in(split, trial == _TRAIN)).any():
                if (kept == wanted).all():
                    return trial
                second_best = trial if second_best is None else second_best
    if second_best is None:
        raise InputError(
            "there are too few different labelled images to hold some out for validation",
            "Add images, name a validation set with --val, or train without one with --val none.",
        )
    return second_best


def _drop_copies_of_training(identical: Ints, group_of: Ints, roles: Ints) -> None:
    """Clips may overlap, and a photo may be one's frame. A clip that stands still repeats itself, which is no copy."""
    trained = np.full(len(roles), -1)
    trained[identical[roles == _TRAIN]] = group_of[roles == _TRAIN]
    seen = (roles == _VAL) & (trained[identical] >= 0) & (trained[identical] != group_of)
    if seen.sum() < (roles == _VAL).sum():
        roles[seen] = _GAP


def _widen_gaps(split: Split, pairs: Ints, roles: Ints) -> None:
    """Leave out training's near-copies of validation frames, unless they are many, as from a fixed camera."""
    kept = trained = roles == _TRAIN
    for one, other in (pairs.T, pairs.T[::-1]):
        kept = kept & ~np.isin(np.arange(len(split)), one[roles[other] == _VAL])
    if kept.sum() >= _LEAST_KEPT * trained.sum() and (_classes_in(split, kept) == _classes_in(split, trained)).all():
        roles[trained & ~kept] = _GAP
