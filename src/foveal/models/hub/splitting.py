"""Takes the backbone out of a transformers network, so that the engine can run, freeze and cache it by itself."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from foveal.models.hub.kinds import Kind


class _BackboneOutput(OrderedDict[str, Any]):
    """Stands for the output classes of transformers, which are dictionaries whose items are also attributes."""

    hidden_states = attentions = None

    def __init__(self, features: list[Tensor]) -> None:
        super().__init__()
        self.feature_maps = features
        self.last_hidden_state = features[-1].flatten(2).transpose(1, 2)


class _Socket(nn.Module):
    """Sits where the backbone was, and gives the maps that came with the images."""

    def forward(self, images: Any, **options: object) -> _BackboneOutput:
        return _BackboneOutput(images.features)


def carrier(features: list[Tensor], size: tuple[int, int]) -> Tensor:
    """Blank (B, 3, H, W) images that take no memory, and bring their maps to the socket."""
    images: Any = features[0].new_zeros(()).expand(len(features[0]), 3, *size)
    images.features = features
    carrying: Tensor = images
    return carrying


class DetachedBackbone(nn.Module):
    """Gives only the maps that the rest reads. YOLOS is all backbone but for its heads: its map is a row of queries."""

    def __init__(self, whole: nn.Module, kind: Kind) -> None:
        super().__init__()
        self.network: Any = whole.get_submodule(kind.backbone).requires_grad_()
        self.reads = kind.reads
        whole.set_submodule(kind.backbone, _Socket())

    def forward(self, images: Tensor) -> list[Tensor]:
        output = self.network(images)
        if self.reads == "tokens":
            queries = output.last_hidden_state[:, -self.network.config.num_detection_tokens :]
            return [queries.transpose(1, 2)[:, :, None]]
        maps: Sequence[Tensor] = getattr(output, "feature_maps", output)
        return list(maps[-1:] if self.reads == "last map" else maps)
