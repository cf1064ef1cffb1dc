"""Generated sets that only tests and benchmarks need: large images of small objects, and clips."""

from dataclasses import replace
from itertools import islice

import cv2
import numpy as np

from foveal.core.files import write_atomically
from foveal.core.instances import Instances
from foveal.geometry.boxes import box_intersections, xyxy_to_xywh
from foveal.geometry.masks import Patch, mask_array
from foveal.labels.scenes import CLASSES, Shape, compose, render
from foveal.media.images import encode_image


def generate_large_scene(random, size, count, sides=(16, 24)):
    """A square still with up to `count` shapes that do not overlap, each about `sides` pixels across, among streaks."""
    blotches = random.uniform(40, 150, (size // 100 + 2,) * 2 + (1,)) + random.uniform(
        -20, 20, (size // 100 + 2,) * 2 + (3,)
    )
    image = np.asarray(cv2.resize(blotches.astype(np.uint8), (size, size), interpolation=cv2.INTER_CUBIC), np.uint8)
    for x, y, *colour in random.integers(0, (size, size, 256, 256, 256), (2 * count, 5)).tolist():
        across, down = random.normal(0, sides[0], 2).round().astype(int).tolist()
        cv2.line(image, (x, y), (x + across, y + down), colour, int(random.integers(1, 4)), cv2.LINE_AA)
    kinds, patches, taken = [], [], np.zeros((0, 4))
    for radius in (random.uniform(*sides, count) / 1.7).tolist():
        room = 2 * int(radius) + 4
        left, top = random.integers(size - room + 1, size=2).tolist()
        square = np.array([[left, top, left + room, top + room]], np.float64)
        if box_intersections(square, taken).any():
            continue
        shape = replace(Shape.draw(random, round(radius / 0.12)), radius=radius, centre=np.full(2, room / 2))
        inside, colours = shape.render(room)
        image[top : top + room, left : left + room][inside] = colours
        kinds.append(shape.kind)
        patches.append(Patch(left, top, inside).trimmed())
        taken = np.vstack([taken, square])
    for rows in np.array_split(image, size // 256 + 1):
        rows[:] = (rows + random.integers(-8, 9, rows.shape, np.int16)).clip(0, 255)
    masks = mask_array(patch.to_rle(size, size) for patch in patches)
    return image, Instances(
        np.array([patch.box() for patch in patches]), np.array(kinds), masks=masks, class_map=CLASSES
    )


def generate_clip(random, size, frames):
    """Frames of shapes that wander. After the first, a pillar hides 22% of the width."""
    shapes, background, first = compose(random, size)
    yield first
    paths = [wander(shape, random, size, frames) for shape in shapes]
    left = random.integers(size // 4, size // 2)
    for frame in range(1, frames):
        moved = [
            replace(shape, centre=path[frame], angle=shape.angle + frame * shape.spin)
            for shape, path in zip(shapes, paths, strict=True)
        ]
        yield render(moved, background, slice(left, left + round(0.22 * size)), random)


def wander(shape, random, size, frames):
    """(frames, 2) centres. It sets off at its own velocity, now and then turns any way, and bounces off the edges."""
    velocities = np.vstack([shape.velocity, random.normal(0, size / 45, (frames, 2))])
    steps = velocities[(random.random(frames) < 0.15).cumsum()]
    travelled, room = steps.cumsum(axis=0) - steps, size - 2 * shape.radius
    return shape.radius + room - np.abs((shape.centre - shape.radius + travelled) % (2 * room) - room)


def write_clips(folder, counts, size, frames, seed=0):
    """That many clips for each split, as MOT sequences of one class."""
    for number, (split, count) in enumerate(counts.items()):
        for index in range(1, count + 1):
            home, rows = folder / split / f"{split}-{index:03d}", []
            clip = generate_clip(np.random.default_rng([seed, number, index]), size, frames + 1)
            for frame, (image, objects) in enumerate(islice(clip, 1, None), 1):
                write_atomically(home / "img1" / f"{frame:06d}.jpg", encode_image(image))
                assert objects.track_ids is not None
                for track, box in zip(objects.track_ids, xyxy_to_xywh(objects.boxes), strict=True):
                    rows.append(f"{frame},{track},{','.join(f'{value:g}' for value in box)},1,1,1\n")
            write_atomically(home / "gt" / "gt.txt", "".join(rows))
