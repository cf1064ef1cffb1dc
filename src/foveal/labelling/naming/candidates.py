"""What is kept of the detector's output for one image, until all have been seen and thresholds can be set."""

import msgspec
import numpy as np

from foveal.core.instances import Instances
from foveal.geometry.arrays import Bools, Floats, Ints, Size
from foveal.geometry.boxes import box_ious, box_sides
from foveal.models.owlvit.zero_shot import Patches

_LEAST_SCORE, _SAME_IOU = 0.003, 0.5
_LEAST_SHARE = 0.1
"""Of a box's best score, for another class to be a candidate there too."""
_LEVELS = 127


class Candidates(msgspec.Struct):
    file: str
    size: Size
    boxes: list[tuple[float, float, float, float]]
    classes: list[int]
    scores: list[float]
    embeddings: bytes
    """(1 + N, D) in int8: the mean of all the image's patches, and then each candidate's."""
    decoys: list[float]
    """The best score of each decoy."""

    @classmethod
    def of(cls, file: str, size: Size, patches: Patches, class_count: int) -> "Candidates":
        """The patches are scored for the classes, and then for the decoys."""
        own, decoys = np.split(patches.scores.astype(float), [class_count], axis=1)
        is_likely = own >= np.maximum(_LEAST_SCORE, _LEAST_SHARE * own.max(axis=1, keepdims=True))
        rows, classes = np.nonzero(is_likely & (box_sides(patches.boxes) >= 1).all(axis=1, keepdims=True))
        boxes = patches.boxes[rows]
        kept = survivors(own[rows, classes], (classes[:, None] == classes) & (box_ious(boxes, boxes) >= _SAME_IOU))
        rows, classes = rows[kept], classes[kept]
        embeddings = np.vstack([patches.embeddings.mean(axis=0), patches.embeddings[rows]])
        return cls(
            file,
            size,
            patches.boxes[rows].astype(float).round(2).tolist(),
            classes.tolist(),
            own[rows, classes].round(5).tolist(),
            (_LEVELS * embeddings).round().astype(np.int8).tobytes(),
            decoys.max(axis=0).round(5).tolist(),
        )

    def objects(self) -> Instances:
        return Instances(np.array(self.boxes), np.array(self.classes), np.array(self.scores))

    def vectors(self) -> tuple[Floats, Floats]:
        """(D,) the mean embedding of the image's patches, and (N, D) the candidates' embeddings."""
        rows = np.frombuffer(self.embeddings, np.int8).reshape(1 + len(self.scores), -1) / _LEVELS
        return rows[0], rows[1:]


def survivors(scores: Floats, clashes: Bools) -> Ints:
    """Of greedy non-maximum suppression, by falling score. `clashes[i, j]` says whether j would suppress i."""
    kept: list[int] = []
    for row in np.argsort(-scores, kind="stable").tolist():
        if not clashes[row, kept].any():
            kept.append(row)
    return np.array(kept, np.int64)
