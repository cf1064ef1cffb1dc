"""`foveal.load`, and the model that it gives."""

import copy
import io
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias, TypeGuard, overload

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from PIL.TiffImagePlugin import TiffImageFile

from foveal.core.card import ModelCard
from foveal.core.errors import InputError
from foveal.core.files import as_path
from foveal.core.instances import Frame, Instances
from foveal.core.messages import warn
from foveal.core.tiles import require_tile
from foveal.geometry.arrays import Pixels
from foveal.inference.runner import Runner
from foveal.inference.runners import open_runner
from foveal.inference.selection import chosen_classes, require_score
from foveal.inference.tiling import tiled
from foveal.media.images import array_pixels, image_pixels, is_image_file, read_image
from foveal.media.video import is_video_file
from foveal.media.video_sources import VideoFrame, VideoSource

if TYPE_CHECKING:
    from foveal.models.detector import Detector

ImageLike: TypeAlias = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | NDArray[Any]
_ENCODED = (bytes, bytearray, memoryview, io.BufferedIOBase)


class Model:
    """A trained model, ready to predict. `card` holds its classes, threshold, scores and the origin of its weights."""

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
    def predict(self, images: ImageLike, *, score: float | None = None, classes: Sequence[str] = ()) -> Instances: ...  # type: ignore[overload-overlap]

    @overload
    def predict(
        self, images: Iterable[ImageLike], *, score: float | None = None, classes: Sequence[str] = ()
    ) -> list[Instances]: ...

    def predict(
        self, images: ImageLike | Iterable[ImageLike], *, score: float | None = None, classes: Sequence[str] = ()
    ) -> Instances | list[Instances]:
        """The objects in a path, a file's bytes, a Pillow image or an RGB array, or in each of a list of them.

        `score` is the least score to report: by default, the model's own threshold. `classes` keeps only those named.
        """
        found = list(self.stream(_several(images), score=score, classes=classes))
        return found[0] if _is_one(images) else found

    def stream(
        self,
        images: ImageLike | Iterable[ImageLike],
        *,
        score: float | None = None,
        classes: Sequence[str] = (),
        on_error: Callable[[InputError], None] | None = None,
    ) -> Iterator[Instances]:
        """Like `predict`, one result at a time. `images` may also be the path of a video.

        With `on_error`, an unreadable image goes to it and is skipped.
        """
        kept = chosen_classes(self.card.classes, classes)
        require_score(score)
        if isinstance(images, str | os.PathLike) and not is_image_file(Path(images)):
            shots = VideoSource.of_video(Path(images).expanduser()).frames(self.card.decoding, "Predicting")
            images = (frame.pixels for frame in shots if frame.pixels is not None)
        frames: deque[Frame] = deque()
        warned: set[str] = set()

        def readable(image: ImageLike) -> Pixels | None:
            try:
                decoded, frame = self._open(image, warned)
            except InputError as error:
                if on_error is None:
                    raise
                on_error(error)
                return None
            frames.append(frame)
            return decoded

        # A generator would keep a large image in memory while its objects are used.
        pixels = filter(_was_read, map(readable, _several(images)))
        found = self._warning_of_limit(self._found(pixels, self.card.threshold if score is None else score))
        return (objects.replace(frame=frames.popleft())[kept[objects.classes]] for objects in found)

    def _found(self, images: Iterable[Pixels], min_score: float, limit: int | None = None) -> Iterator[Instances]:
        for objects in tiled(self.runner, self.tile).stream(images, min_score, limit):
            if self._most and len(objects) > self._most:
                objects = objects[: self._most].replace(limit_reached=True)
            yield objects.replace(class_map=self.card.classes)

    def _warning_of_limit(self, found: Iterable[Instances]) -> Iterator[Instances]:
        said = False
        for objects in found:
            if objects.limit_reached and len(objects) != self._most and not said:
                most = f"{self.runner.max_objects} objects{' in a tile' if self.tile else ''}"
                warn(f"An image reached the model's limit: it reports at most {most}. {self._remedy_for_limit}")
                said = True
            yield objects

    def _open(self, image: ImageLike, warned: set[str]) -> tuple[Pixels, Frame]:
        decoding = self.card.decoding
        if isinstance(image, str | os.PathLike):
            if is_video_file(Path(image)):
                raise InputError("is a video", "Go through its frames with `model.stream(path)`.", image)
            pixels = read_image(path := Path(image).expanduser(), decoding, warned=warned)
            return pixels, Frame(pixels.shape[1], pixels.shape[0], path, partial(read_image, decoding=decoding))
        if isinstance(image, _ENCODED):
            content = image.read() if isinstance(image, io.BufferedIOBase) else bytes(image)
            pixels = read_image("the bytes given", decoding, content, warned)
        elif isinstance(image, TiffImageFile) and image.tile and image.filename and not image.tell():
            pixels = read_image(os.fsdecode(image.filename), decoding, warned=warned)  # Pillow misreads many TIFFs.
        elif isinstance(image, Image.Image):
            pixels = image_pixels(image, decoding)
        elif isinstance(image, np.ndarray):
            pixels = array_pixels(image, decoding)
        else:
            remedy = "Pass a path, a file's bytes, a Pillow image or an RGB array."
            raise InputError(f"a value of the type {type(image).__name__} is not an image", remedy)
        return pixels, Frame(pixels.shape[1], pixels.shape[0], pixels)


def _is_one(images: object) -> bool:
    """Several of the things that stand for one image can be iterated over."""
    return isinstance(images, (str, np.ndarray, *_ENCODED)) or not isinstance(images, Iterable)


def _several(images: Any) -> Iterable[ImageLike]:
    return [images] if _is_one(images) else images


def _was_read(pixels: Pixels | None) -> TypeGuard[Pixels]:
    return pixels is not None


def found_in_shots(
    model: Model, shots: Iterable[VideoFrame], score: float | None, classes: Sequence[str]
) -> Iterator[tuple[VideoFrame, Instances]]:
    """Each frame with its objects, of which one without pixels has none."""
    waiting: deque[VideoFrame] = deque()
    nothing = Instances.empty().replace(scores=np.zeros(0), class_map=model.card.classes)

    def pixels() -> Iterator[Pixels]:
        for frame in shots:
            waiting.append(frame)
            if frame.pixels is not None:
                yield frame.pixels

    for objects in model.stream(pixels(), score=score, classes=classes):
        while (frame := waiting.popleft()).pixels is None:
            yield frame, nothing
        yield frame, objects
    yield from ((frame, nothing) for frame in waiting)


def load(
    model: str | os.PathLike[str] | Model,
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
    return Model(*open_runner(source, None if device is None else str(device), network), tile)
