"""The 80 classes of COCO (Lin et al., 2014), in the order in which models trained on it score them."""

from foveal.core.classes import VOC_SPELLINGS, ClassMap

_NAMES = (
    "person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant, stop sign, "
    "parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe, backpack, umbrella, "
    "handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat, baseball glove, skateboard, "
    "surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl, banana, apple, sandwich, orange, "
    "broccoli, carrot, hot dog, pizza, donut, cake, chair, couch, potted plant, bed, dining table, toilet, tv, "
    "laptop, mouse, remote, keyboard, cell phone, microwave, oven, toaster, sink, refrigerator, book, clock, vase, "
    "scissors, teddy bear, hair drier, toothbrush"
)
_UNUSED_IDS = {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}

COCO_CLASSES = ClassMap(tuple(_NAMES.split(", ")), tuple(sorted(set(range(1, 91)) - _UNUSED_IDS)))


def as_in_coco(classes: ClassMap) -> ClassMap:
    """COCO's own names and ids, if these are its classes. D-FINE and RT-DETR publish VOC's spellings and ids from 0."""
    is_coco = tuple(VOC_SPELLINGS.get(name, name) for name in classes.names) == COCO_CLASSES.names
    return COCO_CLASSES if is_coco else classes
