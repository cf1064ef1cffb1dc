"""Short videos of moving squares, and a model that finds them by their colour."""

import struct

import av
import numpy as np
import torch
from torch import nn

import foveal
from foveal.core.card import Architecture, ModelCard
from foveal.core.classes import ClassMap
from foveal.inference.predictor import Predictor

WIDTH, HEIGHT, SIDE = 128, 96, 24
QUARTER_TURN_CLOCKWISE = struct.pack(">9i", 0, 1 << 16, 0, -(1 << 16), 0, 0, 0, 0, 1 << 30)


def corners(frame):
    """Of the red square, which moves right, and the green one, which moves left. Frames count from 1."""
    return (2 * frame, 10), (WIDTH - SIDE - 2 * frame, 60)


def scene(frame):
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    pixels[..., 2] = np.random.default_rng(frame).integers(0, 120, (HEIGHT, WIDTH))
    for channel, (left, top) in enumerate(corners(frame)):
        pixels[top : top + SIDE, left : left + SIDE] = np.eye(3)[channel] * 255
    return pixels


def truth(frames):
    rows = ((frame, kind, *corner) for frame in frames for kind, corner in enumerate(corners(frame), 1))
    return "".join(f"{frame},{kind},{left},{top},{SIDE},{SIDE},1,{kind},1\n" for frame, kind, left, top in rows)


def write_clip(path, pictures, rate=10, codec="libx264", options=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        height, width = pictures[0].shape[:2]
        stream = container.add_stream(codec, rate, {"qp": "12", "qmax": "12"}, width=width, height=height)
        for pixels in pictures:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))))
        container.mux(stream.encode())
    return path


class _Pixels(nn.Module):
    def forward(self, images):
        return [images]


class _ColourFinder(foveal.Detector):
    def __init__(self):
        super().__init__(2, foveal.Preparation(size=(128, 128)))
        self.backbone, self.gain = _Pixels(), nn.Parameter(torch.ones(()))

    def outputs(self, features, size, targets=None):
        return features[0] * self.gain

    def losses(self, outputs, targets):
        raise NotImplementedError

    def decode(self, outputs, min_score):
        found = []
        for image in outputs.numpy():
            places = {kind: np.argwhere(image[kind] > 0.55)[:, ::-1] for kind in (0, 1)}
            boxes = {kind: [*own.min(axis=0), *own.max(axis=0) + 1] for kind, own in places.items() if len(own)}
            found.append(foveal.Instances(np.array([*boxes.values()]), [*boxes], [0.4] * len(boxes)))
        return [objects[objects.scores >= min_score] for objects in found]


def colour_model():
    """Its scores, 0.4, are below the usual threshold but above its own."""
    detector, classes = _ColourFinder(), ClassMap(("red", "green"), (5, 9))
    card = ModelCard(
        architecture=Architecture("custom"), classes=classes, preparation=detector.preparation, threshold=0.2
    )
    return foveal.Model(Predictor(detector, torch.device("cpu")), card)
