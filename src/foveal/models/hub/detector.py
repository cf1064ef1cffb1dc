"""A transformers network of the DETR family as a Foveal detector."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from foveal.core.card import Architecture
from foveal.core.errors import InputError
from foveal.core.preprocessing import Preparation
from foveal.core.settings import Count, Settings
from foveal.models.backbones import Backbone
from foveal.models.detector import Detector, Loss, Targets
from foveal.models.family import Family, FineTuning, Rules, read_options
from foveal.models.hub.criterion import AUXILIARY_TERMS, TERMS, class_scores, set_losses
from foveal.models.hub.kinds import Kind, kind_of
from foveal.models.hub.networks import class_parameters, new_network
from foveal.models.hub.splitting import DetachedBackbone, carrier
from foveal.models.queries.boxes import to_pixels
from foveal.models.queries.matching import Objects

_MAX_IOU = 0.5


class HubOptions(Settings, frozen=True):
    config: dict[str, Any]
    """transformers' settings, less the classes."""
    preparation: Preparation
    matches: Count = 1
    """The queries that learn each object. Several learn in far fewer steps than one, but need NMS."""


class HubOutputs(NamedTuple):
    logits: Tensor
    """(S, B, Q, K), the final prediction last. Without targets it is the only one."""
    boxes: Tensor
    """(S, B, Q, 4) centred."""
    size: tuple[int, int]


class HubDetector(Detector):
    max_objects: int

    def __init__(self, network: Any, kind: Kind, class_count: int, preparation: Preparation, matches: int = 1) -> None:
        super().__init__(class_count, preparation)
        self.kind, self.matches = kind, matches
        self.max_iou = _MAX_IOU if matches > 1 else None
        self.backbone = DetachedBackbone(network, kind)
        self.network = network
        self.network.loss_function = _hand_back_layers
        config = self.network.config
        self.max_objects = config.num_detection_tokens if kind.reads == "tokens" else config.num_queries
        # DETR's own switch for auxiliary losses would put a norm between its layers, and so change its predictions.
        self._taps_layers = config.model_type == "detr" and matches > 1 and not config.auxiliary_loss
        has_auxiliary = config.auxiliary_loss or self._taps_layers
        self.loss_weights = dict.fromkeys(TERMS + AUXILIARY_TERMS if has_auxiliary else TERMS, 1.0)
        self.register_state_dict_post_hook(_drop_aliases)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_restore_aliases)  # type: ignore[no-untyped-call]
        self.train()

    def outputs(self, features: list[Tensor], size: tuple[int, int], targets: Targets | None = None) -> HubOutputs:
        if self.kind.proposes and sum(level[0, 0].numel() for level in features) < self.max_objects:
            cause = f"an input of {size[1]}x{size[0]} has fewer cells than this model's {self.max_objects} queries"
            raise InputError(cause, "Pass a larger --size.")
        by_layer = targets is not None and self.network.config.auxiliary_loss
        # transformers would do the box arithmetic in half precision too, which rounds boxes by several pixels.
        with torch.autocast(features[0].device.type, enabled=False):
            images = carrier([level.float() for level in features], size)
            if targets is not None and self._taps_layers:
                return HubOutputs(*_of_every_layer(self.network, images), size)
            output = self.network(images, labels=[] if by_layer and not self.kind.proposes else None)
        if not by_layer:
            return HubOutputs(output.logits[None], output.pred_boxes[None], size)
        if not self.kind.proposes:
            logits, boxes = output.auxiliary_outputs
            return HubOutputs(logits, boxes, size)
        logits = torch.cat([output.enc_topk_logits[None], output.intermediate_logits.transpose(0, 1)])
        boxes = torch.cat([output.enc_topk_bboxes[None], output.intermediate_reference_points.transpose(0, 1)])
        return HubOutputs(logits, boxes, size)

    def losses(self, outputs: HubOutputs, targets: Targets) -> dict[str, Loss]:
        objects = Objects.of(targets, outputs.size)
        losses = set_losses(outputs.logits, outputs.boxes, objects, self.kind.scoring, self.matches)
        # Some kinds hold layers that they never run, or skip layers at random; distributed training refuses both.
        touch = torch.stack([tensor[None][:0].sum() for tensor in self.parameters()]).sum()
        losses["class"] = Loss(losses["class"].total + touch, losses["class"].count)
        return {name: losses[name] for name in self.loss_weights}

    def candidates(self, outputs: HubOutputs) -> tuple[Tensor, Tensor]:
        scores = class_scores(outputs.logits[-1], self.kind.scoring)
        if self.kind.scoring == "softmax" and self.matches == 1:
            scores = scores.masked_fill(scores < scores.amax(dim=2, keepdim=True), -1)
        return to_pixels(outputs.boxes[-1], outputs.size), scores

    def example_input(self) -> Tensor:
        """Tiled until it has a cell at stride 16 for each query, where the queries start from cells."""
        example = super().example_input()
        tiles = math.ceil(16 * math.sqrt(self.max_objects) / example.shape[2]) if self.kind.proposes else 1
        return example.tile(tiles, tiles)

    def class_tensors(self) -> Iterator[Tensor]:
        return class_parameters(self.network)

    def new_class_rows(self) -> Iterator[Tensor]:
        """In a softmax the mean class is far less likely than no object, so its bias rises to that of any object."""
        if self.kind.scoring != "softmax":
            return super().new_class_rows()
        weight, bias = super().new_class_rows()
        logits = self.eval()(self.example_input()).logits[..., :-1]
        return iter((weight, bias + (logits.logsumexp(dim=-1) - logits.mean(dim=-1)).mean()))

    def offset_modules(self) -> Iterator[nn.Module]:
        names = ("sampling_offsets", "reference_points")
        return (module for name, module in self.network.named_modules() if name.endswith(names))


def _of_every_layer(detr: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    """The (S, B, Q, K) logits and (S, B, Q, 4) boxes that DETR's heads give after each of its S decoder layers."""
    output = detr.model(images, output_hidden_states=True)
    earlier = map(detr.model.decoder.layernorm, output.decoder_hidden_states[1:-1])
    queries = torch.stack([*earlier, output.last_hidden_state])
    return detr.class_labels_classifier(queries), detr.bbox_predictor(queries).sigmoid()


def _hand_back_layers(
    logits: Tensor, labels: object, device: object, boxes: Tensor, config: object, all_logits: Tensor, all_boxes: Tensor
) -> tuple[None, None, tuple[Tensor, Tensor]]:
    """In place of transformers' loss, which alone is shown every layer's logits and boxes."""
    return None, None, (torch.cat([all_logits[:-1], logits[None]]), torch.cat([all_boxes[:-1], boxes[None]]))


def _aliases(module: nn.Module) -> Iterator[tuple[str, str]]:
    """The later names of parameters that layers share, each with the first. Safetensors stores a tensor once."""
    first_names = {tensor: name for name, tensor in module.named_parameters()}
    for name, tensor in module.named_parameters(remove_duplicate=False):
        if name != first_names[tensor]:
            yield name, first_names[tensor]


def _drop_aliases(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    for alias, _name in _aliases(module):
        del state[prefix + alias]


def _restore_aliases(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    state.update({prefix + alias: state[prefix + name] for alias, name in _aliases(module) if prefix + name in state})


def _build(architecture: Architecture, class_count: int, backbone: Backbone | None) -> HubDetector:
    if backbone is not None:
        raise InputError("a hub model keeps its own backbone", "Leave out --backbone.")
    options = read_options(architecture, HubOptions)
    kind, network = kind_of(options.config), new_network(options.config, class_count)
    return HubDetector(network, kind, class_count, options.preparation, options.matches)


def _fine_tuning(architecture: Architecture, is_cpu: bool) -> FineTuning:
    kind = kind_of(read_options(architecture, HubOptions).config)
    return FineTuning({"matches": kind.tuning_matches}, kind.cpu_rules if is_cpu else None)


HUB = Family("hub", (), Rules("detr"), _build, HubOptions, fine_tuning=_fine_tuning)
