"""Data easy enough for a tiny network to learn within seconds."""

import numpy as np
from PIL import Image

from foveal.labels.scenes import generate_scene
from tests.scenes import generate_large_scene

_CHANNELS = np.eye(3, dtype=np.uint8)


def colour_coded_scene(random, size):
    """A generated scene in which each class has a colour as well as a shape."""
    return _colour_coded(*generate_scene(random, size))


def colour_coded_large_scene(random, size, count):
    return _colour_coded(*generate_large_scene(random, size, count))


def _colour_coded(image, objects):
    for mask, class_index in zip(objects.masks, objects.classes, strict=True):
        inside = mask.to_bitmap()
        image[inside] = image[inside] // 4 + 190 * _CHANNELS[class_index]
    return image, objects


def write_swapping_squares(folder, names, frames=16, size=64, side=16):
    """MOT sequences of three squares that swap places every third frame, so that only colour identifies them."""
    for seed, name in enumerate(names):
        random = np.random.default_rng(seed)
        phases = random.uniform(0, 2 * np.pi, 3) + np.arange(frames)[:, None] * random.uniform(0.06, 0.12, 3)
        lefts, tops = ((size - side) * (1 + np.sin(phases)) / 2).astype(int), 20 * np.arange(3) + random.integers(8)
        images, rows = random.integers(0, 60, (frames, size, size, 3), np.uint8), []
        for (frame, lane), left in np.ndenumerate(lefts):
            track = (lane + seed + frame // 3) % 3
            images[frame, tops[lane] : tops[lane] + side, left : left + side, track] = 240
            rows.append((frame + 1, track + 1, left, tops[lane], side, side, 1, 1, 1))
        for part in ("gt", "img1"):
            (folder / name / part).mkdir(parents=True)
        np.savetxt(folder / name / "gt" / "gt.txt", rows, "%g", ",")
        for frame, image in enumerate(images, 1):
            Image.fromarray(image).save(folder / name / "img1" / f"{frame:06d}.jpg")
