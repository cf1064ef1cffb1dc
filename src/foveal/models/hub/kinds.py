"""The kinds of transformers detector that Foveal wraps, and how they differ."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from foveal.core.errors import InputError
from foveal.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD, Preparation
from foveal.models.family import Rules

Scoring = Literal["softmax", "focal", "varifocal"]
_DETR_INPUT = Preparation(size=(800, 1333), fit="within", mean=IMAGENET_MEAN, std=IMAGENET_STD)


@dataclass(frozen=True)
class Kind:
    scoring: Scoring
    """A softmax has one more class, the last, for no object. The others have a sigmoid for each class."""
    backbone: str = "model.backbone.model"
    """Where in the network it is."""
    reads: Literal["last map", "every map", "tokens"] = "last map"
    """What the rest of the network takes from the backbone."""
    proposes: bool = False
    """Whether its queries start as the best cells of the maps, which are then predictions to train too."""
    preparation: Preparation = _DETR_INPUT
    settings: Mapping[str, object] = field(default_factory=dict)
    """These replace the model's own, and change none of its predictions."""
    tuning_matches: int = 1
    """The queries that learn each object in fine-tuning."""
    cpu_rules: Rules | None = None
    """How it is fine-tuned on a CPU, if not as on a GPU."""


_WITH_POSITIONS = "model.backbone.conv_encoder.model"
# Not for the other kinds, in which transformers then also puts a norm between the layers.
_EVERY_LAYER = {"auxiliary_loss": True}
_RT_DETR = Kind(
    "varifocal",
    reads="every map",
    proposes=True,
    preparation=Preparation(fit="stretch"),
    settings={**_EVERY_LAYER, "num_denoising": 0, "anchor_image_size": None},
)
KINDS = {
    "detr": Kind(
        "softmax",
        settings={"dropout": 0.0},
        tuning_matches=4,
        cpu_rules=Rules("detr-cached", input_sizes=(384, 512, 640, 800)),
    ),
    "table-transformer": Kind("softmax", _WITH_POSITIONS),
    "conditional_detr": Kind("focal"),
    "dab-detr": Kind("focal", _WITH_POSITIONS, settings=_EVERY_LAYER),
    "deformable_detr": Kind("focal", reads="every map", settings=_EVERY_LAYER),
    "rt_detr": _RT_DETR,
    "rt_detr_v2": _RT_DETR,
    "yolos": Kind(
        "softmax",
        "vit",
        "tokens",
        preparation=msgspec.structs.replace(_DETR_INPUT, multiple=16),
        settings={"auxiliary_loss": False},
    ),
}


def kind_of(config: dict[str, object], file: Path | None = None) -> Kind:
    model_type = config.get("model_type")
    if not isinstance(model_type, str) or model_type not in KINDS:
        remedy = f"Foveal reads these kinds: d_fine, {', '.join(KINDS)}."
        raise InputError(f"a model of the kind {model_type!r} is not supported", remedy, file)
    if config.get("two_stage"):
        # It ranks proposals by the first class's score, so its classes cannot be changed or left out.
        raise InputError("a two-stage Deformable DETR is not supported", "Use one with a single stage.", file)
    return KINDS[model_type]
