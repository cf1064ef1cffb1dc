"""A module for each label format. Each has `find` and `read`, and `write` if Foveal writes it."""

from typing import Protocol

from foveal.data.formats import coco, voc, yolo
from foveal.data.intake.draft import Draft


class Reader(Protocol):
    def find(self, draft: Draft) -> list[str]:
        """The label files of this format in the draft's folder, told by their names and first bytes."""

    def read(self, draft: Draft, files: list[str]) -> None:
        """Add their images, classes and objects to the draft."""


# Where a folder holds several formats, the first one here is taken.
READERS: dict[str, Reader] = {"coco": coco, "voc": voc, "yolo": yolo}
