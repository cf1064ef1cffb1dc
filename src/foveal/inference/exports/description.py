"""What an export says about itself, and the names of its graph's ends."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import numpy as np
from msgspec.structs import asdict

from foveal.core.card import MODEL_FORMAT, ModelCard
from foveal.core.errors import InputError
from foveal.core.versions import decode_versioned
from foveal.geometry import Geometry
from foveal.geometry.arrays import Pixels
from foveal.geometry.soft_masks import MaskSpan
from foveal.models.heads.decoders import DECODERS, ColumnDecoder

if TYPE_CHECKING:
    from foveal.models.detector import Detector

EXPORT_FORMAT = 2
"""The graph of format 1 has fixed limits, and takes no negative `min_score`."""
KEY = "foveal"
"""Of ONNX's metadata, and of OpenVINO's runtime information."""
INPUTS = ("images", "min_score")
OUTPUTS = ("counts", "boxes", "classes", "scores")
"""Each head adds one, named as its geometry's column."""
AGAIN = "Copy it again, or make another with `foveal export`."


def feed(pixels: Pixels, min_score: float) -> dict[str, Any]:
    return dict(zip(INPUTS, (pixels, np.array([min_score], np.float32)), strict=True))


class Description(msgspec.Struct, frozen=True, kw_only=True):
    format: int = EXPORT_FORMAT
    card: ModelCard
    max_objects: int | None
    mask_span: MaskSpan | None = None
    precision: str = "fp32"

    @classmethod
    def of(cls, card: ModelCard, detector: "Detector", precision: str) -> "Description":
        decoding = {key: value for head in detector.heads for key, value in asdict(head.decoder).items()}
        return cls(card=card, max_objects=detector.max_objects, precision=precision, **decoding)

    def decoder(self, geometry: Geometry) -> ColumnDecoder:
        return msgspec.convert(asdict(self), DECODERS.get(geometry, ColumnDecoder))

    def to_text(self) -> str:
        return msgspec.json.encode(self).decode()


D = TypeVar("D", bound=Description)


def read_description(metadata: Mapping[str, str], path: Path, kind: type[D]) -> D:
    if KEY not in metadata:
        raise InputError("is not one of Foveal's exports, as it lacks their description", AGAIN, path)
    return decode_versioned(metadata[KEY], kind, EXPORT_FORMAT, path, AGAIN, card=MODEL_FORMAT)
