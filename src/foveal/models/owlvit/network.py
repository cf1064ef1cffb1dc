"""OWL-ViT as a detector of fixed classes. Its own heads are tuned, and light new ones add what its patches miss."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import timm
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from foveal.core.card import Architecture
from foveal.core.errors import InputError
from foveal.core.preprocessing import Preparation
from foveal.models.backbones import WITHOUT_WEIGHTS, Backbone
from foveal.models.dense.assignment import Assignment, rows_at, settle_claims
from foveal.models.dense.soft_labels import class_weights_for, quality_focal_loss
from foveal.models.detector import Detector, Loss, Role, Targets
from foveal.models.devices import laid_out
from foveal.models.download import downloading
from foveal.models.family import Caching, Family, Rules
from foveal.models.overlap import giou, iou
from foveal.models.owlvit.encoders import CANVAS, GRID, PATCH, Dimensions, ImageEncoder
from foveal.models.owlvit.published import ORIGIN, Checkpoint
from foveal.models.owlvit.refiner import BoxRefiner
from foveal.models.quick.masks import BoxMasks

DIMENSIONS = Dimensions()
DETAIL, _DETAIL_STRIDE = "resnet18.a1_in1k", 8
PREPARATION = Preparation(size=(CANVAS, CANVAS), mean=(122.771, 116.746, 104.094), std=(68.5005, 66.6322, 70.3232))
_MOST_PATCHES, _LEAST_GIOU = 3, 0.5
"""An object is learnt by the patch whose box fits it best, and by the next ones if theirs fit this well."""


class Encoders(nn.Module):
    """Gives OWL-ViT's tokens and, for edges and masks, the map of a ResNet's first half."""

    def __init__(self, dimensions: Dimensions) -> None:
        super().__init__()
        self.image, self.detail = ImageEncoder(dimensions), _detail(pretrained=False)

    def forward(self, images: Tensor) -> list[Tensor]:
        return [laid_out(self.image(images).permute(0, 3, 1, 2)), *self.detail(images)]


def _detail(pretrained: bool) -> "timm.models.FeatureListNet":
    return timm.create_model(DETAIL, pretrained=pretrained, features_only=True, out_indices=(2,))


class BoxHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dense0, self.dense1, self.dense2 = nn.Linear(width, width), nn.Linear(width, width), nn.Linear(width, 4)

    def forward(self, tokens: Tensor, priors: Tensor) -> Tensor:
        """(B, P, 4) boxes in pixels, from (B, P, C) tokens and the logits of their patches' own boxes."""
        logits = self.dense2(F.gelu(self.dense1(F.gelu(self.dense0(tokens))))).float() + priors
        centres, sides = (CANVAS * logits.sigmoid()).chunk(2, dim=2)
        return torch.cat([centres - sides / 2, centres + sides / 2], dim=2)


class ClassHead(nn.Module):
    def __init__(self, width: int, text_width: int) -> None:
        super().__init__()
        self.dense0 = nn.Linear(width, text_width)
        self.logit_shift, self.logit_scale = nn.Linear(width, 1), nn.Linear(width, 1)

    def forward(self, tokens: Tensor, queries: Tensor) -> Tensor:
        """(B, P, K) logits, from (B, P, C) tokens and (K, D) class vectors."""
        likeness = self.embed(tokens) @ queries.T
        logits: Tensor = (likeness + self.logit_shift(tokens)) * (F.elu(self.logit_scale(tokens)) + 1)
        return logits.float()

    def embed(self, tokens: Tensor) -> Tensor:
        """(B, P, D) unit vectors, in the space of the class vectors."""
        return F.normalize(self.dense0(tokens), dim=2)


class OwlOutputs(NamedTuple):
    logits: Tensor
    """(B, P, K)."""
    boxes: Tensor
    """(B, P, 4), with no gradient: the loss works out again the few that need one."""
    tokens: Tensor
    priors: Tensor
    """(P, 4)."""
    detail: Tensor
    size: tuple[int, int]
    regions: Tensor | None = None


class OwlVit(Detector):
    backbone: Encoders
    mask_head: BoxMasks | None
    max_iou = 0.5

    def __init__(self, class_count: int, masks: bool = False) -> None:
        super().__init__(class_count, PREPARATION)
        width, text_width = DIMENSIONS.image_width, DIMENSIONS.text_width
        self.loss_weights = {"class": 1.0, "box": 1.0, "refine": 1.0}
        self.backbone = Encoders(DIMENSIONS)
        self.box_head, self.class_head = BoxHead(width), ClassHead(width, text_width)
        self.queries = nn.Parameter(F.normalize(torch.randn(class_count, text_width), dim=1))
        self.shared_query = nn.Parameter(torch.zeros(text_width))
        """What the classes have in common, which a rare one thus learns from the others."""
        self.class_bias = nn.Parameter(torch.zeros(class_count))
        self.class_weights = nn.Buffer(torch.ones(class_count))
        (channels,) = self.backbone.detail.feature_info.channels()
        self.refiner = BoxRefiner(channels, _DETAIL_STRIDE)
        self.region_channels = channels, width
        if masks:
            self.mask_head = BoxMasks(channels, _DETAIL_STRIDE)
            self.loss_weights = {**self.loss_weights, "mask": 1.0}

    def outputs(self, features: list[Tensor], size: tuple[int, int], targets: Targets | None = None) -> OwlOutputs:
        patches, detail = features
        tokens, priors = patches.permute(0, 2, 3, 1).flatten(1, 2), box_priors(size, patches.device)
        logits = self.class_head(tokens, self.queries + self.shared_query) + self.class_bias
        with torch.no_grad():
            boxes = self.box_head(tokens, priors)
        return OwlOutputs(logits, boxes, tokens, priors, detail, size, self.region_features([detail, patches]))

    def losses(self, outputs: OwlOutputs, targets: Targets) -> dict[str, Loss]:
        assignment, detail = _assign(outputs.boxes, targets), outputs.detail.float()
        own_class = F.one_hot(targets.classes.gather(1, assignment.objects), self.class_count)
        classes = quality_focal_loss(outputs.logits, own_class * assignment.quality[..., None])
        counted = assignment.counted(outputs.boxes, None, targets)
        classes = (classes if counted is None else classes * counted) @ self.class_weights
        patches, few = assignment.narrowed(_MOST_PATCHES * targets.boxes.shape[1])
        boxes = self.box_head(rows_at(outputs.tokens, patches).float(), outputs.priors[patches])
        misfit, count = few.positive * (1 - giou(boxes, few.boxes(targets))), few.positive.sum().float()
        losses = {"class": Loss(classes.sum(), count), "box": Loss(2 * misfit.sum(), count)}
        losses["refine"] = self.refiner.loss(detail, targets)
        if self.mask_head is not None and targets.masks is not None:
            losses["mask"] = self.mask_head.trained_on(detail, targets.masks).loss()
        return losses | self.region_losses(outputs, targets)

    def candidates(self, outputs: OwlOutputs) -> tuple[Tensor, Tensor]:
        """The two estimates of a box err independently, so their mean is better than either."""
        return (outputs.boxes + self.refiner(outputs.detail, outputs.boxes)) / 2, outputs.logits.sigmoid()

    def mask_logits(self, outputs: OwlOutputs, images: slice, sources: Tensor, boxes: Tensor) -> Tensor:
        assert self.mask_head is not None
        return self.mask_head.of_images(outputs.detail[images], boxes)

    def class_tensors(self) -> Iterator[Tensor]:
        return iter([self.queries, self.class_bias, self.class_weights])

    def set_class_counts(self, counts: Tensor) -> None:
        self.class_weights.copy_(class_weights_for(counts))

    def roles(self) -> dict[str, Role]:
        roles = super().roles() | {"queries": Role("head", "bias")}
        tuned = (name for name in roles if name.startswith(("box_head.", "class_head.")))
        return roles | {name: Role("pretrained", roles[name].kind) for name in tuned}


def box_priors(size: tuple[int, int], device: torch.device) -> Tensor:
    """(P, 4) the logits of a box of a patch's size at each patch's bottom right corner, as shares of the canvas."""
    rows, columns = (torch.arange(1, side // PATCH + 1, device=device) / GRID for side in size)
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    shares = torch.stack([x, y, torch.full_like(x, 1 / GRID), torch.full_like(x, 1 / GRID)], dim=2).flatten(0, 1)
    return (shares + 1e-4).log() - (1 + 1e-4 - shares).log()


@torch.no_grad()
def _assign(boxes: Tensor, targets: Targets) -> Assignment:
    fits = giou(targets.boxes[:, :, None], boxes[:, None]).where(targets.present[..., None], -2)
    best, patches = fits.topk(min(_MOST_PATCHES, boxes.shape[1]))
    claimed = ((best > _LEAST_GIOU) | (best == best[..., :1])) & targets.present[..., None]
    objects, positive = settle_claims(patches, claimed, fits)
    return Assignment(objects, positive, positive * iou(boxes, rows_at(targets.boxes, objects)))


def _build(architecture: Architecture, class_count: int, backbone: Backbone | None) -> OwlVit:
    if backbone is not None:
        raise InputError(f"{architecture.name} has a backbone of its own", "Leave --backbone out.")
    return OwlVit(class_count, architecture.masks)


@torch.no_grad()
def _start(detector: Detector, class_names: Sequence[str]) -> None:
    assert isinstance(detector, OwlVit)
    with downloading(f"timm/{DETAIL}", WITHOUT_WEIGHTS):
        detector.backbone.detail = _detail(pretrained=True)
    checkpoint = Checkpoint(WITHOUT_WEIGHTS)
    checkpoint.fill(
        {"image": detector.backbone.image, "box_head": detector.box_head, "class_head": detector.class_head}
    )
    detector.queries.copy_(checkpoint.queries(class_names, DIMENSIONS))
    detector.origin = ORIGIN


# It detects already, so it gains more from a sharp view of a few images than from many.
_CACHING = Caching(
    share=0.6,
    share_with_heads=0.45,
    passes=13,
    samples=5000,
    ample_pixels=96,
    enlargement=2,
    ample_views=lambda images, classes: min(2 * images, max(60, 20 * classes)),
)
OWLVIT = Family(
    "quick",
    ("owlvit",),
    Rules("owlvit", "motip-quick", (320, 416, 512, 640, 768), CANVAS, least_pixels=0, caching=_CACHING),
    _build,
    published={"owlvit": ORIGIN},
    tasks=("detect", "segment", "pose", "obb"),
    start=_start,
)
