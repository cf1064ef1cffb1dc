"""The models that Foveal can build, by name."""

from foveal.core.card import BOXES_ONLY, Architecture
from foveal.core.errors import InputError, suggest
from foveal.models.backbones import build_backbone, short_name
from foveal.models.detector import Detector
from foveal.models.dfine.network import DFINE
from foveal.models.family import Family, read_options
from foveal.models.heads.keypoints import KeypointHead
from foveal.models.heads.rotated import RotatedBoxHead
from foveal.models.hub.detector import HUB
from foveal.models.motip.boxes_only import MOTIP
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.owlvit.network import OWLVIT
from foveal.models.quick.network import BACKBONES, QUICK
from foveal.models.rtmdet.instances import RTMDET_INS
from foveal.models.rtmdet.network import RTMDET
from foveal.models.yolov8.network import YOLOV8
from foveal.models.yolox.network import YOLOX

FAMILIES = (QUICK, OWLVIT, YOLOX, YOLOV8, RTMDET, RTMDET_INS, DFINE)


def model_names() -> list[str]:
    return [f"{family.name}-{size}" for family in FAMILIES for size in family.sizes]


def families_for(task: str) -> str:
    """A sentence that names those which can learn it."""
    names = dict.fromkeys(family.name for family in FAMILIES if task in family.tasks)
    return f"These families take --task {task}: {', '.join(names)}."


def family_of(name: str) -> Family:
    for family in FAMILIES:
        if name in (f"{family.name}-{size}" for size in family.sizes):
            return family
    if name == QUICK.name or name.startswith(f"{QUICK.name}-"):
        return QUICK
    if name == HUB.name:
        return HUB
    if name == BOXES_ONLY:
        return MOTIP
    remedy = f"{suggest(name, [*model_names(), BOXES_ONLY])} `foveal models` lists them."
    raise InputError(f"there is no model named {name!r}", remedy)


def name_architecture(name: str, backbone: str | None = None) -> Architecture:
    """The architecture that `--model` and `--backbone` ask for. A quick model's size is its backbone."""
    if name == HUB.name:
        raise InputError("a hub model goes by its source", "Name it as hf:OWNER/NAME, or by its folder.")
    if (family := family_of(name)) is not QUICK:
        return Architecture(name, backbone and short_name(backbone), masks=family.tasks == ("segment",))
    size = name.removeprefix(QUICK.name).removeprefix("-") or QUICK.sizes[0]
    backbone = short_name(backbone or size)
    return Architecture(f"{QUICK.name}-{backbone.partition('.')[0]}", BACKBONES.get(backbone, backbone))


def build_detector(architecture: Architecture, class_count: int, pretrained: bool = False) -> Detector:
    """A new detector. With `pretrained`, a backbone that the architecture names gets its published weights."""
    family = family_of(architecture.name)
    is_fine = getattr(read_options(architecture, family.options), "fine", False)
    backbone = build_backbone(architecture.backbone, pretrained, is_fine=is_fine) if architecture.backbone else None
    detector = family.build(architecture, class_count, backbone)
    if architecture.keypoints:
        detector.add_region_head(KeypointHead(detector.region_channels, architecture.keypoints))
    if architecture.rotated_boxes:
        detector.add_region_head(RotatedBoxHead(detector.region_channels))
    if backbone is not None:
        detector.origin = backbone.origin
    if architecture.tracker:
        detector.tracker = IdentityDecoder(architecture.tracker)
    return detector
