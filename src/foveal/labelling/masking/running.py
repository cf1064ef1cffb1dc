"""From a set of boxes to a set of masks."""

from dataclasses import replace

import msgspec
import numpy as np

from foveal.core.errors import InputError
from foveal.core.messages import counted, note, warn
from foveal.geometry import MASKS
from foveal.geometry.arrays import Floats, Ints, Pixels
from foveal.geometry.masks import Rle, mask_array
from foveal.geometry.soft_masks import SoftMask
from foveal.labelling.masking.views import views_of
from foveal.labelling.new_set import NewSet
from foveal.labels.dataset import Dataset, Split
from foveal.labels.formats import WRITERS
from foveal.labels.mask_store import MaskStore
from foveal.models.sam import ORIGIN, Sam


class Masks(msgspec.Struct):
    file: str
    runs: list[str]
    """Each box's mask as COCO's run lengths."""


def require_place_for_masks(format: str) -> None:
    if MASKS not in WRITERS[format].HOLDS.geometries:
        able = ", ".join(name for name, writer in WRITERS.items() if MASKS in writer.HOLDS.geometries)
        raise InputError(f"{format} has no place for masks", f"Give --to one of: {able}.")


def add_masks(dataset: Dataset, sam: Sam, folder: NewSet) -> Dataset:
    """Each object that has no mask gets one. All else stays as it is."""
    bare = {name: _bare_rows(split) for name, split in dataset.splits.items()}
    images = [(name, image, rows) for name, own in bare.items() for image, rows in own.items()]
    wanted = sum(len(rows) for *_, rows in images)
    note(f"Drawing masks for {counted(wanted, 'box', 'boxes')} in {counted(len(images), 'image')}, with SAM 2.1.")
    prompts = [(dataset.splits[name], image, dataset.splits[name].boxes[rows]) for name, image, rows in images]
    results = folder.work_through(
        "Drawing masks",
        Masks,
        [(split.path(image), (boxes.tolist(), split.decoding)) for split, image, boxes in prompts],
        lambda index: prompts[index][0].labelled_image(prompts[index][1]),
        lambda key, index, pixels: Masks(key, [mask.counts for mask in masks_for(sam, pixels, prompts[index][2])]),
    )
    drawn: dict[str, dict[int, Rle]] = {name: {} for name in dataset.splits}
    for index, result in results.items():
        name, image, rows = images[index]
        masks = (Rle(*dataset.splits[name].size(image), runs) for runs in result.runs)
        drawn[name] |= {row: mask for row, mask in zip(rows.tolist(), masks, strict=True) if mask.area()}
    if (count := sum(map(len, drawn.values()))) < wanted:
        warn(f"No mask was found for {counted(wanted - count, 'box', 'boxes')}, kept without one.")
    made = f"masks for {counted(count, 'box', 'boxes')}, by {ORIGIN.source}."
    return replace(
        dataset,
        splits={name: _with_masks(split, drawn[name]) for name, split in dataset.splits.items()},
        description=f"{dataset.description} Model-labelled by foveal label: {made}".lstrip(),
    )


def masks_for(sam: Sam, image: Pixels, boxes: Floats) -> list[Rle]:
    """For (N, 4) boxes. No mask reaches outside its box."""
    size, masks = (image.shape[0], image.shape[1]), {}
    for view, rows in views_of(boxes, size, sam.side):
        left, top, right, bottom = view
        logits = sam.mask_logits(image[top:bottom, left:right], boxes[rows] - (left, top, left, top))
        for row, own in zip(rows.tolist(), logits, strict=True):
            masks[row] = SoftMask(own, np.array(view, np.float32), boxes[row]).to_rle(*size)
    return [masks[row] for row in range(len(boxes))]


def _bare_rows(split: Split) -> dict[int, Ints]:
    """By image, the objects that have no mask."""
    rows = np.flatnonzero(~split.present(MASKS) & ~split.crowd)
    images, starts = np.unique(split.owners[rows], return_index=True)
    return dict(zip(images.tolist(), np.split(rows, starts)[1:], strict=True))


def _with_masks(split: Split, drawn: dict[int, Rle]) -> Split:
    if not drawn:
        return split
    sizes, areas = split.sizes[split.owners], split.areas.copy()
    areas[list(drawn)] = [mask.area() for mask in drawn.values()]
    masks = np.concatenate([objects.column(MASKS) for objects in split.labels([MASKS])])
    masks[list(drawn)] = mask_array(drawn.values())
    return replace(split, masks=MaskStore.pack(masks, sizes), areas=areas)
