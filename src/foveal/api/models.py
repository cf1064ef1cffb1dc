from typing import Any

import torch

from foveal.core.card import BOXES_ONLY, Architecture, Origin, TrackerShape
from foveal.models.backbones import published_origin
from foveal.models.catalogue import FAMILIES, build_detector, name_architecture
from foveal.models.motip.boxes_only import MOTIP
from foveal.models.motip.decoder import SIZES

_COCO_CLASSES = 80
_BOXES_ONLY = Architecture(BOXES_ONLY, tracker=TrackerShape("small", SIZES["small"].vocabulary, window=40, looks=0))


def list_models() -> list[dict[str, Any]]:
    """What `foveal models --json` prints: each model, its size at 80 classes, and the weights that it starts from."""
    entries = []
    for family in (*FAMILIES, MOTIP):
        for size in family.sizes:
            architecture = _BOXES_ONLY if family is MOTIP else name_architecture(f"{family.name}-{size}")
            with torch.device("meta"):
                detector = build_detector(architecture, _COCO_CLASSES)
            origin = published_origin(architecture.backbone) if architecture.backbone else family.published.get(size)
            entries.append(
                {
                    "name": architecture.name,
                    "task": architecture.task,
                    "tasks": [*family.tasks, *(["track"] if "detect" in family.tasks else [])],
                    "parameters": sum(parameter.numel() for parameter in detector.parameters()),
                    "weights": origin and origin.source,
                    "licence": (origin or Origin(licence="apache-2.0")).licence,
                    "trained_on": origin and origin.trained_on,
                }
            )
    return entries
