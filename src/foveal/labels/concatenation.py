"""One split from several that have the same classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foveal.geometry import GEOMETRIES, MASKS
from foveal.labels.dataset import Split, offsets_of
from foveal.labels.mask_store import MaskStore
from foveal.labels.sequences import VideoSequence

_ALWAYS_SET = ("files", "sizes", "boxes", "classes", "crowd", "areas")


def concatenate(parts: Sequence[Split]) -> Split:
    """Decoded as the first is. Video stays video only if all parts are, and image ids stay only if none repeats."""
    first = parts[0]
    fields: dict[str, Any] = {name: np.concatenate([getattr(part, name) for part in parts]) for name in _ALWAYS_SET}
    ids = [key for part in parts for key in part.image_ids or ()]
    fields["image_ids"] = ids if len(set(ids)) == len(fields["files"]) else None
    if any(part.unlabelled is not None for part in parts):
        fields["unlabelled"] = np.concatenate([~part.labelled for part in parts])
    if any(part.scores is not None for part in parts):
        fields["scores"] = _filled(parts, "scores", np.float32(1))
    if any(part.masks for part in parts):
        fields["masks"] = MaskStore.concatenate([part.masks or MaskStore.absent(len(part.boxes)) for part in parts])
    for geometry in (own for own in GEOMETRIES[1:] if own is not MASKS):
        columns = [getattr(part, geometry.field) for part in parts]
        if (like := next((column for column in columns if column is not None), None)) is not None:
            counts = (len(part.boxes) for part in parts)
            whole = (geometry.absent(n, like) if own is None else own for n, own in zip(counts, columns, strict=True))
            fields[geometry.field] = np.concatenate(list(whole))
    offsets = offsets_of(np.concatenate([np.diff(part.offsets) for part in parts]))
    video = _video(parts) if all(part.sequences for part in parts) else {}
    return Split(first.class_map, offsets=offsets, decoding=first.decoding, **fields, **video)


def _filled(parts: Sequence[Split], name: str, value: np.generic) -> Any:
    columns = ((getattr(part, name), len(part.boxes)) for part in parts)
    return np.concatenate([np.full(count, value) if column is None else column for column, count in columns])


def _video(parts: Sequence[Split]) -> dict[str, Any]:
    """Tracks are scored by their sequence's name, so namesakes are numbered."""
    sequences: list[VideoSequence] = []
    names: set[str] = set()
    for sequence in (own for part in parts for own in part.sequences):
        name = f"{sequence.name}-{len(sequences) + 1}" if sequence.name in names else sequence.name
        sequences.append(replace(sequence, name=name))
        names.add(name)
    starts = offsets_of([len(part.sequences) for part in parts])
    has_tracks = any(part.track_ids is not None for part in parts)
    return {
        "sequences": tuple(sequences),
        "sequence_indices": np.concatenate([part.sequence_indices + starts[n] for n, part in enumerate(parts)]),
        "frames": np.concatenate([np.asarray(part.frames) for part in parts]),
        "track_ids": _filled(parts, "track_ids", np.int64(-1)) if has_tracks else None,
    }
