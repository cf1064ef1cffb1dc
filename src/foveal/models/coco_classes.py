"""The 80 classes of COCO (Lin et al., 2014), in the order in which models trained on it score them."""

from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

from foveal.core.classes import VOC_SPELLINGS, ClassMap

_CATEGORIES = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
_NAMES_BY_ID = {key: name for key, name in enumerate(_CATEGORIES) if name not in ("__background__", "N/A")}
COCO_CLASSES = ClassMap(tuple(_NAMES_BY_ID.values()), tuple(_NAMES_BY_ID))


def as_in_coco(classes: ClassMap) -> ClassMap:
    """COCO's own names and ids, if these are its classes. D-FINE and RT-DETR publish VOC's spellings and ids from 0."""
    is_coco = tuple(VOC_SPELLINGS.get(name, name) for name in classes.names) == COCO_CLASSES.names
    return COCO_CLASSES if is_coco else classes
