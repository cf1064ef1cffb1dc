"""A split's images as the sources of samples, with as many as there is room for kept decoded."""

from dataclasses import dataclass, field

import cv2
import numpy as np
from torch.utils.data import get_worker_info

from foveal.core.instances import Instances
from foveal.core.preprocessing import shrink_for_sampling
from foveal.geometry import BOXES, Geometry
from foveal.geometry.arrays import Pixels
from foveal.labels.dataset import Split
from foveal.loading.ignore_regions import regions_of, with_regions, with_unlabelled
from foveal.loading.tiles import Tiles
from foveal.media.images import read_reduced

DECODED_BYTES = 512 << 20
"""For each rank. Its workers share them out."""
_LABEL_BYTES = 1 << 10
"""About what Python's own objects take for an image's labels."""


@dataclass
class Decoded:
    """Nothing is ever evicted: every image is as likely as any other to be drawn next."""

    room: int = DECODED_BYTES
    used: int = 0
    frames: dict[tuple[int, int], Pixels] = field(default_factory=dict)
    objects: dict[tuple[int, tuple[Geometry, ...]], Instances] = field(default_factory=dict)

    def admits(self, size: int) -> bool:
        """Takes so many bytes of the room, if they are left."""
        worker = get_worker_info()
        fits = self.used + size <= self.room // (worker.num_workers if worker else 1)
        self.used += size * fits
        return fits


@dataclass(frozen=True)
class ImageSource:
    """Each image as a clip of one frame. What it gives may be given again, and must not be changed."""

    split: Split
    geometries: tuple[Geometry, ...] = (BOXES,)
    kept: Decoded = field(default_factory=Decoded)

    def __len__(self) -> int:
        return len(self.split)

    def size(self, index: int) -> tuple[int, int]:
        return self.split.size(index)

    def frames(self, index: int, halvings: int = 0) -> list[Pixels]:
        """With a fourth channel, with which OpenCV warps more than twice as fast."""
        frame = self.kept.frames.get((index, halvings))
        if frame is None:
            frame = np.asarray(cv2.cvtColor(self._halved(index, halvings), cv2.COLOR_RGB2RGBA), np.uint8)
            frame.flags.writeable = False
            if self.kept.admits(frame.nbytes):
                self.kept.frames[index, halvings] = frame
        return [frame]

    def objects(self, index: int) -> list[Instances]:
        """The ignore regions come last, as crowds."""
        objects = self.kept.objects.get((index, self.geometries))
        if objects is None:
            regions = self.split.regions(index) if isinstance(self.split, Tiles) else regions_of(self.split, index)
            objects = with_regions(self.split.objects(index, self.geometries), regions)
            objects = with_unlabelled(objects, self.split, index)
            if self.kept.admits(_label_bytes(objects)):
                self.kept.objects[index, self.geometries] = objects
        return [objects]

    def _halved(self, index: int, halvings: int) -> Pixels:
        # A decoder saves much only from a quarter down, and goes no lower than an eighth.
        for done in range(min(halvings, 3), 1, -1):
            reduced = read_reduced(self.split.path(index), self.split.decoding, self.size(index), 1 << done)
            if reduced is not None:
                return shrink_for_sampling(reduced, 0.5 ** (halvings - done + 1))
        return shrink_for_sampling(self.split.labelled_image(index), 0.5 ** (halvings + 1))


def _label_bytes(objects: Instances) -> int:
    columns = sum(geometry.nbytes(objects.column(geometry)) for geometry in objects.geometries)
    return _LABEL_BYTES + objects.boxes.nbytes + columns
