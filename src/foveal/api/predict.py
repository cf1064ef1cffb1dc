"""`foveal.predict`."""

import os
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import msgspec

from foveal.core.errors import InputError
from foveal.core.files import PathLike, as_path, require_unused, write_atomically
from foveal.core.instances import Frame, Instances
from foveal.core.messages import counted, note, progress_of, warn
from foveal.inference.model import ImageLike, Model, found_in_shots, load
from foveal.inference.sources import Media, find_media, with_frames
from foveal.labels.findings import announce
from foveal.labels.predictions import ImagePrediction
from foveal.labels.writing import require_writable, write_predictions
from foveal.media.images import encode_image, read_image
from foveal.media.video import unpack_frames
from foveal.media.video_sources import VideoSource
from foveal.media.writers import GrowingText, GrowingVideo

_Found: TypeAlias = tuple[Instances, int | None]
"""Objects, which know their file, and the number of their frame if they are from footage."""


def predict(
    model: PathLike | Model,
    source: ImageLike | Iterable[ImageLike],
    *,
    score: float | None = None,
    classes: Sequence[str] = (),
    out: PathLike | None = None,
    to: str | None = None,
    tile: int | None = None,
    device: str | None = None,
) -> list[Instances]:
    """The objects in each image or frame of a file, a folder or a glob. The options are those of `foveal predict`.

    Without `out`, `source` may be anything that `Model.predict` takes.
    A video's pixels are not kept, so to draw on its frames use `Model.stream`.
    """
    if not isinstance(source, str | os.PathLike) and out is None and to is None:
        return list(load(model, device=device, tile=tile).stream(source, score=score, classes=classes))
    source = as_path(source, "a source whose results are written")
    found = predict_each(model, source, score=score, classes=classes, out=out, to=to, tile=tile, device=device)
    return [objects for objects, _ in found]


def predict_each(
    model: PathLike | Model,
    source: PathLike,
    *,
    score: float | None,
    classes: Sequence[str],
    out: PathLike | None,
    to: str | None = None,
    tile: int | None = None,
    device: str | None,
) -> Generator[_Found, None, None]:
    """Each image's objects as they are found. `out` gets drawings and `predictions.jsonl`, or labels `to` a format."""
    media = with_frames(find_media(source), "Put them in its folder img1.")
    folder = None if out is None else as_path(out, "out")
    if to is not None:
        require_writable(str(to))
        if folder is None:
            raise InputError("--to has no folder to write to", "Name a new one with --out.")
    if folder is not None:
        require_unused(folder)
    loaded = load(model, device=device, tile=tile)
    if folder is not None and to is not None:
        found = _as_labels(loaded, media, score, classes, folder, to)
    else:
        found = _as_drawings(loaded, media, score, classes, folder)
    with closing(found):
        yield from found


def _as_labels(
    model: Model, media: Media, score: float | None, classes: Sequence[str], folder: Path, to: str
) -> Generator[_Found, None, None]:
    """Labels need an image file each, so a video is unpacked."""
    frames = (unpack_frames(one.video) if one.video else one.files.values() for one in media.videos)
    labelled = []
    for objects in _in_stills(model, [*media.images, *chain.from_iterable(frames)], score, classes, alone=True):
        labelled.append(objects)
        yield objects, None
    announce(write_predictions(labelled, model.card.classes, folder, to, model.card.decoding))
    note(f"Wrote {counted(len(labelled), 'image')} with {to} labels to {folder}.")


def _as_drawings(
    model: Model, media: Media, score: float | None, classes: Sequence[str], folder: Path | None
) -> Generator[_Found, None, None]:
    stills = _in_stills(model, media.images, score, classes, alone=not media.videos)
    if folder is None:
        yield from ((objects, None) for objects in stills)
        for footage in media.videos:
            yield from _in_footage(model, footage, score, classes, None)
        return
    with closing(GrowingText(folder / "predictions.jsonl")) as lines:

        def recorded(found: Iterable[_Found]) -> Iterator[_Found]:
            for objects, frame in found:
                lines.write(msgspec.json.encode(ImagePrediction.of(objects, frame)) + b"\n")
                yield objects, frame

        pictures = _Pictures(folder, media.images)
        yield from recorded((pictures.draw(objects), None) for objects in stills)
        for footage in media.videos:
            with closing(GrowingVideo(folder / f"{footage.name}.mp4", footage.frame_rate)) as video:
                yield from recorded(_in_footage(model, footage, score, classes, video))
    counts = {"picture": len(pictures.names), "video": len(media.videos)}
    drawn = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    note(f"Wrote {drawn} and predictions.jsonl to {folder}.")


def _in_stills(
    model: Model, files: list[Path], score: float | None, classes: Sequence[str], alone: bool
) -> Iterator[Instances]:
    """An unreadable image is skipped, unless these are `alone` and none of them can be read."""
    failures = 0

    def skip(error: InputError) -> None:
        nonlocal failures
        failures += 1
        if alone and failures == len(files):
            raise error
        warn(f"Skipped {error.file}: {error.cause}.")

    return model.stream(progress_of(files, "Predicting"), score=score, classes=classes, on_error=skip)


def _in_footage(
    model: Model, footage: VideoSource, score: float | None, classes: Sequence[str], video: GrowingVideo | None
) -> Iterator[_Found]:
    shots = footage.frames(model.card.decoding, f"Predicting {footage.name}")
    for frame, objects in found_in_shots(model, shots, score, classes):
        if frame.pixels is not None:
            if video is not None:
                video.write(objects.draw(), frame.seconds)
            height, width = frame.pixels.shape[:2]
            shown = Frame(width, height, frame.file, partial(read_image, decoding=model.card.decoding))
            yield objects.replace(frame=shown), frame.number


class _Pictures:
    """Drawn copies of images, in folders like the originals'."""

    def __init__(self, folder: Path, files: list[Path]) -> None:
        self._folder = folder
        self._root = Path(os.path.commonpath([file.absolute().parent for file in files] or [Path()]))
        self.names: set[str] = set()

    def draw(self, objects: Instances) -> Instances:
        assert objects.frame is not None
        assert isinstance(objects.frame.source, Path)
        picture = (self._folder / objects.frame.source.absolute().relative_to(self._root)).with_suffix(".jpg")
        while str(picture).casefold() in self.names:
            picture = picture.with_stem(f"{picture.stem}_")
        self.names.add(str(picture).casefold())
        write_atomically(picture, encode_image(objects.draw()))
        return objects
