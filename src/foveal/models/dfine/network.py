"""The D-FINE detector."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import msgspec
import torch
from torch import Tensor, nn

from foveal.core.card import Architecture
from foveal.core.instances import Instances
from foveal.core.preprocessing import Preparation
from foveal.geometry.arrays import Ints
from foveal.models.backbones import Backbone
from foveal.models.detector import Detector, Loss, Targets
from foveal.models.dfine.criterion import Criterion
from foveal.models.dfine.decoder import Decoder, Predictions, Proposer, memory_projection
from foveal.models.dfine.denoising import Denoiser
from foveal.models.dfine.encoder import HybridEncoder
from foveal.models.dfine.hgnet import HGNet
from foveal.models.dfine.layers import DeformableAttention
from foveal.models.dfine.masks import MaskCriterion, QueryMaskHead, QueryMasks
from foveal.models.dfine.settings import COCO_ONLY, SIZES, Options, Size
from foveal.models.family import Family, Rules, read_options
from foveal.models.queries.boxes import to_pixels
from foveal.models.queries.matching import Objects


class DFineOutputs(NamedTuple):
    predictions: Predictions
    """With targets: the proposals, the base boxes and each layer's. Without: the last layer's alone."""
    embeddings: Tensor
    """(B, Q, D), the queries after the last layer."""
    size: tuple[int, int]
    denoised: tuple[Predictions, Ints] | None = None
    """The denoising slots' predictions and pairing."""
    masks: QueryMasks | None = None
    """Of the denoising slots, then of the queries."""
    regions: Tensor | None = None


class DFine(Detector):
    mask_head: QueryMaskHead | None
    mask_span = "input within box"  # The loss never looks outside an object's box, so nothing there can be trusted.

    def __init__(
        self, class_count: int, size: Size, options: Options, backbone: Backbone | None = None, masks: bool = False
    ) -> None:
        normalisation = Preparation() if backbone is None else backbone.preparation()
        super().__init__(class_count, msgspec.structs.replace(normalisation, fit="stretch"))
        size = replace(size, spread=options.spread or size.spread)
        levels = len(size.strides)
        self.backbone = front = backbone or HGNet(size.backbone, levels)
        self.encoder = HybridEncoder(size, front.channels[-levels:], front.strides[-levels:])
        self.projections = nn.ModuleList(memory_projection(size) for _ in range(levels))
        self.proposer = Proposer(size, class_count, options.queries)
        self.denoiser = Denoiser(class_count, size.decoder_width, options.denoising)
        self.decoder = Decoder(size, class_count)
        self.criterion = Criterion(self.decoder.bins, options.class_loss)
        self.loss_weights = dict.fromkeys(self.criterion.term_names(options.denoising > 0, masks), 1.0)
        if masks:
            self.mask_head = QueryMaskHead(levels, size.encoder_width, size.decoder_width)
        self.region_channels = front.channels[-levels:]
        self.max_objects = options.queries

    def outputs(self, features: list[Tensor], size: tuple[int, int], targets: Targets | None = None) -> DFineOutputs:
        features = features[-len(self.projections) :]
        encoded, regions = self.encoder(features), self.region_features(features)
        maps = [project(level) for project, level in zip(self.projections, encoded, strict=True)]
        proposals = self.proposer(maps, size)
        content, boxes = proposals.content.detach(), proposals.boxes.detach()
        if targets is None:
            predictions, queries = self.decoder(content, boxes, maps, None, every_layer=False)
            return DFineOutputs(predictions, queries[-1], size, None, self._masks(encoded, queries), regions)
        noisy = self.denoiser(targets, size)
        slots, visible = noisy.boxes.shape[1], noisy.visibility(boxes.shape[1])
        content, boxes = torch.cat([noisy.content, content], dim=1), torch.cat([noisy.boxes, boxes], dim=1)
        joint, queries = self.decoder(content, boxes, maps, visible, every_layer=True)
        from_noise, predictions = joint.split(slots)
        predictions = predictions.preceded_by(proposals.logits, proposals.boxes)
        denoised = (from_noise, noisy.pairing) if self.denoiser.copies else None
        return DFineOutputs(predictions, queries[-1, :, slots:], size, denoised, self._masks(encoded, queries), regions)

    def _masks(self, encoded: list[Tensor], queries: Tensor) -> QueryMasks | None:
        return None if self.mask_head is None else self.mask_head(encoded, queries)

    def losses(self, outputs: DFineOutputs, targets: Targets) -> dict[str, Loss]:
        masks = outputs.masks and MaskCriterion(outputs.masks, targets, outputs.embeddings.shape[1])
        losses = self.criterion(outputs.predictions, Objects.of(targets, outputs.size), outputs.denoised, masks)
        return losses | self.region_losses(outputs, targets)

    def candidates(self, outputs: DFineOutputs) -> tuple[Tensor, Tensor]:
        return to_pixels(outputs.predictions.boxes[-1], outputs.size), outputs.predictions.logits[-1].sigmoid()

    def mask_logits(self, outputs: DFineOutputs, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        assert outputs.masks is not None
        return outputs.masks.of_last_layer(images, sources)

    def embed(
        self, images: Tensor, features: list[Tensor], outputs: DFineOutputs, min_score: float
    ) -> list[tuple[Instances, Tensor]]:
        return [
            (selected.instances(), queries.index_select(0, selected.sources.to(queries.device)))
            for selected, queries in zip(self.select(outputs, min_score), outputs.embeddings, strict=True)
        ]

    def class_tensors(self) -> Iterator[Tensor]:
        for module in (self.proposer.class_head, self.decoder.class_heads, self.denoiser):
            yield from module.parameters()

    def offset_modules(self) -> Iterator[nn.Module]:
        return (module.offsets for module in self.modules() if isinstance(module, DeformableAttention))


def _build(architecture: Architecture, class_count: int, backbone: Backbone | None) -> DFine:
    size, options = SIZES[DFINE.size_of(architecture)], read_options(architecture, Options)
    return DFine(class_count, size, options, backbone, architecture.masks)


DFINE = Family(
    "dfine",
    tuple(SIZES),
    Rules("dfine"),
    _build,
    options=Options,
    published=COCO_ONLY,
    tasks=("detect", "segment", "pose", "obb"),
)
