"""A module for each label format. Each has `find` and `read`, and `write` if Foveal writes it."""

from typing import Protocol

from foveal.labels.dataset import Dataset
from foveal.labels.formats import (
    coco,
    createml,
    csv_boxes,
    cvat,
    dota,
    kitti,
    label_studio,
    labelme,
    masks,
    mot,
    via,
    voc,
    yolo,
)
from foveal.labels.intake.draft import Draft
from foveal.labels.output.folder import Holds, Output


class Reader(Protocol):
    def find(self, draft: Draft) -> list[str]:
        """The label files of this format in the draft's folder, told by their names and first bytes."""

    def read(self, draft: Draft, files: list[str]) -> None:
        """Add their images, classes and objects to the draft."""


class Writer(Protocol):
    HOLDS: Holds

    def write(self, dataset: Dataset, output: Output) -> None:
        """Put the labels and the images. Crowds are already gone if the format cannot hold them."""


# Where a folder holds several formats, the first one here is taken.
READERS: dict[str, Reader] = {
    "coco": coco,
    "cvat": cvat,
    "voc": voc,
    "labelme": labelme,
    "via": via,
    "kitti": kitti,
    "dota": dota,
    "yolo": yolo,
    "mot": mot,
    "masks": masks,
    "label-studio": label_studio,
    "createml": createml,
    "csv": csv_boxes,
}
WRITERS: dict[str, Writer] = {
    "coco": coco,
    "yolo": yolo,
    "voc": voc,
    "labelme": labelme,
    "cvat": cvat,
    "dota": dota,
    "mot": mot,
}
