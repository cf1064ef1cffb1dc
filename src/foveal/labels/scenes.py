"""Generated scenes of textured shapes that overlap, with exact boxes, masks and, over a clip, identities."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np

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
"""A still is drawn again if it hides more of an object than this leaves; in a clip the object goes unlabelled."""
_TURNS = 0.15
"""The chance of one, in each frame."""
_PILLAR = 0.22
"""The share of a clip's width that is hidden, after its first frame."""


@dataclass(frozen=True)
class Shape:
    kind: int
    radius: float
    start: Floats
    velocity: Floats
    angle: float
    spin: float
    colours: Floats
    """(2, 3) of its stripes."""
    stripe_width: float

    @classmethod
    def draw(cls, random: np.random.Generator, size: int) -> "Shape":
        radius, hue = size * random.uniform(0.07, 0.17), random.integers(180)
        shades = np.array([[[hue, random.integers(120, 256), value] for value in (245, 165)]], np.uint8)
        return cls(
            kind=int(random.integers(len(CLASSES))),
            radius=radius,
            start=random.uniform(radius, size - radius, 2),
            velocity=random.normal(0, size / 60, 2),
            angle=random.uniform(0, 2 * np.pi),
            spin=random.normal(0, 0.04),
            colours=cv2.cvtColor(shades, cv2.COLOR_HSV2RGB)[0].astype(np.float32),
            stripe_width=radius * random.uniform(0.06, 0.16),
        )

    def wander(self, random: np.random.Generator, size: int, frames: int) -> Floats:
        """(frames, 2) how far it has come. It sets off at its own velocity, and now and then turns any way at all."""
        velocities = np.vstack([self.velocity, random.normal(0, size / 45, (frames, 2))])
        steps = velocities[(random.random(frames) < _TURNS).cumsum()]
        travelled: Floats = steps.cumsum(axis=0) - steps
        return travelled

    def render(self, size: int, frame: int, travelled: Floats) -> tuple[Bools, Floats]:
        """Where it lies, (size, size), and its colour at those pixels, (K, 3). It bounces off the edges."""
        room = size - 2 * self.radius
        centre = self.radius + room - np.abs((self.start - self.radius + travelled) % (2 * room) - room)
        rows, columns = np.ogrid[:size, :size]
        offsets = columns + 0.5 - centre[0] + 1j * (rows + 0.5 - centre[1])
        points = offsets * np.exp(-1j * (self.angle + frame * self.spin))
        if CLASSES.names[self.kind] == "box":
            inside = (np.abs(points.real) < 0.8 * self.radius) & (np.abs(points.imag) < 0.6 * self.radius)
        elif CLASSES.names[self.kind] == "star":
            inside = np.abs(points) < self.radius * (0.45 + 0.55 * np.abs(np.angle(points) * 5 / np.pi % 2 - 1) ** 1.5)
        else:
            inside = np.abs(points) < 0.85 * self.radius
        blend = (1 + np.sin(points.real[inside] / self.stripe_width))[:, None] / 2
        return inside, blend * self.colours[0] + (1 - blend) * self.colours[1]


def generate_clip(random: np.random.Generator, size: int, frames: int = 1) -> Iterator[tuple[Pixels, Instances]]:
    """Square frames of two to six moving shapes. Boxes and masks cover what is visible; `track_ids` count from 1."""
    blotches = random.uniform(40, 150, (6, 6, 1)) + random.uniform(-20, 20, (6, 6, 3))
    background = cv2.resize(blotches, (size, size), interpolation=cv2.INTER_CUBIC)
    count = random.integers(2, 7)
    while True:
        shapes = [Shape.draw(random, size) for _ in range(count)]
        image, objects = _render(shapes, background, 0, np.zeros((count, 2)), slice(0), random)
        if len(objects) == count:
            break
    yield image, objects
    paths = np.stack([shape.wander(random, size, frames) for shape in shapes], axis=1)
    left = random.integers(size // 4, size // 2)
    for frame in range(1, frames):
        yield _render(shapes, background, frame, paths[frame], slice(left, left + round(_PILLAR * size)), random)


def _render(
    shapes: list[Shape], background: Any, frame: int, travelled: Floats, pillar: slice, random: np.random.Generator
) -> tuple[Pixels, Instances]:
    canvas, size = background.copy(), len(background)
    on_top, whole_areas = np.full((size, size), -1), []
    for index, shape in enumerate(shapes):
        inside, canvas_colours = shape.render(size, frame, travelled[index])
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


def _still(random: np.random.Generator, size: int) -> tuple[Pixels, Instances]:
    return next(generate_clip(random, size))


def write_scenes(
    folder: Path,
    counts: Mapping[str, int],
    size: int,
    seed: int = 0,
    generate: Callable[[np.random.Generator, int], tuple[Pixels, Instances]] = _still,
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
