"""What the engine asks of a detector. Subclass `Detector` to train a network of your own."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from foveal.core.card import Origin
from foveal.core.instances import Instances
from foveal.core.preprocessing import Preparation
from foveal.geometry import BOXES, MASKS, Geometry
from foveal.geometry.arrays import Ints
from foveal.geometry.soft_masks import MaskSpan
from foveal.models.devices import laid_out, to_device
from foveal.models.embeddings import pooled_embeddings
from foveal.models.heads.head import Head
from foveal.models.heads.masks import MaskHead, MaskTargets
from foveal.models.heads.regions import RegionHead
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.overlap import on_regions, unlabelled_classes
from foveal.models.postprocess import USUAL_LIMIT, Selected, nms, top_k

Part = Literal["backbone", "head", "pretrained", "offsets", "tracker", "dictionary"]
Kind = Literal["weight", "bias", "norm"]
_NORMS = (nn.modules.batchnorm._NormBase, nn.LayerNorm, nn.GroupNorm, nn.RMSNorm)


class Role(NamedTuple):
    """What a parameter is for. Recipes set learning rates and decay by role, never by name."""

    part: Part
    kind: Kind

    @property
    def branch(self) -> str:
        """The gradients of each are clipped together."""
        return "tracker" if self.part in ("tracker", "dictionary") else "detector"


@dataclass(frozen=True)
class Loss:
    """One term, before it is normalised: the engine divides `total` by `count` summed over all ranks, at least 1."""

    total: Tensor
    count: Tensor


@dataclass(frozen=True)
class Targets:
    """The objects of B images, padded with zeros to the M >= 1 of the fullest. Real objects come first."""

    boxes: Tensor
    """(B, M, 4) x1, y1, x2, y2 in the input's pixels."""
    classes: Tensor
    """(B, M)."""
    present: Tensor
    """(B, M), false for padding."""
    counts: tuple[int, ...]
    """Objects in each image, known without asking the device."""
    of_heads: Mapping[Geometry, Any] = field(default_factory=dict)
    """What `Head.targets` gave, for each of the detector's heads."""
    centres: Tensor | None = None
    """(B, M, 2) where an assigner takes the objects' centres to be, if not at their boxes'."""
    drop_loss: float | None = None
    """The stage's, for a detector that `takes_drop_loss`."""
    ignored: tuple[Tensor, ...] = ()
    """Each image's (R, 4) ignore regions, such as crowds: neither objects nor background. Empty if no image has any."""
    unlabelled: tuple[tuple[Tensor, Tensor], ...] = ()
    """Each image's (U, 4) parts whose labels leave some classes out, with (U, K) 1 for those. Empty likewise."""

    @classmethod
    def pad(
        cls,
        images: Sequence[Instances],
        device: torch.device | str = "cpu",
        heads: Sequence[Head] = (),
        size: tuple[int, int] = (0, 0),
    ) -> "Targets":
        """Crowds become ignore regions. `heads` also need the input's height and width, as `size`."""
        regions, unlabelled = [objects.regions for objects in images], _unlabelled_parts(images, device)
        ignored: tuple[Tensor, ...] = ()
        if any(lengths := [len(own) for own in regions]):
            ignored = to_device(np.concatenate(regions), device).split_with_sizes(lengths)
        if ignored or unlabelled:
            images = [objects.without_crowds() for objects in images]
        counts = tuple(len(objects) for objects in images)
        present = np.arange(max(1, *counts)) < np.array(counts)[:, None]
        boxes, classes = np.zeros((*present.shape, 4), np.float32), np.zeros(present.shape, np.int64)
        boxes[present] = np.concatenate([objects.boxes for objects in images])
        classes[present] = np.concatenate([objects.classes for objects in images])
        moved = [to_device(array, device) for array in (boxes, classes, present)]
        of_heads = {head.geometry: head.targets(images, size, torch.device(device)) for head in heads}
        return cls(moved[0], moved[1], moved[2], counts, of_heads, ignored=ignored, unlabelled=unlabelled)

    @property
    def masks(self) -> MaskTargets | None:
        return self.of_heads.get(MASKS)

    def places(self) -> Ints:
        """(2, N) the image and slot of each real object, on the host."""
        return np.stack(np.nonzero(np.arange(max(self.counts)) < np.array(self.counts)[:, None]))

    def ignores(self, boxes: Tensor, points: Tensor | None = None) -> Tensor:
        """(B, P) the predictions that no loss may call background: those that lie on an ignore region.

        They have (B, P, 4) boxes and, in a dense head, cells at (P, 2) points.
        """
        return on_regions(self.ignored, boxes, points)

    def background(self, boxes: Tensor, points: Tensor | None = None) -> Tensor | None:
        """(B, P, K or 1) the class scores of those predictions that a loss may push down, or None if it may all.

        It may not on an ignore region, nor for a class that the image's labels leave out. A prediction that is
        assigned an object learns every class, whatever this says: the object is of no other.
        """
        if not (self.ignored or self.unlabelled):
            return None
        clear = ~self.ignores(boxes, points)[..., None]
        return clear & ~unlabelled_classes(self.unlabelled, boxes, points) if self.unlabelled else clear

    def of_images(self, images: slice) -> "Targets":
        """For an assigner: no more padding than those images need, and nothing of the heads."""
        counts = self.counts[images]
        used = (images, slice(max(1, *counts)))
        centres = None if self.centres is None else self.centres[used]
        return Targets(self.boxes[used], self.classes[used], self.present[used], counts, centres=centres)


def _unlabelled_parts(images: Sequence[Instances], device: torch.device | str) -> tuple[tuple[Tensor, Tensor], ...]:
    marked = [own[slice(0) if own.ignored_classes is None else own.ignored_classes.any(axis=1)] for own in images]
    joined, lengths = Instances.concatenate(marked), [len(own) for own in marked]
    if joined.ignored_classes is None or not len(joined):
        return ()
    boxes, classes = (to_device(own.astype(np.float32), device) for own in (joined.boxes, joined.ignored_classes))
    return tuple(zip(boxes.split_with_sizes(lengths), classes.split_with_sizes(lengths), strict=True))


class Detector(nn.Module, ABC):
    """A `backbone`, which turns images into a list of feature maps, and all that follows it.

    The engine may run the backbone apart from the rest, to freeze it and reuse its outputs.
    """

    backbone: nn.Module
    loss_weights: Mapping[str, float]
    """Every term that `losses` can give, with its multiplier: 1, or 0 for a term that a stage must switch on."""
    takes_drop_loss = False
    max_iou: float | None = None
    """The IoU threshold of NMS within each class. With None there is no NMS, and objects are the top-k candidates."""
    mask_span: MaskSpan = "box"
    """What `mask_logits` cover."""
    region_channels: Sequence[int] = ()
    """Of the maps that it passes to `region_features`, finest first."""

    def __init__(self, class_count: int, preparation: Preparation) -> None:
        super().__init__()
        self.class_count = class_count
        self.preparation = preparation
        self.origin = Origin()
        self.max_objects: int | None = None
        """The most objects that the network can report for one image, if it has such a bound, as queries are."""
        self.limit: int | None = USUAL_LIMIT
        """What bounds the work of `decode` in training and scoring. `predict` lifts it."""
        self.mask_head: nn.Module | None = None
        """All that serves masks alone. Setting it makes the detector a segmenter."""
        self.region_head: RegionHead | None = None
        """The head of keypoints or of rotated boxes, which `add_region_head` gives a detector."""
        self.tracker: IdentityDecoder | None = None
        """Put here by a run that trains one."""

    @property
    def heads(self) -> tuple[Head, ...]:
        """One for each geometry beyond boxes. With any, the outputs tell the input's height and width, as `size`."""
        masks = None if self.mask_head is None else MaskHead(self.mask_head, self.mask_logits, self.mask_span)
        return tuple(head for head in (masks, self.region_head) if head is not None)

    def add_region_head(self, head: RegionHead) -> None:
        self.region_head, self.loss_weights = head, {**self.loss_weights, head.loss_name: 1.0}
        self.max_iou = self.max_iou and max(self.max_iou, head.max_iou)

    def region_features(self, maps: Sequence[Tensor]) -> Tensor | None:
        """What the outputs must hold as `regions`, for a region head."""
        return None if self.region_head is None else self.region_head.merge(maps)

    def region_losses(self, outputs: Any, targets: Targets) -> dict[str, Loss]:
        if (head := self.region_head) is None:
            return {}
        return {head.loss_name: Loss(*head.loss(outputs.regions, outputs.size, targets.of_heads[head.geometry]))}

    @property
    def geometries(self) -> tuple[Geometry, ...]:
        return (BOXES, *(head.geometry for head in self.heads))

    @abstractmethod
    def outputs(self, features: list[Tensor], size: tuple[int, int], targets: Targets | None = None) -> Any:
        """Raw outputs from the backbone's maps of (height, width) inputs. Targets are given only in training."""

    @abstractmethod
    def losses(self, outputs: Any, targets: Targets) -> dict[str, Loss]:
        """Named terms, to be summed. Called outside mixed precision: cast outputs with `.float()`.

        Every trainable parameter must reach some term, even in a batch with no objects.
        """

    def candidates(self, outputs: Any) -> tuple[Tensor, Tensor]:
        """(B, P, 4) boxes in the input's pixels and their (B, P, K) scores, from which objects are selected.

        A detector that cannot say this overrides `decode` instead, and then cannot be exported.
        """
        raise NotImplementedError(f"{type(self).__name__} must define either `candidates` or `decode`")

    def mask_logits(self, outputs: Any, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        """A segmenter's (B, N, h, w) masks, for the (B, N) candidates with (B, N, 4) boxes selected in some images."""
        raise NotImplementedError(f"{type(self).__name__} has a mask head, so it must define `mask_logits`")

    def select(self, outputs: Any, min_score: float) -> list[Selected]:
        boxes, scores = self.candidates(outputs)
        if self.max_iou is None:
            return top_k(boxes, scores, min_score, self.max_objects or self.limit)
        images = zip(boxes, scores, strict=True)
        return [nms(*image, min_score, self.max_iou, self.limit).first(self.max_objects) for image in images]

    def decode(self, outputs: Any, min_score: float) -> list[Instances]:
        """Each image's scored objects in the input's pixels, by falling confidence."""
        heads, device, found = self.heads, next(self.parameters(), torch.empty(0)).device, []
        for image, selected in enumerate(self.select(outputs, min_score)):
            if any(head.costly for head in heads):
                selected = selected.thinned(self.limit)
            objects = selected.instances()
            for head in heads:
                objects = head.applied(outputs, image, selected, objects, min_score, device)
            found.append(objects)
        return found

    def embed(
        self, images: Tensor, features: list[Tensor], outputs: Any, min_score: float
    ) -> list[tuple[Instances, Tensor]]:
        """What `decode` gives, with (N, D) embeddings for a tracker: by default, pooled from the backbone's maps."""
        found = self.decode(outputs, min_score)
        return list(zip(found, pooled_embeddings(images, features, found), strict=True))

    def forward(self, images: Tensor, targets: Targets | None = None) -> Any:
        """Raw outputs for (B, 3, H, W) normalised images."""
        return self.outputs(self.backbone(images), (images.shape[2], images.shape[3]), targets)

    def normalise(self, pixels: Tensor) -> Tensor:
        """(B, H, W, 3) 8-bit RGB to (B, 3, H, W) network input, in the device's layout."""
        if self.preparation.channels == "bgr":
            pixels = pixels.flip(3)
        mean, std = to_device(torch.tensor([self.preparation.mean, self.preparation.std]), pixels.device)
        return laid_out(pixels.float().sub_(mean).div_(std).permute(0, 3, 1, 2))

    def example_input(self) -> Tensor:
        """One small fixed image of noise, normalised and on the model's device, to trace the network with."""
        pixels = np.random.default_rng(0).integers(256, size=(1, 64, 64, 3), dtype=np.uint8)
        return self.normalise(torch.from_numpy(pixels).to(next(self.parameters()).device))

    def set_class_counts(self, counts: Tensor) -> None:
        """Told once, before a run's first step, how many training objects each of the (K,) classes has."""

    def fixed_options(self) -> dict[str, Any]:
        """Settings that follow the number of classes unless given, and so must be kept when it changes."""
        return {}

    def class_tensors(self) -> Iterator[Tensor]:
        """The tensors whose first `class_count` rows belong to one class each. Fine-tuning remaps those rows."""
        return iter(())

    def new_class_rows(self) -> Iterator[Tensor]:
        """Where a new class starts in each class tensor: at the mean, which answers to objects more than background."""
        return (tensor[: self.class_count].mean(dim=0) for tensor in self.class_tensors())

    def offset_modules(self) -> Iterator[nn.Module]:
        """Layers that predict where attention samples, which some recipes train more slowly."""
        return iter(())

    def roles(self) -> dict[str, Role]:
        """The role of every parameter, by its name."""
        parts: dict[Tensor, Part] = dict.fromkeys(self.backbone.parameters(), "backbone")
        parts |= {parameter: "offsets" for module in self.offset_modules() for parameter in module.parameters()}
        if self.tracker is not None:
            parts |= dict.fromkeys(self.tracker.parameters(), "tracker")
            parts |= {tensor: "dictionary" for module in self.tracker.id_modules() for tensor in module.parameters()}
        kinds: dict[Tensor, Kind] = {}
        for module in self.modules():
            for parameter in module.parameters(recurse=False):
                if parameter is getattr(module, "bias", None):
                    kinds[parameter] = "bias"
                elif isinstance(module, _NORMS):
                    kinds[parameter] = "norm"
                else:
                    kinds[parameter] = "weight" if parameter.ndim > 1 else "bias"
        return {name: Role(parts.get(tensor, "head"), kinds[tensor]) for name, tensor in self.named_parameters()}
