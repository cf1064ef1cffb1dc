"""Builds one training sample: draws every parameter once, then renders each frame alike."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, Protocol

import cv2
import numpy as np

from foveal.core.instances import Instances
from foveal.core.preprocessing import Preparation, halvings, paint
from foveal.geometry import BOXES
from foveal.geometry.arrays import Bounds, Floats, Pixels, Window
from foveal.geometry.boxes import box_sides
from foveal.geometry.warps import Warp, mirror, shift, zoom
from foveal.loading.augment.colour import Recolour
from foveal.loading.augment.pasting import paste, pasteable
from foveal.loading.augment.settings import Augment, CopyPaste

_MOST_SOURCES = 9  # two mosaics, and an image to paste from
_BACKGROUND_WINDOWS = 0.25
"""The share that fall anywhere, so that a model also meets the parts of an image that hold no object."""


class Clips(Protocol):
    """What samples are made from. Every clip has the same number of frames: one, for still images."""

    def __len__(self) -> int: ...

    def size(self, index: int) -> tuple[int, int]: ...

    def frames(self, index: int, halvings: int = 0) -> Sequence[Pixels]:
        """RGB, perhaps with a fourth channel that means nothing. They may be halved up to so many times."""

    def objects(self, index: int) -> Sequence[Instances]: ...


class Sample(NamedTuple):
    frames: list[Pixels]
    objects: list[Instances]


@dataclass(frozen=True, eq=False, kw_only=True)
class Placement(Warp):
    """Where one source image goes in a sample."""

    image: int


@dataclass(frozen=True)
class _Layout:
    """Draws where source images go in an input of the preparation's size."""

    clips: Clips
    augment: Augment
    preparation: Preparation
    random: np.random.Generator

    def partner(self) -> int:
        return int(self.random.integers(len(self.clips)))

    def picture(self, image: int, as_mosaic: bool) -> list[Placement]:
        height, width = self.preparation.size
        centre: tuple[float, float]
        if as_mosaic:
            placements, centre = self._mosaic(image), (width, height)
        else:
            placement = self._cropped(image)
            if self.augment.affine is None:
                return [placement]
            placements, centre = [placement], (placement.size[1] / 2, placement.size[0] / 2)
        affine = self.augment.affine
        matrix = affine.draw(self.random, (height, width)) if affine else shift(width / 2, height / 2)
        return [placement.then(matrix @ shift(-centre[0], -centre[1])) for placement in placements]

    def jittered(self, image: int) -> list[Placement]:
        placement = self._fitted(image)
        scale = self.random.uniform(0.5, 1.5)
        y, x = self.random.random(2) * self.preparation.size * max(0, scale - 1)
        flip = mirror(self.preparation.size, self.random.random() < self.augment.flip)
        return [placement.then(shift(-x, -y) @ zoom(scale, scale) @ flip)]

    def pasted(self, onto: int, settings: CopyPaste) -> Placement:
        """Any other image, scaled and perhaps mirrored, wholly inside the input if it fits."""
        other = (onto + int(self.random.integers(1, len(self.clips)))) % len(self.clips)
        placement = self._fitted(other)
        scale = self.random.uniform(*settings.scale)
        y, x = self.random.random(2) * (self.preparation.size - scale * np.array(placement.size))
        flip = mirror(placement.size, self.random.random() < self.augment.flip)
        return placement.then(shift(x, y) @ zoom(scale, scale) @ flip)

    def window(self, picture: list[Placement], size: tuple[int, int]) -> Floats:
        """The shift that brings a window to the origin. Most hold an object, of any class shown with equal chance."""
        room, sides = np.subtract(self.preparation.size, size)[::-1], np.array(size[::-1])
        shown = [self.clips.objects(placement.image)[0].without_crowds() for placement in picture]
        boxes = np.concatenate([BOXES.warp(own.boxes, placed) for own, placed in zip(shown, picture, strict=True)])
        classes = np.concatenate([own.classes for own in shown])[visible := box_sides(boxes).min(axis=1) > 0]
        corner = self.random.random(2) * room
        if len(classes) and self.random.random() >= _BACKGROUND_WINDOWS:
            box = self.random.choice(boxes[visible][classes == self.random.choice(np.unique(classes))])
            corner = (box[:2] + box[2:]) / 2 - self.random.uniform(0.15, 0.85, 2) * sides
        return shift(*-corner.clip(0, room).round())

    def _fitted(self, image: int, view: Window | None = None) -> Placement:
        """A view of the image (it may reach past the edges) at the input's top left, as large as fits."""
        height, width = self.clips.size(image)
        left, top, right, bottom = shown = view or (0, 0, width, height)
        fitted = self.preparation.fitted_size(max(1, round(bottom - top)), max(1, round(right - left)))
        return Placement.crop(shown, (height, width), fitted, image=image, centred_only=view is not None)

    def _cropped(self, image: int) -> Placement:
        zoom_out, crop = self.augment.zoom_out, self.augment.crop
        if zoom_out is None and crop is None:
            return self._fitted(image)
        height, width = self.clips.size(image)
        view: Window = (0, 0, width, height)
        if zoom_out:
            view = zoom_out.draw(self.random, view)
        if crop:
            view = crop.draw(self.random, view, self.clips.objects(image)[0].without_crowds().boxes) or view
        return self._fitted(image, view)

    def _mosaic(self, image: int) -> list[Placement]:
        """Four images that meet at a point of a canvas twice the input's size. The canvas is never built."""
        height, width = self.preparation.size
        y, x = (self.random.uniform(0.5, 1.5, 2) * (height, width)).tolist()
        placements = []
        for corner, member in enumerate(self.random.permutation([image, *(self.partner() for _ in range(3))])):
            fitted = self._fitted(int(member))
            tile_height, tile_width = fitted.size
            left, top = x - tile_width * (corner % 2 == 0), y - tile_height * (corner < 2)
            _, _, whole_width, whole_height = fitted.window
            window = (
                whole_width * max(0, -left / tile_width),
                whole_height * max(0, -top / tile_height),
                whole_width * min(1, (2 * width - left) / tile_width),
                whole_height * min(1, (2 * height - top) / tile_height),
            )
            placements.append(replace(fitted, matrix=shift(left, top) @ fitted.matrix, window=window))
        return placements


def make_sample(
    clips: Clips,
    image: int,
    augment: Augment,
    preparation: Preparation,
    size: tuple[int, int],
    random: np.random.Generator,
    canvas: tuple[int, int] | None = None,
    is_window: bool = False,
) -> Sample:
    """A sample of this height and width. It is laid out at the preparation's size, then scaled or cut in the same warp.

    Without copy-paste, the frames alone may be asked for at the size of another `canvas`.
    """
    layout = _Layout(clips, augment, preparation, random)
    as_mosaic = random.random() < augment.mosaic
    layers, weight = [layout.picture(image, as_mosaic)], 0.5
    if augment.mixup and random.random() < augment.mixup.probability:
        if augment.mixup.kind == "beta":
            layers.append(layout.picture(layout.partner(), as_mosaic))
            weight = random.beta(32, 32)
        else:
            layers.append(layout.jittered(layout.partner()))
    flips = mirror(size, random.random() < augment.flip, random.random() < augment.flip_vertical)
    scaled = zoom(size[1] / preparation.size[1], size[0] / preparation.size[0])
    finish = flips @ (layout.window(layers[0], size) if is_window else scaled)
    layers = [_showing([placement.then(finish, size) for placement in layer]) for layer in layers]

    painted = layers
    if canvas:
        to_canvas = zoom(canvas[1] / size[1], canvas[0] / size[0])
        painted = [[placement.then(to_canvas, canvas) for placement in layer] for layer in layers]
    frames, *others = (_paint(clips, layer, augment.fill) for layer in painted)
    for other in others:
        for frame, partner in zip(frames, other, strict=True):
            cv2.addWeighted(frame, weight, partner, 1 - weight, 0, frame)
    placements = [placement for layer in layers for placement in layer]
    moved = [_move(clips, placement, slot) for slot, placement in enumerate(placements)]
    objects = [_large_enough(Instances.concatenate(parts), augment) for parts in zip(*moved, strict=True)]
    if (settings := augment.copy_paste) and len(clips) > 1 and random.random() < settings.probability:
        source = layout.pasted(image, settings).then(finish, size)
        offered = [pasteable(own, augment.min_box) for own in _move(clips, source, len(placements))]
        pasted = paste(frames, objects, _paint(clips, [source], augment.fill), offered, settings, random)
        objects = [_large_enough(own, augment) for own in pasted]
        painted = [*painted, [source]]
    if augment.colour:
        recolour, hull = augment.colour.draw(random), _hull(chain(*painted))
        for frame in frames:
            _recolour(frame, recolour, hull, augment.fill)
    return Sample(frames, objects)


def _showing(layer: list[Placement]) -> list[Placement]:
    """Never none, since a source tells how many frames there are."""
    return [placement for placement in layer if placement.bounds] or layer[:1]


def _hull(placements: Iterable[Placement]) -> Bounds:
    lefts, tops, rights, bottoms = zip(*(own.bounds or (0, 0, 1, 1) for own in placements), strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def _recolour(frame: Pixels, recolour: Recolour, painted: Bounds, fill: int) -> None:
    """In place. Outside what was painted there is only the fill, of which one row is worked out."""
    left, top, right, bottom = painted
    frame[top:bottom, left:right] = recolour(frame[top:bottom, left:right])
    row = recolour(np.full_like(frame[:1], fill))
    frame[:top], frame[bottom:] = row, row
    frame[top:bottom, :left], frame[top:bottom, right:] = row[:, :left], row[:, right:]


def _large_enough(objects: Instances, augment: Augment) -> Instances:
    large = box_sides(objects.boxes) >= augment.min_box
    return objects if large.all() else objects[large.all(axis=1) | objects.is_crowd]


def _paint(clips: Clips, layer: list[Placement], fill: int) -> list[Pixels]:
    canvases: list[Pixels] = []
    for placement in layer:
        frames = clips.frames(placement.image, halvings(placement))
        canvases = canvases or [np.full((*placement.size, frame.shape[2]), fill, np.uint8) for frame in frames]
        for frame, canvas in zip(frames, canvases, strict=True):
            paint(frame, placement, canvas)
    return [np.asarray(cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB), np.uint8) for canvas in canvases]


def _move(clips: Clips, placement: Placement, slot: int) -> list[Instances]:
    moved = [objects.warp(placement) for objects in clips.objects(placement.image)]
    # Identities from different sources, or from one source used twice, must stay apart.
    return [
        objects if objects.track_ids is None else objects.replace(track_ids=objects.track_ids * _MOST_SOURCES + slot)
        for objects in moved
    ]
