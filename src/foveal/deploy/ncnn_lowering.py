"""The operators that ncnn lacks, spelt with those that it has. Every shape is fixed, and indices are floats."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import torchvision.ops  # noqa: F401 (it registers roi_align)
from torch import Tensor, fx, nn

aten = torch.ops.aten
_RESHAPES = aten.alias, aten.flatten, aten.reshape, aten.squeeze, aten.unflatten, aten.unsqueeze, aten.view
_STEEP = 1e6
"""Makes a ramp into a step."""


def _shape(tensor: Tensor) -> list[int]:
    """As numbers: while tracing, each side is a tensor."""
    return [int(side) for side in tensor.shape]


def _positions(like: Tensor, dim: int) -> Tensor:
    """0, 1, 2 and so on along one dimension, ready to broadcast."""
    shape = [side if axis == dim % like.ndim else 1 for axis, side in enumerate(_shape(like))]
    return torch.arange(float(shape[dim])).reshape(shape)


def _one_hot(index: Tensor, like: Tensor, dim: int) -> Tensor:
    return (1 - (index - _positions(like, dim)).abs()).relu()


def _gather(values: Tensor, dim: int, index: Tensor) -> Any:
    if _shape(index)[dim] != 1:
        return NotImplemented
    return (values * _one_hot(index, values, dim)).sum(dim, keepdim=True)


def _index(values: Tensor, indices: Sequence[Tensor | None]) -> Any:
    """Rows, as a product with a matrix that has a 1 for each."""
    index, *others = indices
    if others or index is None:
        return NotImplemented
    count, *rest = _shape(values)
    chosen = (1 - (index.reshape(-1, 1) - torch.arange(float(count))[None]).abs()).relu()
    return (chosen @ values.reshape(count, -1)).reshape(*_shape(index), *rest)


def _scatter(values: Tensor, dim: int, index: Tensor, source: Tensor) -> Any:
    if _shape(index)[dim] != 1:
        return NotImplemented
    chosen = _one_hot(index, values, dim)
    return values * (1 - chosen) + source * chosen


def _max(values: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """With the first place that holds it: every lesser value's place is moved past the end."""
    best = values.amax(dim, keepdim=True)
    places = (_positions(values, dim) + _shape(values)[dim] * (best - values).ceil()).amin(dim, keepdim=keepdim)
    return best if keepdim else best.squeeze(dim), places


def _log_softmax(values: Tensor, dim: int) -> Tensor:
    lowered = values - values.amax(dim, keepdim=True)
    return lowered - lowered.exp().sum(dim, keepdim=True).log()


def _norm(values: Tensor, order: float = 2, dims: list[int] | None = None, keepdim: bool = False) -> Any:
    """pnnx would turn `F.normalize` into a layer that reduces over the wrong axis of a matrix."""
    return (values * values).sum(dims, keepdim).sqrt() if order == 2 else NotImplemented


def _slice(maps: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    """Every other row or column of (B, C, H, W) maps is a pooling of single cells."""
    if step == 1 or maps.ndim != 4 or dim < 2:
        return NotImplemented
    return F.max_pool2d(aten.slice(maps, dim, start, end), 1, (step, 1) if dim == 2 else (1, step))


def _roi_align(
    maps: Tensor, regions: Tensor, scale: float, rows: int, columns: int, samples: int, aligned: bool
) -> Any:
    """(N, C, rows, columns) of (N, 5) regions in one image's (1, C, H, W) maps."""
    if samples != 1 or not aligned:
        return NotImplemented
    count, (_, channels, height, width) = _shape(regions)[0], _shape(maps)
    y, x = torch.meshgrid((torch.arange(rows) + 0.5) / rows, (torch.arange(columns) + 0.5) / columns, indexing="ij")
    none, sides = torch.zeros_like(x), torch.tensor([width, height])
    # Each cell's x and y, as weights of the box's four edges.
    weights = torch.stack([1 - x, none, x, none, none, 1 - y, none, y], dim=2).reshape(-1, 2, 4)
    weights = (weights * (2 * scale / sides)[:, None]).reshape(-1, 4)
    grid = F.linear(regions[:, 1:], weights).reshape(1, count, rows * columns, 2) - 1
    # It repeats the border for half a cell past the map, and is 0 beyond.
    inside = ((1 + 1 / sides - grid.abs()) * _STEEP).clamp(0, 1).amin(3).unsqueeze(1)
    crops = F.grid_sample(maps, grid, padding_mode="border", align_corners=False) * inside
    return crops.permute(0, 2, 1, 3).reshape(count, channels, rows, columns)


_LOWERINGS: dict[Any, Callable[..., Any]] = {
    aten._assert_tensor_metadata.default: lambda *_, **__: None,
    aten.clamp_min.default: lambda tensor, least: tensor.clamp(min=least),
    aten.contiguous.default: lambda tensor, **_: tensor,
    aten.to.dtype: lambda tensor, *_, **__: tensor,
    aten.view.default: torch.reshape,
    aten.view_as.default: lambda tensor, other: tensor.reshape(_shape(other)),
    aten.expand_as.default: lambda tensor, other: tensor.expand(_shape(other)),
    aten.gather.default: _gather,
    aten.index.Tensor: _index,
    aten.argmax.default: lambda *arguments: _max(*arguments)[1],
    aten.gt.Tensor: lambda first, second: (first - second).clamp(0, 1).ceil(),
    aten.log_softmax.int: _log_softmax,
    aten.zeros_like.default: lambda tensor, **_: torch.zeros(_shape(tensor)),
    aten.linalg_vector_norm.default: _norm,
    aten.max.dim: _max,
    aten.scatter.src: _scatter,
    aten.slice.Tensor: _slice,
    torch.ops.torchvision.roi_align.default: _roi_align,
}


class _Lowering(fx.Interpreter):
    def __init__(self, network: fx.GraphModule) -> None:
        super().__init__(network, garbage_collect_values=False)
        self._varying: set[fx.Node] = set()

    def run_node(self, node: fx.Node) -> Any:
        """What does not depend on the inputs stays as it is, because pnnx works that out once."""
        if node.op != "placeholder" and self._varying.isdisjoint(node.all_input_nodes):
            return super().run_node(node)
        self._varying.add(node)
        arguments, options = self.fetch_args_kwargs_from_env(node)
        lowered: Any = NotImplemented
        if any(_is_squeezed(own.meta["shape"]) for own in (node, *node.all_input_nodes)):
            lowered = _squeezed(node, arguments, options)
        elif node.target in _LOWERINGS:
            lowered = _LOWERINGS[node.target](*arguments, **options)
        elif node.target is aten.unbind.int and node.all_input_nodes[0].target is aten.permute.default:
            permuted, _ = self.fetch_args_kwargs_from_env(node.all_input_nodes[0])
            lowered = _unbind_permuted(*permuted, *arguments[1:])
        return super().run_node(node) if lowered is NotImplemented else lowered


def _is_squeezed(shape: Any) -> bool:
    """ncnn holds four dimensions, so a (1, 1, A, B, C) tensor, of one image and one object, goes without its first."""
    return isinstance(shape, torch.Size) and len(shape) == 5 and shape[:2] == (1, 1)


def _squeezed(node: fx.Node, arguments: Sequence[Any], options: dict[str, Any]) -> Any:
    """A node with such an input or output. Dimensions that are counted from the last mean the same either way."""

    def fitted(result: Tensor, shape: torch.Size) -> Tensor:
        wanted = list(shape[_is_squeezed(shape) :])
        return result if _shape(result) == wanted else result.reshape(wanted)

    operator, shape = node.target, node.meta["shape"]
    if not isinstance(operator, torch._ops.OpOverload) or shape is None:
        return NotImplemented
    if operator.overloadpacket in _RESHAPES:
        return fitted(arguments[0], shape)
    names = [argument.name for argument in operator._schema.arguments]
    given = dict(zip(names, arguments, strict=False)) | options
    if isinstance(dim := given.get("dim"), int) and dim >= 0:
        given["dim"] = dim - len(node.all_input_nodes[0].meta["shape"]) - (operator is aten.stack.default)
    result = operator(*list(given.values())[: len(arguments)], **{name: given[name] for name in options})
    return fitted(result, shape) if isinstance(result, Tensor) else list(map(fitted, result, shape))


def _unbind_permuted(tensor: Tensor, order: Sequence[int], dim: int = 0) -> list[Tensor]:
    """Splits first. Attention otherwise has five dimensions with the batch among them, and ncnn holds four."""
    axis = order[dim]
    return [part.permute([own - (own > axis) for own in order if own != axis]) for part in tensor.unbind(axis)]


class Lowered(nn.Module):
    def __init__(self, network: fx.GraphModule) -> None:
        super().__init__()
        self.network = network
        for node in network.graph.nodes:  # Read while tracing, the shapes of these stand-ins would join the trace.
            node.meta["shape"] = fx.node.map_aggregate(node.meta.get("val"), lambda own: getattr(own, "shape", None))

    def forward(self, *inputs: Tensor) -> Any:
        return _Lowering(self.network).run(*inputs)
