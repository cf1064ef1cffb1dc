"""A model with no network, whose answers are known: each patch of red, green or blue is an object of that class."""

import io
import threading

import cv2
import numpy as np
from msgspec.structs import replace
from PIL import Image

from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ClassMap
from foveal.core.instances import Instances
from foveal.core.preprocessing import Preparation
from foveal.geometry.masks import Rle
from foveal.geometry.skeleton import Skeleton
from foveal.geometry.soft_masks import soft_masks
from foveal.inference.model import Model
from foveal.inference.runner import Runner

NAMES = ("red", "green", "blue")
RED, GREEN, BLUE = [20, 10, 60, 40], [100, 20, 150, 70], [10, 60, 30, 80]


class Blobs(Runner):
    """An object's score is its brightness. A white image fails, and it runs only while `go` is set."""

    def __init__(self, preparation, masks):
        super().__init__(preparation, None, on_cpu=True)
        self.masks, self.batches, self.go = masks, [], threading.Event()
        self.go.set()

    def run(self, pixels, min_score, limit=None):
        self.batches.append(len(pixels))
        assert self.go.wait(60)
        if any(image[0, 0].min() == 255 for image in pixels):
            raise ArithmeticError("a white image")
        return [found[found.scores >= min_score] for found in map(self._objects, pixels)]

    def _objects(self, image):
        rows = []
        for channel in range(3):
            count, parts = cv2.connectedComponents((image[..., channel] > image.min(axis=2) + 20.0).view(np.uint8))
            bitmaps = (parts == part for part in range(1, count))
            rows += [(image[..., channel][own].max() / 250, channel, Rle.from_bitmap(own)) for own in bitmaps]
        scores, classes, masks = zip(*sorted(rows, key=lambda row: -row[0]), strict=True) if rows else ((), (), ())
        boxes = np.array([mask.box() for mask in masks]).reshape(-1, 4)
        logits = np.array([mask.to_bitmap() - 0.5 for mask in masks], np.float32)
        return Instances(boxes, classes, scores, soft_masks(logits, boxes, "input", (160, 160)) if self.masks else None)


def blob_model(names=NAMES, masks=True, **card):
    preparation, classes = Preparation(size=(160, 160)), ClassMap(names, (7, 8, 9))
    card = {"architecture": Architecture("blobs", masks=masks), "class_thresholds": (0.5, 0.5, 0.7)} | card
    return Model(Blobs(preparation, masks), ModelCard(classes=classes, preparation=preparation, threshold=0.5, **card))


class _Posed(Blobs):
    """Each box is turned by 30 degrees about its centre, and has points: at its top left, there, and an unsure one."""

    def _objects(self, image):
        found = super()._objects(image)
        centres, sides = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2, found.boxes[:, 2:] - found.boxes[:, :2]
        points = np.stack([found.boxes[:, :2], centres, found.boxes[:, 2:]], axis=1)
        return found.replace(
            keypoints=np.dstack([points, np.tile([0.9, 0.8, 0.1], (len(found), 1))]),
            rotated_boxes=np.column_stack([centres, sides, np.full(len(found), -np.pi / 6)]),
        )


def posed_model():
    classes = ClassMap(NAMES, (7, 8, 9), Skeleton(("head", "middle", "tail"), links=((0, 1), (1, 2))))
    card = replace(
        blob_model().card, classes=classes, architecture=Architecture("blobs", rotated_boxes=True, keypoints=3)
    )
    return Model(_Posed(card.preparation, masks=False), card)


def scene(shift=0):
    """Red scores 0.9, green, which has a notch and a hole, 0.8, and blue 0.6, under its threshold."""
    image = np.zeros((100, 160, 3), np.uint8)
    for channel, (x1, y1, x2, y2), level in zip(range(3), (RED, GREEN, BLUE), (225, 200, 150), strict=True):
        image[y1 + shift : y2 + shift, x1:x2, channel] = level
    image[20 + shift : 30 + shift, 100:120] = image[45 + shift : 55 + shift, 120:135] = 0
    return image


def encoded(pixels, format="PNG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def on_its_side(pixels):
    """As a phone stores a photo: turned, with a tag that turns it back."""
    (exif := Image.Exif())[0x0112] = 6
    return encoded(np.rot90(pixels), exif=exif)


SCENE = encoded(scene())
