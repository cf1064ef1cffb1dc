"""What is drawn at a keypoint, or inside a rotated box, is still there after every augmentation and tile."""

import numpy as np
import pytest
from PIL import Image

from foveal.core.preprocessing import Preparation
from foveal.geometry import KEYPOINTS, ROTATED_BOXES
from foveal.geometry.rotated import corners_of
from foveal.labels.dataset import Split
from foveal.loading.augment.pipeline import make_sample
from foveal.loading.augment.settings import Augment
from foveal.loading.augment.spatial import Affine, Crop, ZoomOut
from foveal.loading.image_source import Decoded, ImageSource
from foveal.loading.tiles import cut_into_tiles
from tests.arrows import CLASSES, arrows

SIZE, CENTRES = (160, 240), np.array([[50, 45], [170, 50], [80, 115], [190, 115]])
AUGMENTS = {
    "mirror": Augment(flip=1, fill=0),
    "half turn": Augment(flip=1, flip_vertical=1, fill=0),
    "upside down": Augment(flip=0, flip_vertical=1, fill=0),
    "quarter turns": Augment(flip=0, affine=Affine(scale=(0.8, 1.5), translate=0.3, quarter_turns=True), fill=0),
    "mosaic": Augment(flip=0, mosaic=1, affine=Affine(scale=(0.8, 1.3), rotation=180), fill=0),
    "shear": Augment(flip=0, affine=Affine(shear=5, perspective=0.0003), fill=0),
    "crop": Augment(flip=0, zoom_out=ZoomOut(most=1.3), crop=Crop(), fill=0),
}


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    image, objects = arrows(np.random.default_rng(0), SIZE, CENTRES, length=(50, 60), width=(18, 22))
    Image.fromarray(image).save(file := tmp_path_factory.mktemp("arrows") / "a.png")
    return Split.from_instances(CLASSES, [file], [SIZE], [objects])


def at(image, points):
    """The pixels at those of the points that are well inside the picture."""
    points = points.reshape(-1, 2)
    x, y = points[((points > 1) & (points < np.subtract(image.shape[1::-1], 1))).all(axis=1)].astype(int).T
    return image[y, x, :3]


def checked(image, objects, uncut_aspects, swapped=False):
    """How many points and corners were seen to lie on their labels."""
    ends = [at(image, own[own[:, 2] > 0, :2]) for own in objects.keypoints.transpose(1, 0, 2)]
    for pixels, channel in zip(ends, (2, 0) if swapped else (0, 2), strict=True):
        assert (pixels[:, channel] > 100).all() and (pixels[:, 1] < 100).all()
    whole = objects.rotated_boxes[
        np.isclose(objects.rotated_boxes[:, 2] / objects.rotated_boxes[:, 3], uncut_aspects[:, None], 0.01).any(axis=0)
    ]
    within, beyond = (at(image, corners_of(whole * [1, 1, grown, grown, 1])).max(axis=1) for grown in (0.8, 1.2))
    assert (within > 100).all() and (beyond < 100).all()
    return sum(map(len, ends)), len(within)


def aspects(split):
    return split.rotated_boxes[:, 2] / split.rotated_boxes[:, 3]


@pytest.mark.parametrize("name", AUGMENTS)
def test_after_augmentation(split, name):
    source, counts = ImageSource(split, (KEYPOINTS, ROTATED_BOXES), Decoded(0)), []
    for seed in range(12):
        random = np.random.default_rng(seed)
        [image], [objects] = make_sample(source, 0, AUGMENTS[name], Preparation(size=(224, 224)), (256, 256), random)
        counts.append(checked(image, objects, aspects(split), swapped=name in ("mirror", "upside down")))
    assert np.sum(counts, axis=0).min() > 20


def test_in_training_tiles(split):
    tiles = cut_into_tiles(split, 128)
    counts = [checked(tiles.image(view), tiles.objects(view), aspects(split)) for view in range(len(tiles))]
    assert np.sum(counts, axis=0).min() > 12
