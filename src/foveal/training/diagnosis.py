"""What `foveal doctor` reports: the machine, and whether a training step on a device agrees with one on the CPU."""

import copy
import math
import platform
from collections.abc import Iterable
from importlib import metadata
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from foveal.core.card import Architecture
from foveal.core.cores import usable_cores
from foveal.core.errors import first_line
from foveal.labels.scenes import generate_scene
from foveal.models.catalogue import build_detector
from foveal.models.detector import Detector, Targets
from foveal.models.devices import DeviceChoice, as_current, placed, precision_name, to_device, usable_dtypes

_PACKAGES = "foveal", "torch", "torchvision", "timm", "numpy", "av", "transformers", "onnxruntime", "openvino", "ncnn"
_NETWORK = Architecture("quick-test_resnet", "test_resnet", {"dropout": 0.0})
_CLASSES, _IMAGES, _SIDE = 3, 4, 96
_LOSS_SCALE = 128.0
_LEAST_COSINE = 0.9
"""Adam's first update is the sign of the gradient."""
_FULL, _HALF = (0.01, 0.98), (0.05, 0.9)
"""How far the loss may be from the CPU's, as a share, and the least cosine between the gradients."""


class _Step(NamedTuple):
    loss: float
    gradient: Tensor
    update: Tensor


def diagnose(choice: DeviceChoice) -> dict[str, Any]:
    device = choice.device
    with as_current(device), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        detector, dtypes = build_detector(_NETWORK, _CLASSES), usable_dtypes(device)
        expected = _step(detector, None, torch.float32)
        steps = [_checked_step(detector, device, dtype, expected) for dtype in dtypes]
    return {
        "versions": {"python": platform.python_version()} | {name: _version(name) for name in _PACKAGES},
        "cuda": torch.version.cuda,
        "system": f"{platform.system()} {platform.machine()}",
        "cores": usable_cores(),
        "device": str(device),
        "device_name": _device_name(device),
        "reason": choice.reason,
        "advice": choice.advice,
        "precision": precision_name(dtypes[-1]),
        "steps": steps,
        "ok": not any(step["problem"] for step in steps),
    }


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return torch.backends.cpu.get_cpu_capability() if device.type == "cpu" else device.type.upper()


def _checked_step(detector: Detector, device: torch.device, dtype: torch.dtype, expected: _Step) -> dict[str, Any]:
    result = {"precision": precision_name(dtype), "loss_error": None, "gradient_cosine": None}
    try:
        step = _step(detector, device, dtype)
    except RuntimeError as error:
        return result | {"problem": f"it fails ({first_line(error)})"}
    loss_error = abs(step.loss / expected.loss - 1)
    cosine = _cosine(step.gradient, expected.gradient)
    if not math.isfinite(loss_error + cosine):
        return result | {"problem": "its values are not finite"}
    most_error, least_cosine = _FULL if dtype == torch.float32 else _HALF
    problems = {
        "its loss differs from the CPU's": loss_error > most_error,
        "its gradient differs from the CPU's": cosine < least_cosine,
        "its update does not follow its gradient": not _cosine(step.update, -step.gradient.sign()) > _LEAST_COSINE,
    }
    problem = next(filter(problems.get, problems), None)
    return result | {"loss_error": loss_error, "gradient_cosine": cosine, "problem": problem}


def _cosine(first: Tensor, second: Tensor) -> float:
    return F.cosine_similarity(first.double(), second.double(), dim=0).item()


def _step(detector: Detector, device: torch.device | None, dtype: torch.dtype) -> _Step:
    """Of a copy. With no device it runs on the CPU in the plain layout, whose kernels a run does not use."""
    place, detector = device or torch.device("cpu"), copy.deepcopy(detector)
    scenes, objects = zip(*(generate_scene(np.random.default_rng(seed), _SIDE) for seed in range(_IMAGES)), strict=True)
    images, targets = detector.normalise(to_device(np.stack(scenes), place)), Targets.pad(objects, place)
    detector, images = (placed(detector, device), images) if device else (detector, images.contiguous())
    with torch.autocast(place.type, dtype, enabled=dtype != torch.float32):
        outputs = detector(images, targets)
    terms = detector.losses(outputs, targets).values()
    loss = torch.stack([term.total / term.count.clamp(min=1) for term in terms]).sum()
    (_LOSS_SCALE * loss).backward()
    before, gradient = _joined(detector.parameters()), _joined(own.grad for own in detector.parameters())
    torch.optim.AdamW(detector.parameters(), weight_decay=0, fused=True).step()
    return _Step(loss.item(), gradient, _joined(detector.parameters()) - before)


def _joined(tensors: Iterable[Tensor | None]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors if tensor is not None]).cpu()
