"""However a sample is put together, a class is not background on pixels whose image does not label it."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from PIL import Image

from foveal import Instances, Preparation, Targets
from foveal.core.classes import ClassMap
from foveal.geometry import GEOMETRIES
from foveal.geometry.masks import Patch, mask_array
from foveal.labels.dataset import Split
from foveal.loading.augment.pipeline import make_sample
from foveal.loading.augment.settings import Augment, CopyPaste, Mixup
from foveal.loading.augment.spatial import Affine, Crop, ZoomOut
from foveal.loading.image_source import ImageSource
from foveal.loading.tiles import cut_into_tiles

SIDE = 64
POINTS = np.mgrid[1:SIDE:4, 1:SIDE:4].reshape(2, -1).T


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """The red image does not label class 0, and the green one class 1."""
    folder, colours = tmp_path_factory.mktemp("colours"), ("#ff0000", "#00ff00", "#0000ff")
    for colour in colours:
        Image.new("RGB", (128, 128), colour).save(folder / f"{colour}.png")
    masks = mask_array([Patch(40, 40, np.ones((48, 48), bool))])
    objects = [Instances([[40, 40, 88, 88]], [2], masks=masks)] * 3
    whole = Split.from_instances(
        ClassMap.numbered("abc"), [folder / f"{c}.png" for c in colours], [(128, 128)] * 3, objects
    )
    return replace(whole, unlabelled=np.diag([True, True, False]))


@pytest.mark.parametrize("tile", [None, 64])
@pytest.mark.parametrize(
    "augment",
    [
        Augment(mosaic=1.0, affine=Affine(scale=(0.6, 1.4), translate=0.1)),
        Augment(mixup=Mixup(kind="beta", probability=1.0), mosaic=0.5),
        Augment(copy_paste=CopyPaste(probability=1.0)),
        Augment(crop=Crop(), zoom_out=ZoomOut()),
    ],
)
def test_exactly_the_pixels_of_such_an_image_are_spared(split, augment, tile):
    augment = msgspec.structs.replace(augment, fill=0)
    source = ImageSource(cut_into_tiles(split, tile) if tile else split, GEOMETRIES)
    points, missed, needless = torch.from_numpy(POINTS + 0.5).float(), [], []
    for seed in range(12):
        random, size = np.random.default_rng(seed), (SIDE, SIDE)
        (frame,), objects = make_sample(source, seed % len(source), augment, Preparation(size=size), size, random)
        background = Targets.pad(objects).background(points.repeat(1, 2)[None], points)
        shows = frame[POINTS[:, 1], POINTS[:, 0]] > 60
        spared = np.zeros((len(POINTS), 3), bool) if background is None else ~background[0].expand(-1, 3).numpy()
        missed.append((shows & ~spared)[:, :2].mean())
        needless.append((spared & ~shows & ~spared[:, 2:]).mean())
    assert max(missed) < 0.01
    # What a pasted object covers stays spared.
    assert max(needless) < (0.1 if augment.copy_paste else 0.02)
