"""`foveal.load`, and the model that it gives."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast, overload

import numpy as np

from foveal.core.card import ModelCard
from foveal.core.errors import InputError
from foveal.core.files import PathLike, as_path
from foveal.core.instances import Frame, Instances
from foveal.core.messages import warn
from foveal.core.model_files import find_export
from foveal.core.thresholds import Thresholds
from foveal.core.tiles import require_tile
from foveal.geometry.arrays import Pixels
from foveal.inference.exports.runner import Exported
from foveal.inference.exports.runtimes import RUNTIMES
from foveal.inference.inputs import ImageLike, is_one_image, open_images
from foveal.inference.runner import Runner
from foveal.inference.selection import chosen_classes, chosen_thresholds
from foveal.inference.tiling import tiled
from foveal.media.images import is_image_file
from foveal.media.live.addresses import is_live
from foveal.media.live.source import LiveSource
from foveal.media.video_sources import VideoFrame, VideoSource

if TYPE_CHECKING:
    from foveal.models.detector import Detector

T = TypeVar("T")


class Model:
    """A trained model, ready to predict. `card` holds its classes, thresholds, scores and the origin of its weights."""

    def __init__(self, runner: Runner, card: ModelCard, tile: int | None = None) -> None:
        self.runner = runner
        self.card = card
        self._most: int | None = None
        self.tile: int | None = (card.tile if tile is None else int(tile)) or None
        """The side of the tiles in which it predicts larger images."""

    @property
    def max_objects(self) -> int | None:
        """The most objects that it reports for an image: None, unless it has a bound of its own or one was set."""
        return self._most or self.runner.max_objects

    @max_objects.setter
    def max_objects(self, count: int | None) -> None:
        if count is not None and (not isinstance(count, int | np.integer) or count < 1):
            raise InputError(f"max_objects cannot be {count!r}", "Give a whole number from 1, or None for all.")
        if count and (bound := self.runner.max_objects) and count > bound and not self.tile:
            raise InputError(f"this model cannot report more than {bound} objects", self._remedy_for_limit)
        self._most = count

    @property
    def _remedy_for_limit(self) -> str:
        return f"{'A smaller --tile' if self.tile else '--tile PX'} gives room for more."

    def __repr__(self) -> str:
        return f"<Model: {self.card.architecture.name}, {len(self.card.classes)} classes>"

    @overload
    def predict(  # type: ignore[overload-overlap]
        self, images: ImageLike, *, score: float | None = None, classes: Sequence[str] = (), bgr: bool = False
    ) -> Instances: ...

    @overload
    def predict(
        self, images: Iterable[ImageLike], *, score: float | None = None, classes: Sequence[str] = (), bgr: bool = False
    ) -> list[Instances]: ...

    def predict(
        self,
        images: ImageLike | Iterable[ImageLike],
        *,
        score: float | None = None,
        classes: Sequence[str] = (),
        bgr: bool = False,
    ) -> Instances | list[Instances]:
        """The objects in a path, a file's bytes, a Pillow image or an RGB array, or in each of a list of them.

        `score` is the least score to report: by default, each class's own threshold. `classes` keeps only those named.
        `bgr` says that arrays have their colours in OpenCV's order.
        """
        if is_one_image(images):
            return next(self.stream([cast("ImageLike", images)], score=score, classes=classes, bgr=bgr))
        return list(self.stream(images, score=score, classes=classes, bgr=bgr))

    def stream(
        self,
        images: ImageLike | Iterable[ImageLike] | int,
        *,
        score: float | None = None,
        classes: Sequence[str] = (),
        bgr: bool = False,
        on_error: Callable[[InputError], None] | None = None,
    ) -> Iterator[Instances]:
        """Like `predict`, one result at a time. `images` may also be a video, a stream's address or a camera's number.

        With `on_error`, an unreadable image goes to it and is skipped.
        """
        if video := _video_of(images):
            return (objects for _, objects in self.stream_video(video, "Predicting", score, classes))
        found = self._report(open_images(images, self.card.decoding, on_error, bgr), score, classes)
        return (objects.replace(frame=frame) for frame, objects in found)

    def stream_video(
        self, video: VideoSource, doing: str, score: float | None, classes: Sequence[str]
    ) -> Iterator[tuple[VideoFrame, Instances]]:
        """Each frame that can be read, with its objects. `doing` is the title of the progress bar."""
        frames = video.frames(self.card.decoding, f"{doing} {video.name}")
        images = ((frame, frame.pixels) for frame in frames if frame.pixels is not None)
        found = self._report(images, score, classes, singly=video.is_live)
        return ((frame, objects.replace(frame=_record_of(frame))) for frame, objects in found)

    def detect(
        self, images: Iterable[tuple[T, Pixels]], thresholds: Thresholds, limit: int | None = None
    ) -> Iterator[tuple[T, Instances]]:
        """The objects of all classes in each RGB image, with the tag that the image came with."""
        for tag, objects in tiled(self.runner, self.tile).stream_tagged(images, thresholds.lowest, limit):
            objects = objects[thresholds.reached_by(objects)]
            if self._most and len(objects) > self._most:
                objects = objects[: self._most].replace(limit_reached=True)
            yield tag, objects.replace(class_map=self.card.classes)

    def _report(
        self, images: Iterable[tuple[T, Pixels]], score: float | None, classes: Sequence[str], singly: bool = False
    ) -> Iterator[tuple[T, Instances]]:
        """The options are checked at once, before any result is asked for. `singly`, no image waits for a batch."""
        kept, thresholds = chosen_classes(self.card.classes, classes), chosen_thresholds(self.card, score)
        groups: Iterable[Iterable[tuple[T, Pixels]]] = ([image] for image in images) if singly else [images]
        found = self._warning_of_limit(chain.from_iterable(self.detect(group, thresholds) for group in groups))
        return ((tag, objects[kept[objects.classes]]) for tag, objects in found)

    def _warning_of_limit(self, found: Iterable[tuple[T, Instances]]) -> Iterator[tuple[T, Instances]]:
        warned = False
        for tag, objects in found:
            if objects.limit_reached and len(objects) != self._most and not warned:
                most = f"{self.runner.max_objects} objects{' in a tile' if self.tile else ''}"
                warn(f"An image reached the model's limit: it reports at most {most}. {self._remedy_for_limit}")
                warned = True
            yield tag, objects


def _video_of(source: object) -> VideoSource | None:
    if isinstance(source, str | os.PathLike | int) and is_live(source):
        return LiveSource(source)
    if isinstance(source, str | os.PathLike) and not is_image_file(Path(source)):
        return VideoSource.of_video(Path(source).expanduser())
    return None


def _record_of(frame: VideoFrame) -> Frame:
    assert frame.pixels is not None
    height, width = frame.pixels.shape[:2]
    moment = frame.number, frame.seconds, frame.skipped, frame.time
    return Frame(width, height, frame.pixels, None, str(frame.file), *moment)


def load(
    model: PathLike | Model,
    *,
    device: str | None = None,
    network: "Detector | None" = None,
    tile: int | None = None,
) -> Model:
    """Open a run (its best model), a model file, an export, an official YOLOX file or `hf:OWNER/NAME`.

    For a model of your own class, pass an instance of it as `network`.
    `tile` predicts larger images in tiles of that side: by default as the model was trained, and with 0 never.
    A `Model` that is already open stays as it is, and shares its network with the one returned.
    """
    if tile is not None:
        require_tile(tile)
    if isinstance(model, Model):
        if tile is not None:
            model = copy.copy(model)
            model.tile = int(tile) or None
        return model
    source = model if isinstance(model, str) else as_path(model, "a model")
    device = None if device is None else str(device)
    if file := find_export(Path(source).expanduser()):
        (runtime,) = (runtime for runtime in RUNTIMES if runtime.suffix == file.suffix.lower())
        exported = Exported(runtime, file, device)
        return Model(exported, exported.description.card, tile)
    from foveal.inference.predictor import Predictor  # An export never waits for torch to be imported.
    from foveal.models.devices import choose_device
    from foveal.models.opening import open_detector

    chosen = choose_device(device)
    detector, card = open_detector(source, network)
    return Model(Predictor(detector, chosen), card, tile)
