"""Predicts the images and videos of a source, and writes the results as they pass."""

import os
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple

from foveal.core.card import ModelCard
from foveal.core.errors import InputError
from foveal.core.files import write_atomically
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, progress_of, warn
from foveal.inference.model import Model
from foveal.inference.sources import Media
from foveal.labels.findings import announce
from foveal.labels.writing import write_predictions
from foveal.media.images import encode_image, read_image
from foveal.media.video import unpack_frames
from foveal.media.video_sources import VideoFrame, VideoSource
from foveal.media.writers import GrowingText, GrowingVideo


class Result(NamedTuple):
    """The objects of an image file, or of a frame of a video source."""

    objects: Instances
    source: VideoSource | None = None
    frame: VideoFrame | None = None


def predict_media(
    model: Model, media: Media, score: float | None, classes: Sequence[str]
) -> Generator[Result, None, None]:
    """An unreadable image is skipped, unless nothing else can be read either."""
    failures = 0

    def skip(error: InputError) -> None:
        nonlocal failures
        failures += 1
        if failures == len(media.images) and not media.videos:
            raise error
        warn(f"Skipped {error.file}: {error.cause}.")

    files = progress_of(media.images, "Predicting")
    yield from map(Result, model.stream(files, score=score, classes=classes, on_error=skip))
    decode = partial(read_image, decoding=model.card.decoding)
    for source in media.videos:
        for frame, objects in model.stream_video(source, "Predicting", score, classes):
            assert objects.frame is not None
            unloaded = replace(objects.frame, source=source.files.get(frame.number), decode=decode)
            yield Result(objects.replace(frame=unloaded), source, frame)


def as_image_files(media: Media) -> Media:
    """Labels need an image file each, so a video is unpacked."""
    frames = (unpack_frames(source.video) if source.video else source.files.values() for source in media.videos)
    return Media([*media.images, *chain.from_iterable(frames)], [])


def writing_labels(results: Iterable[Result], card: ModelCard, folder: Path, to: str) -> Generator[Result, None, None]:
    """The same results, which are written as a data set after the last."""
    labelled = []
    for result in results:
        labelled.append(result.objects)
        yield result
    announce(write_predictions(labelled, card.classes, folder, to, card.decoding))
    note(f"Wrote {counted(len(labelled), 'image')} with {to} labels to {folder}.")


def writing_drawings(results: Iterable[Result], media: Media, folder: Path) -> Generator[Result, None, None]:
    """The same results, each of which is first drawn and added to `predictions.jsonl`."""
    pictures = _Pictures(folder, media.images)
    is_live = any(source.is_live for source in media.videos)
    with closing(GrowingText(folder / "predictions.jsonl", live=is_live)) as lines:
        for source, group in groupby(results, lambda result: result.source):
            with closing(GrowingVideo.of(source, folder)) if source else nullcontext() as video:
                for result in group:
                    if video and result.frame:
                        video.write(result.objects.draw(result.frame.pixels), result.frame.seconds)
                    else:
                        pictures.draw(result.objects)
                    lines.write(f"{result.objects.to_json()}\n".encode())
                    yield result
    counts = {"picture": len(pictures.names), "video": len(media.videos)}
    drawn = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    note(f"Wrote {drawn} and predictions.jsonl to {folder}.")


class _Pictures:
    """Drawn copies of images, in folders like the originals'."""

    def __init__(self, folder: Path, files: list[Path]) -> None:
        self._folder = folder
        self._root = Path(os.path.commonpath([file.absolute().parent for file in files] or [Path()]))
        self.names: set[str] = set()

    def draw(self, objects: Instances) -> None:
        assert objects.frame is not None
        assert isinstance(objects.frame.source, Path)
        picture = (self._folder / objects.frame.source.absolute().relative_to(self._root)).with_suffix(".jpg")
        while str(picture).casefold() in self.names:
            picture = picture.with_stem(f"{picture.stem}_")
        self.names.add(str(picture).casefold())
        write_atomically(picture, encode_image(objects.draw()))
