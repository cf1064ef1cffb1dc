"""Generated scenes of textured shapes that overlap, with exact boxes and masks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from foveal.core.classes import ClassMap
from foveal.core.files import write_atomically
from foveal.core.instances import Instances
from foveal.geometry.arrays import Bools, Floats, Pixels
from foveal.geometry.masks import Rle, mask_array
from foveal.labels.dataset import Split
from foveal.labels.formats import coco
from foveal.media.images import encode_image

CLASSES = ClassMap(("ball", "box", "star"), (1, 2, 3))
_LEAST_VISIBLE = 0.4
"""The share of a shape that must show for it to be labelled."""


@dataclass(frozen=True)
class Shape:
    kind: int
    radius: float
    centre: Floats
    angle: float
    velocity: Floats
    spin: float
    colours: Floats
    """(2, 3) of its stripes."""
    stripe_width: float

    @classmethod
    def draw(cls, random: Generator, size: int) -> "Shape":
        radius, hue = size * random.uniform(0.07, 0.17), random.integers(180)
        shades = np.array([[[hue, random.integers(120, 256), value] for value in (245, 165)]], np.uint8)
        return cls(
            kind=int(random.integers(len(CLASSES))),
            radius=radius,
            centre=random.uniform(radius, size - radius, 2),
            velocity=random.normal(0, size / 60, 2),
            angle=random.uniform(0, 2 * np.pi),
            spin=random.normal(0, 0.04),
            colours=cv2.cvtColor(shades, cv2.COLOR_HSV2RGB)[0].astype(np.float32),
            stripe_width=radius * random.uniform(0.06, 0.16),
        )

    def render(self, size: int) -> tuple[Bools, Floats]:
        """Where it lies, (size, size), and its colour at those pixels, (K, 3)."""
        rows, columns = np.ogrid[:size, :size]
        points = (columns + 0.5 - self.centre[0] + 1j * (rows + 0.5 - self.centre[1])) * np.exp(-1j * self.angle)
        if CLASSES.names[self.kind] == "box":
            inside = (np.abs(points.real) < 0.8 * self.radius) & (np.abs(points.imag) < 0.6 * self.radius)
        elif CLASSES.names[self.kind] == "star":
            inside = np.abs(points) < self.radius * (0.45 + 0.55 * np.abs(np.angle(points) * 5 / np.pi % 2 - 1) ** 1.5)
        else:
            inside = np.abs(points) < 0.85 * self.radius
        blend = (1 + np.sin(points.real[inside] / self.stripe_width))[:, None] / 2
        return inside, blend * self.colours[0] + (1 - blend) * self.colours[1]


def generate_scene(random: Generator, size: int) -> tuple[Pixels, Instances]:
    """A square image of two to six shapes. Boxes and masks cover what is visible."""
    return compose(random, size)[2]


def compose(random: Generator, size: int) -> tuple[list[Shape], Any, tuple[Pixels, Instances]]:
    """Shapes that are all visible, a background, and the scene that they make."""
    blotches = random.uniform(40, 150, (6, 6, 1)) + random.uniform(-20, 20, (6, 6, 3))
    background = cv2.resize(blotches, (size, size), interpolation=cv2.INTER_CUBIC)
    count = random.integers(2, 7)
    while True:
        shapes = [Shape.draw(random, size) for _ in range(count)]
        image, objects = render(shapes, background, slice(0), random)
        if len(objects) == count:
            return shapes, background, (image, objects)


def render(shapes: list[Shape], background: Any, pillar: slice, random: Generator) -> tuple[Pixels, Instances]:
    """The columns of `pillar` hide the shapes. `track_ids` count the shapes from 1."""
    canvas, size = background.copy(), len(background)
    on_top, whole_areas = np.full((size, size), -1), []
    for index, shape in enumerate(shapes):
        inside, canvas_colours = shape.render(size)
        canvas[inside], on_top[inside] = canvas_colours, index
        whole_areas.append(max(1, inside.sum()))
    canvas[:, pillar], on_top[:, pillar] = background[:, pillar] / 2, -1
    shown = [index for index, area in enumerate(whole_areas) if (on_top == index).sum() >= _LEAST_VISIBLE * area]
    masks = [Rle.from_bitmap(on_top == index) for index in shown]
    objects = Instances(
        np.array([mask.box() for mask in masks]),
        np.array([shapes[index].kind for index in shown]),
        masks=mask_array(masks),
        track_ids=np.array(shown) + 1,
        class_map=CLASSES,
    )
    return (canvas + random.normal(0, 5, canvas.shape)).clip(0, 255).astype(np.uint8), objects


def write_scenes(
    folder: Path,
    counts: Mapping[str, int],
    size: int,
    seed: int = 0,
    generate: Callable[[Generator, int], tuple[Pixels, Instances]] = generate_scene,
) -> None:
    """That many stills for each split, as a COCO set with masks."""
    for number, (split, count) in enumerate(counts.items()):
        files, labels = [folder / "images" / split / f"{split}-{index + 1:04d}.jpg" for index in range(count)], []
        for index, file in enumerate(files, 1):
            image, objects = generate(np.random.default_rng([seed, number, index]), size)
            write_atomically(file, encode_image(image))
            labels.append(objects.replace(track_ids=None))
        scenes = Split.from_instances(CLASSES, files, [(size, size)] * count, labels)
        content = coco.encode(scenes, enumerate(file.name for file in files))
        write_atomically(folder / "annotations" / f"{split}.json", content)
