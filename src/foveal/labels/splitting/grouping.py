"""The clips and the groups of copies among a split's images, found with a bounded amount of decoding."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from foveal.geometry.arrays import Ints
from foveal.labels.dataset import Split
from foveal.labels.groups import grouped
from foveal.labels.splitting.file_names import Name, Series, as_frames, names_video, numbered_series
from foveal.labels.splitting.similarity import NEAR_COPY, Thumbnails, edges_of, identical_files

SHORT_CLIP = 16
"""The most frames of a clip that is too short to be parted."""
_FEWEST_PAIRS, _MOST_PAIRS = 3, 24
_MORE_ALIKE = 0.25
# Decoding is bounded in bytes, not seconds, so that every machine gets the same result.
_BYTES_DECODED = 300_000_000
_BYTES_TO_OPEN = 100_000
_UNCOMPRESSED = (b".bmp", b".tif", b".tiff")
_STRETCH = re.compile("(1+0)?111+(01+)*")
"""Of neighbours, with 1 for those that are alike: three or more in a row, and those beyond one cut."""


def find_clips(split: Split, names: Sequence[Name], thumbnails: Thumbnails) -> list[Series]:
    """Sequences that the labels state, and numbered series that are video by their names or their pixels.

    Past the bound on decoding, a pattern of names is taken for what most of the larger ones were.
    """
    clips = []
    if split.sequence_indices is not None and split.frames is not None:
        for images in _members(split.sequence_indices):
            images = images[np.argsort(split.frames[images], kind="stable")]
            name = split.sequences[split.sequence_indices[images[0]]].name.casefold()
            clips.append(Series(name, images, split.frames[images].astype(np.float64)))
        return clips
    names = as_frames(names)
    patterns = sorted(numbered_series(names), key=lambda pattern: -sum(len(series.images) for series in pattern))
    were_video: list[bool] = []
    others: list[Series] = []
    budget = _BYTES_DECODED // 4
    for pattern in patterns:
        if names_video(names[pattern[0].images[0]].photo):
            is_video = True
        elif len(pairs := _neighbours(pattern)) < _FEWEST_PAIRS:
            is_video = False
        elif budget > 0:
            cost = 2 * int(_costs(split, pairs[0]).mean())
            count = min(len(pairs), _MOST_PAIRS, max(_FEWEST_PAIRS, _BYTES_DECODED // 4 // cost))
            were_video.append(is_video := _is_video(thumbnails, pairs, count))
            budget -= count * cost
        else:
            is_video = 2 * sum(were_video) > len(were_video)
        (clips if is_video else others).extend(pattern)
    return [*clips, *_clips_among_photos(split, others, thumbnails)]


def _neighbours(pattern: Sequence[Series]) -> Ints:
    """(P, 2) images that follow one another."""
    frames = (series.images[np.unique(series.numbers, return_index=True)[1]].tolist() for series in pattern)
    return np.array([pair for images in frames for pair in pairwise(images)], np.int64)


def _is_video(thumbnails: Thumbnails, pairs: Ints, count: int) -> bool:
    """Whether `count` of the neighbours are all but the same, or alike and more so than other images are."""
    places = np.linspace(0, len(pairs) - 1, count).round().astype(np.int64)
    similarity = np.inner(*(edges_of(thumbnails[images]) for images in pairs[places].T))
    neighbours, apart = similarity.diagonal(), np.abs(places[:, None] - places - 0.5) > 1
    usual = np.median(neighbours)
    return bool(usual >= NEAR_COPY or (usual >= 0.2 and (similarity < neighbours[:, None])[apart].mean() >= 0.65))


def _clips_among_photos(split: Split, numbered: Sequence[Series], thumbnails: Thumbnails) -> Iterator[Series]:
    """The stretches in which neighbours look alike. Past the bound on decoding, every nth pair stands for n."""
    if len(pairs := _neighbours(numbered)) < _FEWEST_PAIRS:
        return
    cost = len(pairs) * _costs(split, pairs[:: len(pairs) // _MOST_PAIRS + 1, 0]).mean()
    step = 1 if cost <= _BYTES_DECODED else int(6 * cost / max(_BYTES_DECODED, 1))
    earlier, later = (edges_of(thumbnails[images]) for images in pairs[::step].T)
    usual = np.median(earlier @ later[:: len(later) // 100 + 1].T, axis=1)
    alike = (earlier * later).sum(axis=1) >= usual.clip(min=0) + _MORE_ALIKE
    is_frame = np.zeros(len(split), bool)
    for stretch in _STRETCH.finditer("".join(np.where(alike, "1", "0"))):
        is_frame[pairs[max(0, (stretch.start() - 1) * step + 1) : stretch.end() * step]] = True
    for name, images, numbers in numbered:
        # Augmented copies of a frame have its number.
        frames = np.isin(numbers, numbers[is_frame[images]])
        for start, stop in np.flatnonzero(np.diff(frames, prepend=False, append=False)).reshape(-1, 2):
            yield Series(f"{name}{numbers[start]:.0f}", images[start:stop], numbers[start:stop])


def first_identical(split: Split) -> Ints:
    """(I,) the first image with the same bytes."""
    files, firsts = split.files.tolist(), np.arange(len(split))
    # Uncompressed images can agree in the bytes that are compared. Their copies are found as near-copies.
    compressed = np.flatnonzero([not file.lower().endswith(_UNCOMPRESSED) for file in files])
    for group in identical_files([files[index] for index in compressed], whole=False):
        firsts[compressed[group]] = compressed[group[0]]
    return firsts


def find_copies(
    split: Split, names: Sequence[Name], photos: Ints, identical: Ints, thumbnails: Thumbnails
) -> tuple[list[Ints], list[Series]]:
    """These photos in groups of copies and near-copies. Large groups are clips, given in their likely order."""
    firsts: dict[Name | int, int] = {}
    links = [
        (firsts.setdefault(key, photo), photo) for photo in photos.tolist() for key in (names[photo], identical[photo])
    ]
    decoded = _affordable(split, photos[identical[photos] == photos])
    links += decoded[_near_pairs(thumbnails[decoded])].tolist()
    groups, clips = [], []
    for members in _members(connected_components(len(split), links)[photos]):
        images = photos[members]
        if len(images) <= SHORT_CLIP or len(np.intersect1d(identical[images], decoded)) <= SHORT_CLIP:
            groups.append(images)
        else:
            times = _main_direction(thumbnails[identical[images]])
            order = np.argsort(times, kind="stable")
            clips.append(Series(min(names[image].photo for image in images), images[order], times[order]))
    return groups, clips


def near_copies(split: Split, thumbnails: Thumbnails) -> Ints:
    """(P, 2) among all the images, or as many as can be decoded."""
    decoded = _affordable(split, np.arange(len(split)))
    return decoded[_near_pairs(thumbnails[decoded])]


def _affordable(split: Split, images: Ints) -> Ints:
    """All the images or, where that is too much to decode, those whose labels are nearly another's."""
    if len(images) * _BYTES_TO_OPEN <= _BYTES_DECODED and _costs(split, images).sum() <= _BYTES_DECODED:
        return images
    owners, counts = split.owners, np.diff(split.offsets)
    shares = split.boxes / split.sizes.max(axis=1).clip(min=1)[owners, None]
    means = [np.bincount(owners, side, len(split)) / counts.clip(min=1) for side in shares.T]
    labels = np.stack([counts, np.bincount(owners, split.classes, len(split)), *np.round(50 * np.array(means))], axis=1)
    groups = np.unique(labels[images], axis=0, return_inverse=True)[1].ravel()
    sizes = np.bincount(groups)[groups]
    order = np.lexsort([groups, sizes, -counts[images]])
    suspects = images[order[sizes[order] > 1]][: _BYTES_DECODED // _BYTES_TO_OPEN]
    return suspects[np.cumsum(_costs(split, suspects)) <= _BYTES_DECODED // 3]


def _costs(split: Split, images: Ints) -> Ints:
    costs = np.full(len(images), _BYTES_TO_OPEN)
    for index, file in enumerate(split.files[images].tolist()):
        with suppress(OSError):
            costs[index] += os.path.getsize(file)  # noqa: PTH202
    return costs


def _near_pairs(thumbnails: NDArray[np.uint8]) -> Ints:
    """(P, 2) near-copies, mirrored or not. Less similarity will do where the other images have none."""
    if not len(thumbnails):
        return np.zeros((0, 2), np.int64)
    edges = edges_of(thumbnails)
    similarity = np.maximum(edges @ edges.T, edges @ edges_of(thumbnails[:, :, ::-1]).T)
    enough = (np.median(similarity, axis=1) + 0.5).clip(0.65, NEAR_COPY)
    return np.argwhere(np.triu(similarity >= np.maximum(enough, enough[:, None]), 1))


def _main_direction(thumbnails: NDArray[np.uint8]) -> NDArray[np.float64]:
    """(I,) places along the first principal component, which for the frames of a video follows time."""
    values = thumbnails.reshape(len(thumbnails), -1).astype(np.float64)
    values -= values.mean(axis=0)
    direction = np.linalg.svd(values, full_matrices=False)[2][0]
    places: NDArray[np.float64] = values @ direction * np.sign(direction[np.abs(direction).argmax()])
    return places.round(3)


def connected_components(count: int, links: Iterable[Sequence[int]]) -> Ints:
    """(count,) a label that linked items share. The legacy hold-out depends on which label that is."""
    parents = list(range(count))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for one, other in links:
        if one != other:
            parents[root(other)] = root(one)
    return np.array([root(index) for index in range(count)], np.int64)


def _members(labels: Ints) -> list[Ints]:
    return [np.array(group) for group in grouped(range(len(labels)), labels.item).values()]
