"""Pretrained backbones: any timm feature pyramid, and vision transformers such as DINOv2."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from foveal.core.card import Origin
from foveal.core.errors import InputError, first_line, suggest
from foveal.core.preprocessing import Preparation
from foveal.models.devices import laid_out
from foveal.models.download import downloading
from foveal.models.weights import renamed

PYRAMID_STRIDES, _FINE_STRIDES = (8, 16, 32), (4, 8, 16)
WITHOUT_WEIGHTS = "Check the network, or pass --weights none to start from random weights."
_DINOV2 = {f"dinov2-{size}": f"vit_{size}_patch14_dinov2" for size in ("small", "base", "large")}
_DINOV2_RENAMES = {
    r"embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"embeddings\.position_embeddings": "pos_embed",
    r"embeddings\.": "",
    r"encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


class Backbone(nn.Module):
    """Gives three feature maps, fine to coarse, with these `channels` and `strides`."""

    network: Any
    """timm's."""
    channels: tuple[int, ...]
    strides: tuple[int, ...]

    def __init__(self, network: nn.Module, origin: Origin) -> None:
        super().__init__()
        self.network = network
        self.origin = origin

    def preparation(self) -> Preparation:
        """The normalisation that the weights were trained with."""
        config = self.network.pretrained_cfg
        mean, std = (tuple(round(255 * value, 4) for value in config[key]) for key in ("mean", "std"))
        return Preparation(mean=mean, std=std)


class Pyramid(Backbone):
    strides = PYRAMID_STRIDES

    def __init__(self, network: nn.Module, origin: Origin, levels: list[int]) -> None:
        super().__init__(network, origin)
        self.levels = levels
        self.channels = tuple(self.network.feature_info.channels()[level] for level in levels)
        self.channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.network(images)
        return [
            laid_out(maps[level].permute(0, 3, 1, 2)) if self.channels_last else maps[level] for level in self.levels
        ]


class FinePyramid(Pyramid):
    """From the maps at strides 4, 8 and 16. The first joins the second, with each 2 x 2 cells side by side."""

    def __init__(self, network: nn.Module, origin: Origin, levels: list[int]) -> None:
        super().__init__(network, origin, levels)
        finest, fine, middle = self.channels
        self.channels = (4 * finest + fine, middle, middle)

    def forward(self, images: Tensor) -> list[Tensor]:
        finest, fine, middle = super().forward(images)
        corners = (finest[:, :, row::2, column::2] for row in (0, 1) for column in (0, 1))
        return [torch.cat([*corners, fine], dim=1), middle, F.avg_pool2d(middle, 2)]


class Transformer(Backbone):
    """The normalised tokens after each third of the blocks. Images are resized so that a patch spans 16 pixels."""

    def __init__(self, network: "timm.models.VisionTransformer", origin: Origin) -> None:
        super().__init__(network, origin)
        depth = len(network.blocks)
        self.taps = [depth // 3 - 1, 2 * depth // 3 - 1, depth - 1]
        self.patch = network.patch_embed.patch_size[0]
        self.channels, self.strides = (network.embed_dim,) * 3, (16, 16, 16)

    def fix_size(self, size: Sequence[int]) -> None:
        """Resample the position embeddings now, for inputs of this height and width alone."""
        self.network.set_input_size(img_size=self._resized(size))

    def _resized(self, size: Sequence[int]) -> tuple[int, ...]:
        return tuple(side // 16 * self.patch for side in size)

    def forward(self, images: Tensor) -> list[Tensor]:
        if self.patch != 16:
            images = F.interpolate(images, self._resized(images.shape[2:]), mode="bilinear")
        return list(self.network.forward_intermediates(images, indices=self.taps, norm=True, intermediates_only=True))


def short_name(name: str) -> str:
    """A backbone's name without the hub account that Foveal would look in anyway."""
    return name.removeprefix("timm/").removeprefix("facebook/")


def published_origin(name: str) -> Origin:
    if name in _DINOV2:
        return Origin(f"facebook/{name}", "apache-2.0", "LVD-142M, without labels")
    config = timm.get_pretrained_cfg(name)
    return Origin(
        config.hf_hub_id or name, config.license, "ImageNet-1k" if (config.tag or "").endswith("in1k") else None
    )


def build_backbone(name: str, pretrained: bool, remedy: str = WITHOUT_WEIGHTS, is_fine: bool = False) -> Backbone:
    """`name` is a timm model such as `resnet18.a1_in1k`, or `dinov2-small`, `-base` or `-large`."""
    name = short_name(name)
    model = _DINOV2.get(name, name)
    architecture, _, tag = model.partition(".")
    if not timm.is_model(architecture) or (tag and model not in timm.list_pretrained(f"{architecture}.*")):
        known = [*_DINOV2, *timm.list_models(), *timm.list_pretrained()]
        nearest = suggest(name, known)
        hint = nearest if nearest.startswith("Did") else "Name a timm model, such as resnet18.a1_in1k, or dinov2-small."
        raise InputError(f"there is no backbone named {name!r}", hint)
    origin = published_origin(name) if pretrained else Origin()
    source = origin.source
    is_transformer = architecture.startswith(("vit_", "deit_", "deit3_"))
    options: dict[str, Any] = (
        {"num_classes": 0, "dynamic_img_size": True} if is_transformer else {"features_only": True}
    )
    if architecture.startswith("swin_"):
        options["strict_img_size"] = False
    try:
        network = timm.create_model(model, **options)
        if not is_transformer:
            _try_sizes(network)
    except (RuntimeError, TypeError, AssertionError) as error:
        raise InputError(
            f"{name} cannot give feature maps for inputs of any size ({first_line(error)})", "Choose another backbone."
        ) from error
    wanted = _FINE_STRIDES if is_fine else PYRAMID_STRIDES
    strides = [16] if is_transformer else network.feature_info.reduction()
    if (is_fine or not is_transformer) and not set(wanted) <= set(strides):
        raise InputError(f"{name} has maps at strides {strides}, not {list(wanted)}", "Choose another backbone.")
    if is_fine:
        options["out_indices"] = [level for level, stride in enumerate(strides) if stride <= wanted[-1]]
        network = timm.create_model(model, **options)
    if pretrained:
        with downloading(source, remedy):
            if name in _DINOV2:
                network.load_state_dict(_dinov2_weights(source))
            else:
                network = timm.create_model(model, pretrained=True, **options)
    if is_transformer:
        return Transformer(network, origin)
    levels = [len(strides) - 1 - strides[::-1].index(stride) for stride in wanted]
    return (FinePyramid if is_fine else Pyramid)(network, origin, levels)


@torch.no_grad()
def _try_sizes(network: nn.Module) -> None:
    """Some networks take only the size that they were trained at, and no training here keeps to one."""
    network.eval()(torch.zeros(1, 3, 64, 96))
    network.train()


def _dinov2_weights(repository: str) -> dict[str, Tensor]:
    """Meta's own checkpoint, which is in transformers' layout, under timm's names."""
    stored = load_file(hf_hub_download(repository, "model.safetensors"))
    weights = {renamed(name, _DINOV2_RENAMES): tensor for name, tensor in stored.items()}
    del weights["mask_token"]
    for name in [name for name in weights if ".query." in name]:
        parts = [weights.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        weights[name.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return weights
