"""Pictures of the labels, as training will see them."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from foveal.core.drawing import draw_instances
from foveal.core.errors import InputError
from foveal.core.files import write_atomically
from foveal.labels.dataset import Dataset, Split
from foveal.labels.output.folder import Output
from foveal.media.images import encode_image

_PICTURES_PER_SPLIT = 12


def write_previews(dataset: Dataset, folder: Path) -> list[Path]:
    names, written = Output(folder), []
    for split_name, split in dataset.splits.items():
        for index in _sample(split):
            try:
                picture = draw_instances(split.image(index), split.objects(index))
            except InputError:
                continue
            written.append(folder / f"{names.free_name(f'{split_name}-{split.path(index).stem}', '')}.jpg")
            write_atomically(written[-1], encode_image(picture))
    return written


def _sample(split: Split) -> Iterator[int]:
    """An image of each of the rarest classes, where mistakes hide longest; then images from all through the split."""
    present = np.array([os.path.isfile(file) for file in split.files.tolist()], bool)  # noqa: PTH113 (never raises)
    visible = present[split.owners]
    _, firsts, counts = np.unique(split.classes[visible], return_index=True, return_counts=True)
    rare = split.owners[visible][firsts[np.argsort(counts, kind="stable")]][: _PICTURES_PER_SPLIT // 2]
    spread = np.random.default_rng(0).permutation(np.flatnonzero(present))[:_PICTURES_PER_SPLIT]
    yield from list(dict.fromkeys([*rare.tolist(), *spread.tolist()]))[:_PICTURES_PER_SPLIT]
