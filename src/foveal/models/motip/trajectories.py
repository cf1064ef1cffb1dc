"""From a clip's detections to the decoder's inputs and targets, with MOTIP's occlusion and switches."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch.nn.functional as F
from numpy.random import Generator
from torch import Tensor

from foveal.geometry.arrays import Floats, Ints
from foveal.models.detector import Loss
from foveal.models.devices import to_device
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.motip.memory import ObjectTokens

FALSE = -1
"""The identity of a detection that is no object."""
ABSENT = -1
NEWBORN = -1


class Observations(NamedTuple):
    """The R detections of one clip."""

    times: Ints
    """(R,) from 0."""
    identities: Ints
    boxes: Floats
    classes: Ints


class Layout(NamedTuple):
    """One way to decode a clip. Tokens and queries are rows of `Observations`, or `ABSENT`."""

    tokens: Ints
    """(T, N), a column for each trajectory."""
    queries: Ints
    """(T, Q): the same N identities, and then false detections."""
    targets: Ints
    """(T, Q) the trajectory that each query belongs to, or `NEWBORN`."""
    ids: Ints
    """(K,) the whole ID vocabulary, in a new order."""


def lay_out(
    seen: Observations,
    length: int,
    vocabulary: int,
    most: int,
    occlusion: float,
    switch: float,
    random: Generator,
    most_false: int = 3,
) -> Layout:
    """With at most `most` identities, no more than there are ID tokens, and `most_false` false detections a frame."""
    queries = _by_identity(seen, length, min(most, vocabulary), random)
    count, times = queries.shape[1], np.arange(length)[:, None]
    starts = random.integers(length, size=count)
    hidden_for = np.ceil(random.random(count) * (length - 1 - starts)) * (random.random(count) < occlusion)
    queries[(times >= starts) & (times < starts + hidden_for)] = ABSENT
    tokens, switched = queries.copy(), random.random(queries.shape) < switch
    for time in np.flatnonzero(switched.sum(axis=1) > 1):
        tokens[time, switched[time]] = random.permutation(tokens[time, switched[time]])
    known = (tokens != ABSENT).cumsum(axis=0) - (tokens != ABSENT) > 0
    false = _false_ones(seen, length, random)[:, :most_false]
    targets = np.hstack([np.where(known, np.arange(count), NEWBORN), np.full_like(false, NEWBORN)])
    return Layout(tokens, np.hstack([queries, false]), targets, random.permutation(vocabulary))


def _by_identity(seen: Observations, length: int, most: int, random: Generator) -> Ints:
    """(T, N). Of too many identities, those around one of them are kept, so that a crowd stays a crowd."""
    rows = np.flatnonzero(seen.identities != FALSE)
    _, firsts, columns = np.unique(seen.identities[rows], return_index=True, return_inverse=True)
    grid = np.full((length, len(firsts)), ABSENT)
    grid[seen.times[rows], columns] = rows
    if len(firsts) <= most:
        return grid
    places = seen.boxes[rows[firsts]]
    return grid[:, np.abs(places - places[random.integers(len(places))]).sum(axis=1).argsort()[:most]]


def _false_ones(seen: Observations, length: int, random: Generator) -> Ints:
    rows = random.permutation(np.flatnonzero(seen.identities == FALSE))
    rows = rows[seen.times[rows].argsort(kind="stable")]
    times = seen.times[rows]
    columns = np.arange(len(rows)) - np.searchsorted(times, times)
    grid = np.full((length, columns.max(initial=-1) + 1), ABSENT)
    grid[times, columns] = rows
    return grid


def identity_loss(
    decoder: IdentityDecoder,
    clips: Sequence[tuple[Observations, Sequence[Layout]]],
    embeddings: Tensor,
    checkpointed: bool = False,
) -> Loss:
    """Cross entropy over the queries of all frames but the first. `embeddings` has each clip's rows in turn.

    For a decoder that reads them, each row ends with a score and a colour histogram.
    """
    moved = partial(to_device, device=embeddings.device)
    firsts = np.cumsum([0, *(len(seen.times) for seen, _ in clips)]).tolist()
    layouts = [(layout, first) for (_, own), first in zip(clips, firsts, strict=False) for layout in own]

    def stacked(grids: list[Ints]) -> Tensor:
        padded = np.full((len(grids), len(grids[0]), max(1, *(grid.shape[1] for grid in grids))), ABSENT)
        for own, grid in zip(padded, grids, strict=True):
            own[:, : grid.shape[1]] = grid
        return moved(padded)

    # One more row, at the end, is what `ABSENT` indexes.
    looks = decoder.shape.looks
    features = F.pad(decoder.features(embeddings[:, :looks]), (0, 0, 0, 1))
    evidence = F.pad(embeddings[:, looks:].detach(), (0, 0, 0, 1)) if decoder.shape.colours else None
    boxes = moved(np.concatenate([*(seen.boxes for seen, _ in clips), [[0, 0, 1, 1]]], dtype=np.float32))
    classes = moved(np.concatenate([*(seen.classes for seen, _ in clips), [0]]))

    def tokens(grids: list[Ints], frames: slice) -> ObjectTokens:
        own = [np.where(grid == ABSENT, ABSENT, grid + first) for grid, (_, first) in zip(grids, layouts, strict=True)]
        rows = stacked([grid[frames] for grid in own])
        columns = F.embedding(rows % len(features), features), boxes[rows], classes[rows], rows != ABSENT
        return ObjectTokens(*columns, None if evidence is None else evidence[rows])

    queries = tokens([layout.queries for layout, _ in layouts], slice(1, None))
    past = tokens([layout.tokens for layout, _ in layouts], slice(-1))
    logits = decoder(queries, past, moved(np.stack([layout.ids for layout, _ in layouts])), checkpointed)
    targets = stacked([layout.targets[1:] for layout, _ in layouts]) % logits.shape[3]
    losses = F.cross_entropy(logits.flatten(0, 2), targets.flatten(), reduction="none")
    # A target that the decoder rules out, as when a switch has put another class last, teaches nothing.
    counted = queries.present.flatten() & ~(losses > 1e3)
    return Loss((losses * counted).sum(), counted.sum())
