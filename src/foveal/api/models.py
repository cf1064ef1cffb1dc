"""`foveal.list_models`."""

from typing import Any

import torch

from foveal.core.card import Origin
from foveal.models.backbones import published_origin
from foveal.models.catalogue import FAMILIES, build_detector, name_architecture

_COCO_CLASSES = 80


def list_models() -> list[dict[str, Any]]:
    """What `foveal models --json` prints: each model, its size at 80 classes, and the weights that it starts from."""
    entries = []
    for family in FAMILIES:
        for size in family.sizes:
            architecture = name_architecture(f"{family.name}-{size}")
            with torch.device("meta"):
                detector = build_detector(architecture, _COCO_CLASSES)
            origin = published_origin(architecture.backbone) if architecture.backbone else family.published.get(size)
            entries.append(
                {
                    "name": architecture.name,
                    "task": architecture.task,
                    "tasks": list(family.tasks),
                    "parameters": sum(parameter.numel() for parameter in detector.parameters()),
                    "weights": origin and origin.source,
                    "licence": (origin or Origin(licence="apache-2.0")).licence,
                    "trained_on": origin and origin.trained_on,
                }
            )
    return entries
