"""The scores of a tracker, equal to TrackEval's.

HOTA is from Luiten et al. (IJCV 2021), MOTA from Bernardin and Stiefelhagen (2008), and IDF1 from
Ristani et al. (2016).
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_matrix, hstack, identity
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from foveal.geometry.arrays import Floats, Ints
from foveal.tracking.tracks import EPSILON, MATCH_IOU, Tracks, best_pairs, frame_overlaps

_ALPHAS = np.arange(0.05, 0.99, 0.05) - EPSILON
"""The IoUs from which HOTA counts a pair as a hit."""
_CONTINUITY = 1000
"""MOTA keeps the last frame's pairs wherever it can."""


class _Counts(NamedTuple):
    """All that the scores are made from. They add up over sequences and classes."""

    objects: int = 0
    found: int = 0
    hits: int = 0
    switches: int = 0
    identity_hits: int = 0
    hota_hits: Floats = np.zeros(len(_ALPHAS))
    association: Floats = np.zeros(len(_ALPHAS))
    """The sum, over HOTA's hits, of how well their two tracks agree."""


def score_tracks(sequences: Mapping[str, tuple[Tracks, Tracks]], class_names: Sequence[str]) -> dict[str, Any]:
    """From each sequence's true and found tracks. Classes are matched apart, and then pooled."""
    counts = {
        (name, index): _count(truth.only(truth.classes == index), found.only(found.classes == index))
        for name, (truth, found) in sequences.items()
        for index in np.union1d(truth.classes, found.classes).tolist()
    }
    return _scores(counts.values()) | {
        "per_sequence": {name: _scores(counts[key] for key in counts if key[0] == name) for name in sequences},
        "per_class": {
            name: _scores(counts[key] for key in counts if key[1] == index) for index, name in enumerate(class_names)
        },
    }


def _scores(parts: Iterable[_Counts]) -> dict[str, Any]:
    total = _Counts._make(map(sum, zip(_Counts(), *parts, strict=True)))
    misses, false_alarms = total.objects - total.hits, total.found - total.hits
    detection = total.hota_hits / np.maximum(1, total.objects + total.found - total.hota_hits)
    association = total.association / np.maximum(1, total.hota_hits)
    rates = {
        "HOTA": np.sqrt(detection * association).mean(),
        "DetA": detection.mean(),
        "AssA": association.mean(),
        "MOTA": 1 - (misses + false_alarms + total.switches) / max(1, total.objects),
        "IDF1": 2 * total.identity_hits / max(1, total.objects + total.found),
    }
    counts = {"IDSW": total.switches, "FP": false_alarms, "FN": misses, "objects": total.objects}
    return {name: float(rate) if total.objects else None for name, rate in rates.items()} | counts


def _count(truth: Tracks, found: Tracks) -> _Counts:
    overlaps = _Overlaps(truth, found)
    if not len(overlaps.ious):
        return _Counts(len(truth.ids), len(found.ids))
    return _Counts(len(truth.ids), len(found.ids), *_clear(overlaps), _identity_hits(overlaps), *_hota(overlaps))


class _Overlaps:
    """The K pairs of boxes that touch, frame by frame, and the L links between a true and a found track that they make.

    Nothing here grows with the product of the numbers of tracks, which a long video makes huge.
    """

    def __init__(self, truth: Tracks, found: Tracks) -> None:
        (_, true_tracks, true_lengths), (_, found_tracks, found_lengths) = (
            np.unique(tracks.ids, return_inverse=True, return_counts=True) for tracks in (truth, found)
        )
        self._frames: list[tuple[tuple[int, ...], Ints, Ints]] = []
        ious: list[Floats] = [np.zeros(0)]
        keys, shares = [np.zeros(0, np.int64)], [np.zeros(0)]
        for ours, theirs, table in frame_overlaps(truth, found):
            rows, columns = table.nonzero()
            self._frames.append((table.shape, rows, columns))
            keys.append(true_tracks[ours[rows]] * len(found_lengths) + found_tracks[theirs[columns]])
            ious.append(table[rows, columns])
            shares.append(ious[-1] / (table.sum(axis=1)[rows] + table.sum(axis=0)[columns] - ious[-1]))
        self.ious = np.concatenate(ious)
        self.shares = np.concatenate(shares)
        """(K,) each IoU as a share of all that its two boxes have."""
        links, self.links = np.unique(np.concatenate(keys), return_inverse=True)
        self.true_tracks, self.found_tracks = np.divmod(links, max(1, len(found_lengths)))
        self.lengths = true_lengths[self.true_tracks] + found_lengths[self.found_tracks]
        """(L,) the boxes of a link's two tracks."""

    def frames(self) -> Iterator[tuple[slice, Ints]]:
        """Each frame's pairs, and a (T, F) table of their indices in it, with -1 where boxes do not touch."""
        start = 0
        for shape, rows, columns in self._frames:
            table = np.full(shape, -1)
            table[rows, columns] = np.arange(len(rows))
            yield slice(start, start := start + len(rows)), table

    def per_link(self, pairs: Ints) -> Ints:
        return np.bincount(self.links[pairs], minlength=len(self.lengths))


def _chosen(pairs: slice, table: Ints, gains: Floats) -> Ints:
    """The pairs of one frame that together gain most."""
    chosen: Ints = pairs.start + table[best_pairs(np.append(gains, 0)[table])]
    return chosen


def _clear(overlaps: _Overlaps) -> tuple[int, int]:
    """MOTA's hits and identity switches."""
    hits = switches = 0
    last_links = np.full(overlaps.true_tracks.max() + 1, -1)
    last_hit = np.full(len(overlaps.lengths), -2)
    for index, (pairs, table) in enumerate(overlaps.frames()):
        ious, continues = overlaps.ious[pairs], last_hit[overlaps.links[pairs]] == index - 1
        links = overlaps.links[_chosen(pairs, table, (ious + _CONTINUITY * continues) * (ious >= MATCH_IOU))]
        before = last_links[overlaps.true_tracks[links]]
        hits, switches = hits + len(links), switches + int(((before >= 0) & (before != links)).sum())
        last_links[overlaps.true_tracks[links]], last_hit[links] = links, index
    return hits, switches


def _identity_hits(overlaps: _Overlaps) -> int:
    """The most boxes that can match if each true track is given one found track for good."""
    shared = overlaps.per_link(np.flatnonzero(overlaps.ious >= 0.5))
    gains = csr_matrix((shared + 1.0, (overlaps.true_tracks, overlaps.found_tracks)))
    # The solver must pair every row, so each gets a column of its own that gains nothing. It takes no weights of 0.
    gains = hstack([gains, identity(gains.shape[0])], "csr")
    rows, columns = min_weight_full_bipartite_matching(gains, maximize=True)
    return int(gains[rows, columns].sum()) - len(rows)


def _hota(overlaps: _Overlaps) -> tuple[Floats, Floats]:
    """At each alpha, the hits and the sum of their association scores."""
    shared = np.bincount(overlaps.links, overlaps.shares)
    gains = (shared / (overlaps.lengths - shared))[overlaps.links] * overlaps.ious
    chosen = np.concatenate([_chosen(pairs, table, gains[pairs]) for pairs, table in overlaps.frames()])
    hits = np.array([overlaps.per_link(chosen[overlaps.ious[chosen] >= alpha]) for alpha in _ALPHAS], float)
    return hits.sum(axis=1), (hits * hits / (overlaps.lengths - hits)).sum(axis=1)
