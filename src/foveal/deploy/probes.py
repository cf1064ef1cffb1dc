"""The images that an export is calibrated and checked on, no larger than its input."""

from collections.abc import Iterator

import numpy as np

from foveal.core.card import ModelCard
from foveal.core.preprocessing import resize
from foveal.deploy.parity_check import PROBES
from foveal.geometry import BOXES
from foveal.geometry.arrays import Floats, Pixels
from foveal.labels.dataset import Split
from foveal.labels.scenes import generate_scene

_SCENE_SIDE = 256


def generated_probes(card: ModelCard) -> Iterator[Pixels]:
    for seed in range(PROBES):
        scene, _ = generate_scene(np.random.default_rng(seed), _SCENE_SIDE)
        yield resize(scene, *card.preparation.size)


def views_of(split: Split, most: int, card: ModelCard) -> Iterator[Pixels]:
    """Images from all over the split, as the model sees them: for a tiled one, a tile with an object in it."""
    for index in np.unique(np.linspace(0, len(split) - 1, most).astype(int)).tolist():
        image = split.image(index)
        if card.tile:
            image = _tile_around(image, split.objects(index, [BOXES]).boxes, card.tile)
        yield resize(image, *card.preparation.fitted_size(*image.shape[:2]))


def _tile_around(image: Pixels, boxes: Floats, tile: int) -> Pixels:
    centre = boxes[0].reshape(2, 2).mean(axis=0) if len(boxes) else np.zeros(2)
    left, top = np.minimum(centre - tile / 2, np.array(image.shape[1::-1]) - tile).clip(min=0).astype(int)
    return image[top : top + tile, left : left + tile]
