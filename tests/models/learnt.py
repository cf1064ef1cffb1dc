"""A small model of each family that has really learnt a few images. Each is trained once: do not change it."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from msgspec import structs

from foveal import Instances, Targets
from foveal.core.card import Architecture
from foveal.geometry.masks import Patch, mask_array
from foveal.models.catalogue import build_detector, name_architecture
from tests import arrows
from tests.models.dense.scenes import coloured_rectangles
from tests.models.dfine.scenes import fit, scenes, total

SIDE = 64
SEGMENTERS = {"quick": ("test_resnet", {}), "rtmdet-ins-tiny": (None, {}), "dfine-n": ("test_resnet", {"denoising": 8})}


class Learnt(NamedTuple):
    detector: torch.nn.Module
    architecture: Architecture
    pixels: torch.Tensor
    labels: list[Instances]


def segmenter_architecture(name, masks=True):
    backbone, options = SEGMENTERS[name]
    return structs.replace(name_architecture(name, backbone), options=options, masks=masks)


def untrained(architecture):
    torch.manual_seed(0)
    return build_detector(architecture, 2).to(memory_format=torch.channels_last)


def triangles(count):
    """Two to an image, each filling a random half of its box: the box alone has an IoU of a half with it."""
    random = np.random.default_rng(0)
    pixels, images = random.integers(0, 60, (count, SIDE, SIDE, 3), np.uint8), []
    for image in pixels:
        patches = []
        for kind in range(2):
            bitmap = np.rot90(np.tri(30, dtype=bool), random.integers(4))
            patches.append(Patch(32 * kind + 1, int(random.integers(SIDE - 30)), bitmap))
            image[patches[-1].region][bitmap, kind] = 230
        images.append(Instances([patch.box() for patch in patches], [0, 1], masks=mask_array(patches)))
    return torch.from_numpy(pixels), images


def specks(count):
    """Two squares of 6 px to an image, neither of which holds the centre of a cell at stride 8."""
    random = np.random.default_rng(0)
    pixels, images = random.integers(0, 60, (count, SIDE, SIDE, 3), np.uint8), []
    for image in pixels:
        corners = 8 * np.array([random.integers(0, 3, 2), random.integers(4, 7, 2)]) + 5
        for kind, (x, y) in enumerate(corners):
            image[y : y + 6, x : x + 6, kind] = 230
        images.append(Instances(np.concatenate([corners, corners + 6], axis=1), [0, 1]))
    return torch.from_numpy(pixels), images


def losses_of(detector, pixels, images):
    targets = Targets.pad(images, pixels.device, detector.heads, tuple(pixels.shape[1:3]))
    return detector.losses(detector(detector.normalise(pixels), targets), targets)


@cache
def dense(name):
    pixels, targets = coloured_rectangles(4, SIDE)
    labels = list(map(Instances, targets.boxes.numpy(), targets.classes.numpy()))
    return _one_cycle(name_architecture(name), pixels, labels, steps=80, rate=3e-3, clip=np.inf)


@cache
def segmenter(name):
    rate = 1e-3 if name == "dfine-n" else 3e-3
    return _one_cycle(segmenter_architecture(name), *triangles(3), steps=100, rate=rate, clip=1)


@cache
def owlvit():
    """It needs the `tiny_owlvit` fixture."""
    return _one_cycle(Architecture("quick-owlvit", masks=True), *triangles(3), steps=150, rate=3e-3, clip=1)


def region_architecture(name, task):
    backbone, options = SEGMENTERS.get(name, (None, {}))
    return structs.replace(name_architecture(name, backbone), options=options).for_task(task, arrows.CLASSES)


@cache
def with_region_head(name, task):
    random, centres = np.random.default_rng(0), np.array([[17, 20], [46, 44]])
    pixels, labels = zip(*(arrows.arrows(random, (SIDE, SIDE), centres) for _ in range(2)), strict=True)
    rate = 1e-3 if name == "dfine-n" else 3e-3
    return _one_cycle(region_architecture(name, task), torch.from_numpy(np.stack(pixels)), labels, 80, rate, clip=1)


@cache
def fine():
    architecture = Architecture("quick-test_resnet", "test_resnet", {"fine": True})
    return _one_cycle(architecture, *specks(4), steps=120, rate=5e-3, clip=1)


@cache
def dfine():
    architecture, batch = Architecture("dfine-n", None, {"denoising": 4}), scenes(8)
    detector = untrained(architecture)
    fit(detector, [batch] * 80, rate=1e-3)
    return _settled(Learnt(detector, architecture, *batch))


def _one_cycle(architecture, pixels, labels, steps, rate, clip):
    detector = untrained(architecture)
    optimizer = torch.optim.AdamW(detector.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, steps, pct_start=0.1, cycle_momentum=False)
    for _ in range(steps):
        optimizer.zero_grad()
        total(losses_of(detector, pixels, labels)).backward()
        torch.nn.utils.clip_grad_norm_(detector.parameters(), clip)
        optimizer.step()
        schedule.step()
    return _settled(Learnt(detector, architecture, pixels, labels))


@torch.no_grad()
def _settled(learnt):
    """So few steps leave the norms' statistics behind, so they are set to the batch's own."""
    detector = learnt.detector.eval()
    detector.preparation = structs.replace(detector.preparation, size=(SIDE, SIDE))

    def adopt(norm, inputs):
        variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3), correction=0)
        norm.running_var.copy_(variance)
        norm.running_mean.copy_(mean)

    norms = [module for module in detector.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(adopt) for norm in norms]
    detector(detector.normalise(learnt.pixels))
    for hook in hooks:
        hook.remove()
    return learnt
