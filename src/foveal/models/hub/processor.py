"""A `Preparation` from the settings of one of transformers' image processors."""

from typing import Any

import msgspec

from foveal.core.errors import InputError
from foveal.core.messages import note
from foveal.core.preprocessing import Preparation
from foveal.core.settings import Count, Positive
from foveal.models.hub.repository import PROCESSOR, Repository


class _Processor(msgspec.Struct):
    size: Count | dict[str, Count | None] | None = None
    max_size: Count | None = None
    """Older files give the shortest edge as `size`, and the longest here."""
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    do_normalize: bool | None = None
    image_mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    image_std: tuple[Positive, Positive, Positive] = (0.229, 0.224, 0.225)


def read_preparation(repository: Repository, usual: Preparation) -> Preparation:
    """`usual` is that of the model's kind, and fills in what the file leaves out."""
    if not (repository.folder / PROCESSOR).is_file():
        note(f"{repository.source} has no {PROCESSOR}: images are prepared as is usual for its kind.")
        return usual
    processor = repository.read(PROCESSOR, _Processor)
    normalised = any(usual.mean) if processor.do_normalize is None else processor.do_normalize
    mean, std = (processor.image_mean, processor.image_std) if normalised else ((0, 0, 0), (1, 1, 1))
    unit = 1 / processor.rescale_factor if processor.do_rescale else 1.0
    mean, std = (tuple(round(unit * value, 4) for value in values) for values in (mean, std))  # type: ignore[assignment]
    return msgspec.structs.replace(usual, mean=mean, std=std, **_geometry(processor, repository))


def _geometry(processor: _Processor, repository: Repository) -> dict[str, Any]:
    match processor.size:
        case None:
            return {}
        case {"height": int(height), "width": int(width)}:
            return {"fit": "stretch", "size": (height, width)}
        case {"max_height": int(height), "max_width": int(width)}:
            return {"fit": "letterbox", "size": (height, width)}
        case {"shortest_edge": int(shortest), "longest_edge": int(longest)}:
            return {"fit": "within", "size": (min(shortest, longest), longest)}
        case {"shortest_edge": int(shortest)} | int(shortest):
            return {"fit": "within", "size": (shortest, max(shortest, processor.max_size or 1333))}
    remedy = "Give height and width, or shortest_edge and longest_edge."
    raise InputError(f"has a size that Foveal does not know ({processor.size})", remedy, repository.folder / PROCESSOR)
