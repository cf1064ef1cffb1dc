"""The authors' checkpoints, as converted to transformers' layout."""

from foveal.core.card import Origin

_HUB_NAMES = {"n": "nano", "s": "small", "m": "medium", "l": "large", "x": "xlarge"}
_OBJECTS365_TERMS = "apache-2.0, but Objects365 is offered for academic use only"


def _source(size: str, data: str) -> str:
    return f"hf:ustc-community/dfine-{_HUB_NAMES[size]}-{data}"


COCO_ONLY = {size: Origin(_source(size, "coco"), "apache-2.0", "COCO") for size in _HUB_NAMES}
"""Where each size starts from by default."""

CHECKPOINTS = (
    *COCO_ONLY.values(),
    *(Origin(_source(size, "obj365"), _OBJECTS365_TERMS, "Objects365") for size in "smlx"),
    *(
        Origin(_source(size, "obj2coco-e25" if size == "l" else "obj2coco"), _OBJECTS365_TERMS, "Objects365, COCO")
        for size in "smlx"
    ),
)
