"""What a model file says about itself."""

from typing import Any, Literal

import msgspec

from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.preprocessing import Preparation
from foveal.core.thresholds import Thresholds
from foveal.geometry import GEOMETRIES
from foveal.geometry.protocol import Geometry

MODEL_FORMAT = 1
BOXES_ONLY = "motip-boxes"


class TrackerShape(msgspec.Struct, frozen=True, omit_defaults=True):
    size: str
    words: int
    """The most tracks that it holds at once."""
    window: int
    """The frames that it spans, the newest among them."""
    looks: int
    """The width of its detector's embeddings, or 0 if it goes by boxes alone."""
    colours: int = 0
    """The width of the colour histograms that it reads, along with the detector's scores, or 0 if it reads neither."""


class Tuning(msgspec.Struct, frozen=True):
    """Which tracker scored best in validation, and the settings of each as fitted on training sequences."""

    winner: Literal["learned", "bytetrack"]
    learned: dict[str, float] = {}
    bytetrack: dict[str, float] = {}


class Architecture(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that is needed to build a network again, with no download."""

    name: str
    """`family-size`, or `custom` for a user's own class."""
    backbone: str | None = None
    """A pretrained backbone in place of the family's own."""
    options: dict[str, Any] = {}
    """The family's own settings, where they are not its defaults."""
    masks: bool = False
    """Whether it has a mask head."""
    tracker: TrackerShape | None = None
    rotated_boxes: bool = False
    keypoints: int = 0
    """The points that its keypoint head gives, if it has one."""

    @property
    def task(self) -> str:
        return "track" if self.tracker else self.geometries[-1].task

    @property
    def detects(self) -> bool:
        """False for the tracker that follows the boxes of any other detector."""
        return self.name != BOXES_ONLY

    @property
    def geometries(self) -> tuple[Geometry, ...]:
        """Boxes, and each other geometry that it has a head for."""
        return tuple(geometry for geometry in GEOMETRIES if getattr(self, geometry.field, True))

    def for_task(self, task: str, classes: ClassMap) -> "Architecture":
        """With the head that the task needs, and no other."""
        heads: dict[str, Any] = {other.field: other.task == task for other in GEOMETRIES[1:]}
        return msgspec.structs.replace(self, **heads | {"keypoints": heads["keypoints"] * len(classes.skeleton or ())})


class Origin(msgspec.Struct, frozen=True):
    """Where a model's starting weights came from."""

    source: str = "random"
    licence: str | None = None
    trained_on: str | None = None


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    format: int = MODEL_FORMAT
    task: str = "detect"
    architecture: Architecture
    classes: ClassMap
    preparation: Preparation
    decoding: Decoding = Decoding()
    tile: int | None = None
    """The side of the tiles that it was trained on, in which it predicts too."""
    threshold: float = 0.25
    """The best single threshold for all classes, once the model was validated."""
    class_thresholds: tuple[float, ...] = ()
    """The score from which each class is reported, in the order of `classes`. If empty, all have `threshold`."""
    recall_targets: dict[str, float] = {}
    scores: dict[str, Any] = {}
    validated_on: dict[str, str] = {}
    """The fingerprint of the images and labels that it was validated on in training."""
    origin: Origin = Origin()
    tracking: Tuning | None = None

    @property
    def thresholds(self) -> Thresholds:
        return Thresholds(self.threshold, self.class_thresholds, self.recall_targets)

    def with_thresholds(self, thresholds: Thresholds) -> "ModelCard":
        common, by_class, targets = thresholds
        return msgspec.structs.replace(self, threshold=common, class_thresholds=by_class, recall_targets=targets)
