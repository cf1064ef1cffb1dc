"""Copies and near-copies among a set's images."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from foveal.labels.findings import Code, Finding
from foveal.labels.splitting.similarity import NEAR_COPY, THUMBNAIL_SIDE, edges_of, identical_files

_MAX_DIFFERING_BITS = 12
_PAIRS_AT_ONCE = 2**21


def find_duplicates(paths: Sequence[Path], splits: Sequence[str], thumbnails: NDArray[np.uint8]) -> Iterator[Finding]:
    """Each of I images comes with its split's name and its thumbnail."""
    leaked: set[tuple[int, str]] = set()
    for group in identical_files(paths):
        firsts: dict[str, int] = {}
        for index in group:
            first = firsts.setdefault(splits[index], index)
            if first != index:
                yield Code.IMAGE_DUPLICATE.at(paths[index], f"is the same as {paths[first]}")
            elif index != group[0] and paths[index] != paths[group[0]]:
                message = f"in {splits[index]} is the same as {paths[group[0]]} in {splits[group[0]]}"
                yield Code.SPLIT_LEAK.at(paths[index], message)
        leaked.update((index, split) for index in group for split in firsts)
    members = {name: np.flatnonzero(np.array(splits) == name) for name in dict.fromkeys(splits)}
    for earlier, later in combinations(members, 2):
        for index, other in near_copies_among(thumbnails[members[later]], thumbnails[members[earlier]]):
            copy, original = int(members[later][index]), members[earlier][other]
            if (copy, earlier) not in leaked:
                yield Code.NEAR_DUPLICATE.at(paths[copy], f"in {later} looks like {paths[original]} in {earlier}")


def near_copies_among(queries: NDArray[np.uint8], known: NDArray[np.uint8]) -> Iterator[tuple[int, int]]:
    """Each query that has a near-copy, mirrored or not, with that copy. Hashes propose one and pixels confirm it."""
    known_hashes, found = _hashes(known), {}
    step = max(1, _PAIRS_AT_ONCE // len(known))
    for views in (queries, queries[:, :, ::-1], queries[:, ::-1]):
        hashes = _hashes(views)
        for start in range(0, len(views), step):
            distances = np.bitwise_count(hashes[start : start + step, None] ^ known_hashes)
            for row in np.flatnonzero(distances.min(axis=1) <= _MAX_DIFFERING_BITS).tolist():
                nearest = np.argsort(distances[row], kind="stable")[:8]
                similarity = edges_of(known[nearest]) @ edges_of(views[start + row][None])[0]
                if similarity.max() >= NEAR_COPY:
                    found[start + row] = int(nearest[similarity.argmax()])
    yield from sorted(found.items())


def _hashes(thumbnails: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """(I,) a bit for each of 8 x 8 cells: whether it is brighter than the median."""
    cells = thumbnails.reshape(-1, 8, THUMBNAIL_SIDE // 8, 8, THUMBNAIL_SIDE // 8).sum(axis=(2, 4)).reshape(-1, 64)
    return np.packbits(cells > np.median(cells, axis=1, keepdims=True), axis=1).view(np.uint64)[:, 0]
