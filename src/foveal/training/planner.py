"""What Foveal decides from the data, the budget and the machine when the user does not."""

import copy
import math
import timeit
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from msgspec.structs import replace

from foveal.core.preprocessing import Preparation
from foveal.engine.recipe import Optimizer
from foveal.engine.scheduler import FEWEST_UPDATES
from foveal.geometry.arrays import Floats
from foveal.geometry.boxes import box_areas
from foveal.labels.dataset import Split
from foveal.models.catalogue import build_detector, name_architecture
from foveal.models.detector import Detector
from foveal.models.devices import choose_dtype
from foveal.training.frozen import FrozenBackbone
from foveal.training.recipe import Recipe

_QUICK_SIZES = (320, 416, 512, 640)
_SMALL_OBJECT_PIXELS = 12
"""The input grows until nine objects in ten are at least this wide."""
_FINE_OBJECT_PIXELS = 24
"""A patch and a half of DINOv2's."""
_DINOV2_COST = 3.3
"""Its time for a view, in ResNet-18's."""
_AMPLE_OBJECT_PIXELS, _AMPLE_VIEWS = 32, 4
"""Spare time goes into a larger input, until every class's median object is this wide or views would be fewer."""
_CACHING_SHARE = 0.25
_BOX_HEAD_CACHING_SHARE = 0.45
"""A head without masks is so cheap that it would learn fewer views by heart."""
_VIEW_OVERHEAD = 1.4
"""Decoding, augmenting and storing a view, on top of the backbone's best time."""
_MOST_VIEWS = 16
_UNFROZEN_COST = 4.0
"""An image's time in a step that trains the backbone, in the time of a view."""
_FEWEST_UNFROZEN_EPOCHS = 30
_QUICK_SAMPLES = 16_000
_SMALLEST_CPU_BATCH, _SMALLEST_GPU_BATCH = 4, 16
_GPU_IMAGES_PER_SECOND = 150
_STEP_COST = 3.5
"""An image's time in a training step, in that of its forward pass."""


def object_sides(split: Split, long_side: int) -> Floats:
    """(N,) the side of a square of each object's area, in an input with this long side."""
    sides: Floats = np.sqrt(box_areas(split.boxes)) * long_side / split.sizes.max(axis=1)[split.owners]
    return sides[~split.crowd]


def quick_size(split: Split, device: torch.device) -> int:
    """The smallest long side at which the small objects can still be seen, without enlarging the images."""
    sizes = _QUICK_SIZES if device.type == "cpu" else _QUICK_SIZES[-1:]
    fitting = (size for size in sizes if np.quantile(object_sides(split, size), 0.1) >= _SMALL_OBJECT_PIXELS)
    return min(next(fitting, sizes[-1]), max(128, _usual_long_side(split)))


def ample_size(size: int, recipe: Recipe, detector: Detector, split: Split, device: torch.device) -> int:
    """The largest long side that helps the smallest class, and that the budget affords. The detector's is `size`."""
    largest = _usual_long_side(split)
    helpful = [
        side
        for below, side in pairwise(_QUICK_SIZES)
        if size < side <= largest and _finest_class(split, below) < _AMPLE_OBJECT_PIXELS
    ]
    if not helpful or not recipe.seconds:
        return size
    views = _affordable_views(_view_seconds(detector, recipe, device), split, recipe.seconds, _caching_share(detector))
    return max((side for side in helpful if views * (size / side) ** 2 >= _AMPLE_VIEWS), default=size)


def own_size(preparation: Preparation) -> int:
    """The long side that a model was made for. One whose input has no fixed shape gets the short one."""
    return _round_up(max(preparation.size) if preparation.fit in ("letterbox", "stretch") else min(preparation.size))


def fit_input(preparation: Preparation, split: Split, long_side: int) -> Preparation:
    """An input with this long side, and no more padding than nineteen images in twenty need."""
    fitted = split.sizes * long_side / split.sizes.max(axis=1, keepdims=True)
    height, width = (_round_up(side) for side in np.quantile(fitted, 0.95, axis=0, method="higher"))
    fit = "stretch" if preparation.fit == "stretch" else "letterbox"
    return replace(preparation, size=(max(64, height), max(64, width)), fit=fit)


def quick_model(split: Split, recipe: Recipe, device: torch.device) -> str:
    """DINOv2 knows more but is slower and coarser: it suits large objects when there is time for several views."""
    size = recipe.size or quick_size(split, device)
    if _finest_class(split, size) < _FINE_OBJECT_PIXELS or not recipe.seconds:
        return "quick-resnet18"
    with torch.random.fork_rng(devices=[]):
        probe = build_detector(name_architecture("quick-resnet18"), 1)
    probe.preparation = fit_input(probe.preparation, split, size)
    views = _affordable_views(
        _DINOV2_COST * _view_seconds(probe, recipe, device), split, recipe.seconds, _CACHING_SHARE
    )
    return "quick-dinov2-small" if views >= 2 else "quick-resnet18"


def default_batch(recipe: Recipe, samples: float, device: torch.device) -> int:
    """Smaller than the recipe's if a run of so many samples would have few updates, as far as the device stays busy."""
    smallest = _SMALLEST_CPU_BATCH if device.type == "cpu" else _SMALLEST_GPU_BATCH
    return max(smallest, min(recipe.batch, 2 ** int(math.log2(max(1, samples / FEWEST_UPDATES)))))


def expected_samples(recipe: Recipe, detector: Detector, split: Split, device: torch.device) -> float:
    """Roughly how many samples the run will see: enough to tell a short run from a long one."""
    if not recipe.seconds:
        return (recipe.epochs or 0) * len(split)
    if device.type != "cpu":
        return recipe.seconds * _GPU_IMAGES_PER_SECOND
    # On a CPU one model is a hundred times as slow as another, so it is timed.
    return recipe.seconds / (_STEP_COST * _forward_seconds(detector, device))


def short_run_optimizer(recipe: Recipe, samples: float) -> Optimizer:
    """Scaling the rate down with the batch assumes many updates. With few, it is scaled down less."""
    optimizer = recipe.optimizer
    if "rate" not in optimizer.scaled or optimizer.accumulate != 1:
        return optimizer
    # SGD's steps grow with the noise of a small batch, and Adam's do not.
    least = recipe.batch * (2 if optimizer.kind == "sgd" else 1)
    return replace(optimizer, nominal_batch=min(optimizer.nominal_batch, max(least, round(samples / FEWEST_UPDATES))))


def default_epochs(recipe: Recipe, split: Split, is_trained: bool) -> int:
    if any(stage.views for stage in recipe.stages):
        return min(100, max(12, round(_QUICK_SAMPLES / len(split))))
    return 50 if is_trained else 150


def fit_quick_stages(recipe: Recipe, detector: Detector, split: Split, device: torch.device) -> Recipe:
    """Sets how many views are cached, and whether the backbone is unfrozen afterwards."""
    cached, unfrozen = recipe.stages
    if detector.origin.source == "random":
        whole = replace(unfrozen, share=None, frozen=(), schedule=None)
        return replace(recipe, stages=(whole,), optimizer=replace(recipe.optimizer, backbone_rate=1.0))
    if recipe.seconds:
        seconds = _view_seconds(detector, recipe, device)
        views = _affordable_views(seconds, split, recipe.seconds, _caching_share(detector))
        caches = _affordable_views(seconds, split, recipe.seconds, share=1) >= 1
        unfrozen_epochs = (unfrozen.share or 0) * recipe.seconds / (_UNFROZEN_COST * seconds * len(split))
    else:
        # Nothing is timed, so that a run of so many epochs is the same on every machine with a CPU.
        views = (recipe.epochs or 0) / 5
        caches = views >= 0.5
        unfrozen_epochs = (unfrozen.share or 0) * (recipe.epochs or 0) / (4 if device.type == "cpu" else 0.5)
    # With too few passes for a cache to pay, every image is drawn afresh.
    cached = replace(cached, views=min(_MOST_VIEWS, max(1, round(views))) if caches else None)
    if unfrozen_epochs < _FEWEST_UNFROZEN_EPOCHS:
        unfrozen = replace(unfrozen, share=0.0)
    return replace(recipe, stages=(cached, unfrozen))


def cacheable_frames(seconds: float, detector: Detector, device: torch.device) -> float:
    """The frames whose objects a tracker's stage of that length has time to detect."""
    return _CACHING_SHARE * seconds / (_VIEW_OVERHEAD * _forward_seconds(detector, device))


def _forward_seconds(detector: Detector, device: torch.device) -> float:
    network, images = copy.deepcopy(detector).eval().to(device), torch.zeros(2, 3, *detector.preparation.size)
    with torch.no_grad():
        return _least_seconds(lambda: network.decode(network(images.to(device)), 1.0)) / len(images)


def _usual_long_side(split: Split) -> int:
    return _round_up(float(np.median(split.sizes.max(axis=1))))


def _finest_class(split: Split, long_side: int) -> float:
    """The least of the classes' median sides."""
    sides, classes = object_sides(split, long_side), split.classes[~split.crowd]
    return min(float(np.median(sides[classes == index])) for index in np.unique(classes))


def _caching_share(detector: Detector) -> float:
    return _CACHING_SHARE if detector.mask_head else _BOX_HEAD_CACHING_SHARE


def _affordable_views(view_seconds: float, split: Split, budget: float, share: float) -> float:
    return share * budget / (_VIEW_OVERHEAD * view_seconds * len(split))


def _view_seconds(detector: Detector, recipe: Recipe, device: torch.device) -> float:
    frozen = FrozenBackbone(detector.to(device), choose_dtype(recipe.precision, device))
    pixels = torch.zeros((2, *detector.preparation.size, 3), dtype=torch.uint8)
    return _least_seconds(lambda: frozen.run(pixels)[-1].cpu()) / len(pixels)


def _least_seconds(work: Callable[[], object]) -> float:
    return min(timeit.repeat(work, number=1, repeat=3))


def _round_up(side: float) -> int:
    return 32 * math.ceil(side / 32 - 1e-6)
