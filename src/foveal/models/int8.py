"""Frozen backbones in 8-bit integers, on oneDNN's kernels: timm's plain ResNets, and CLIP's transformer blocks."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from foveal.models.owlvit.encoders import QUICK_GELU, Block

_ONEDNN: Any = torch.ops.onednn
_NO_ACTIVATION: tuple[Any, ...] = "none", [], ""
_TINY = 1e-9
_PLAIN_STEM = ["conv1", "bn1", "act1", "maxpool"]
_PLAIN_LAYERS = nn.Sequential, BasicBlock, Bottleneck, nn.Conv2d, nn.ReLU, nn.Identity, nn.MaxPool2d


class _Ranges(NamedTuple):
    """The (2, C) least and greatest values of each channel that went into and came out of each layer."""

    inputs: dict[nn.Module, Tensor]
    outputs: dict[nn.Module, Tensor]


class _Code(NamedTuple):
    """A byte stands for (byte - zero) * step."""

    step: float
    zero: int

    @classmethod
    def covering(cls, extremes: Tensor) -> "_Code":
        low, high = min(0.0, float(extremes.min())), max(_TINY, float(extremes.max()))
        return cls((high - low) / 255, round(255 * low / (low - high)))

    def encode(self, values: Tensor, gains: Tensor) -> Tensor:
        """The bytes of the values times the gains."""
        offsets = torch.full_like(gains, self.zero + 0.5)
        return torch.addcmul(offsets, values, gains / self.step).clamp_(0, 255).to(torch.uint8)


def _quantised(weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Signed bytes, with a scale and a zero point for each output channel."""
    scales = weight.flatten(1).abs().amax(dim=1).clamp(min=_TINY) / 127
    levels = weight / scales.view(-1, *[1] * (weight.dim() - 1))
    if weight.dim() == 4:
        # Neighbouring pixels are alike, so a kernel's sum matters most. Each tap makes up for the rounding before it.
        levels = F.pad(levels.flatten(2).cumsum(dim=2).round(), (1, 0)).diff(dim=2).reshape(weight.shape)
    return levels.round_().clamp_(-127, 127).to(torch.int8).contiguous(), scales, torch.zeros_like(scales).long()


class _Conv(nn.Module):
    """From bytes to bytes. Where the output's zero point is 0, saturation is the ReLU."""

    def __init__(self, conv: nn.Conv2d, given: _Code, made: _Code) -> None:
        super().__init__()
        integers, *scales = _quantised(conv.weight)
        geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        self._inputs = *given, _ONEDNN.qconv_prepack(integers, scales[0], *given, *geometry), *scales
        self._outputs = conv.bias, *geometry, *made, None

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = _ONEDNN.qconv2d_pointwise(x, *self._inputs, *self._outputs, *_NO_ACTIVATION)
        return y

    def add_to(self, residual: Tensor, code: _Code, x: Tensor) -> Tensor:
        """The sum is written over the residual."""
        summing = *code, "sum", 1.0, *_NO_ACTIVATION
        y: Tensor = _ONEDNN.qconv2d_pointwise.binary(x, *self._inputs, residual, *self._outputs, *summing)
        return y


class _Residual(nn.Module):
    def __init__(self, block: Any, ranges: _Ranges) -> None:
        super().__init__()
        convs = [layer for layer in block.children() if isinstance(layer, nn.Conv2d)]
        codes = [*(_Code.covering(ranges.inputs[conv]) for conv in convs), _Code.covering(ranges.outputs[block])]
        *inner, self.last = map(_Conv, convs, codes, codes[1:])
        self.inner, self._residual = nn.Sequential(*inner), codes[0]
        self.shortcut: nn.Module = nn.Identity()
        if block.downsample is not None:
            self._residual = _Code.covering(ranges.outputs[block.downsample[0]])
            self.shortcut = _Conv(block.downsample[0], codes[0], self._residual)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.inner(x)
        return self.last.add_to(self.shortcut(x), self._residual, inner)


def _max_pooled(maps: Tensor) -> Tensor:
    """3 x 3 at stride 2, of (B, C, H, W) maps with even sides. PyTorch's own refuses large maps of bytes."""
    for _ in range(2):
        even, odd = maps[:, :, ::2], maps[:, :, 1::2]
        pooled = torch.maximum(even, odd)
        torch.maximum(pooled[:, :, 1:], odd[:, :, :-1], out=pooled[:, :, 1:])
        maps = pooled.mT
    return maps


class _Maps(Sequence[Tensor]):
    """A map is decoded only when it is read: the finest are the largest, and are seldom wanted."""

    def __init__(self, maps: list[tuple[Tensor, _Code]], dtype: torch.dtype) -> None:
        self._maps, self._dtype = maps, dtype

    def __len__(self) -> int:
        return len(self._maps)

    def __getitem__(self, level: int | slice) -> Any:
        if isinstance(level, slice):
            return _Maps(self._maps[level], self._dtype)
        values, code = self._maps[level]
        return values.to(self._dtype).mul_(code.step)


class _ResNet(nn.Module):
    def __init__(self, network: Any, ranges: _Ranges, dtype: torch.dtype) -> None:
        super().__init__()
        stages = {name: stage for name, stage in network.items() if name not in _PLAIN_STEM}
        self._pixels, self._dtype = _Code.covering(ranges.inputs[network.conv1]), dtype
        self._codes = {"act1": _Code.covering(ranges.inputs[network.layer1[0].conv1])}
        self._codes |= {name: _Code.covering(ranges.outputs[stage[-1]]) for name, stage in stages.items()}
        self._levels = list(network.return_layers)
        self.stem = _Conv(network.conv1, self._pixels, self._codes["act1"])
        self.stages = nn.ModuleDict(
            {name: nn.Sequential(*(_Residual(block, ranges) for block in stage)) for name, stage in stages.items()}
        )

    def forward(self, images: Tensor) -> Sequence[Tensor]:
        maps = {"act1": self.stem(self._pixels.encode(images, torch.ones(1)))}
        x = _max_pooled(maps["act1"])
        for name, stage in self.stages.items():
            x = maps[name] = stage(x)
        return _Maps([(maps[name], self._codes[name]) for name in self._levels], self._dtype)


def _is_plain_resnet(network: nn.Module) -> bool:
    """Whether it is timm's, folded, with nothing that the variants add."""
    names, layers = [name for name, _ in network.named_children()], list(network.modules())[1:]
    return (
        names[:5] == [*_PLAIN_STEM, "layer1"]
        and hasattr(network, "return_layers")
        and isinstance(network.conv1, nn.Conv2d)
        and all(type(layer) in _PLAIN_LAYERS for layer in layers)
    )


class _Linear(nn.Module):
    """A few channels of a transformer's activations dwarf the rest, so they are evened out (Xiao et al., 2023)."""

    def __init__(self, weight: Tensor, bias: Tensor, extremes: Tensor, activation: str = "none") -> None:
        super().__init__()
        self._gains = (weight.abs().amax(dim=0).clamp(min=_TINY) / extremes.abs().amax(dim=0).clamp(min=_TINY)).sqrt()
        self._code, self._activation = _Code.covering(extremes * self._gains), activation
        integers, *scales = _quantised(weight / self._gains)
        self._inputs = *self._code, _ONEDNN.qlinear_prepack(integers, None), *scales, bias

    def forward(self, x: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
        encoded = self._code.encode(x, self._gains)
        y: Tensor = _ONEDNN.qlinear_pointwise(encoded, *self._inputs, 1.0, 0, dtype, self._activation, [], "")
        return y


class _Block(nn.Module):
    def __init__(self, block: Block, ranges: _Ranges, dtype: torch.dtype) -> None:
        super().__init__()
        self.norm1, self.norm2, self._head_width, self._dtype = block.norm1, block.norm2, block.head_width, dtype
        q, k, v, out, fc1, fc2 = block.q_proj, block.k_proj, block.v_proj, block.out_proj, block.fc1, block.fc2
        scale, inputs = block.head_width**-0.5, ranges.inputs
        weights, biases = [scale * q.weight, k.weight, v.weight], [scale * q.bias, k.bias, v.bias]
        self.qkv = _Linear(torch.cat(weights), torch.cat(biases), inputs[q])
        self.out = _Linear(out.weight, out.bias, inputs[out])
        # QuickGELU is SiLU between two factors.
        self.fc1 = _Linear(fc1.weight * QUICK_GELU, fc1.bias * QUICK_GELU, inputs[fc1], "swish")
        self.fc2 = _Linear(fc2.weight / QUICK_GELU, fc2.bias, inputs[fc2] * QUICK_GELU)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, N, C). An image at a time, so that its activations stay in the processor's cache."""
        return torch.stack([self._update(own.float()) for own in tokens])

    def _update(self, tokens: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(tokens), self._dtype).unflatten(1, (3, -1, self._head_width)).permute(1, 2, 0, 3)
        # PyTorch's fused attention gains nothing from bf16 on AMD's processors.
        attended = (q @ k.mT).softmax(dim=2) @ v
        tokens = self.out(attended.transpose(0, 1).flatten(1)).add_(tokens)
        updated: Tensor = self.fc2(self.fc1(self.norm2(tokens))).add_(tokens)
        return updated


def can_quantise(network: nn.Module) -> bool:
    """Whether any of a folded network has a form in integers, which this machine can run."""
    return any(isinstance(part, Block) or _is_plain_resnet(part) for part in network.modules()) and _is_supported()


@contextmanager
def calibrated(network: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Run a folded backbone once inside this, on the CPU, and it is in integers afterwards. It gives `dtype`."""
    ranges = _Ranges({}, {})

    def watch(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        ranges.inputs[layer], ranges.outputs[layer] = _extremes(inputs[0]), _extremes(output)

    watched = (part for part in network.modules() if isinstance(part, nn.Conv2d | nn.Linear | BasicBlock | Bottleneck))
    with ExitStack() as hooks:
        for layer in watched:
            hooks.enter_context(layer.register_forward_hook(watch))
        yield
    for parent in list(network.float().modules()):
        for name, part in parent.named_children():
            if isinstance(part, Block):
                setattr(parent, name, _Block(part, ranges, dtype))
            elif _is_plain_resnet(part):
                setattr(parent, name, _ResNet(part, ranges, dtype))


def _extremes(values: Tensor) -> Tensor:
    """(2, C) of (B, N, C) tokens, or (2, 1) of (B, C, H, W) maps."""
    rows = values.flatten(0, 1) if values.dim() == 3 else torch.stack([values.amin(), values.amax()])[:, None]
    return torch.stack([rows.amin(dim=0), rows.amax(dim=0)]).float()


@cache
@torch.no_grad()
def _is_supported() -> bool:
    """Without VNNI, sums of large products saturate. And these operators, of PyTorch's compiler, may not stay."""
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return False
    ones = torch.ones(64, 64)
    try:
        return torch.allclose(_Linear(ones, ones[0], ones[:2])(ones), ones @ ones + 1, rtol=0.01)
    except (AttributeError, RuntimeError, TypeError):
        return False
