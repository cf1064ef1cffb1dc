"""`foveal.track`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from foveal.core.errors import InputError
from foveal.core.files import require_unused, writing
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, warn
from foveal.inference.sources import find_footage
from foveal.labels.formats.mot_results import result_rows, write_class_names
from foveal.media.video_sources import VideoFrame, VideoSource
from foveal.media.writers import GrowingText, GrowingVideo
from foveal.tracking import gaps
from foveal.tracking.choice import Maker, Trained, maker_for
from foveal.tracking.feeds import Feed, FileFeed, ModelFeed, counts_from_zero
from foveal.tracking.tracker import Tracker
from foveal.tracking.trails import Trails

if TYPE_CHECKING:
    from foveal.inference.model import Model

_TRAIL_SECONDS = 1.5


class TrackedSequence(msgspec.Struct, frozen=True):
    name: str
    frames: int
    tracks: int
    results: str
    video: str | None
    complete: bool
    """False if frames were missing or damaged."""
    limit_reached: bool
    """Whether the model reported as many objects as it can in some frame."""


class TrackReport(msgspec.Struct, frozen=True):
    sequences: tuple[TrackedSequence, ...]


def track(
    model: "str | os.PathLike[str] | Model | None" = None,
    source: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    tracker: str | os.PathLike[str] = "auto",
    detections: str | os.PathLike[str] | None = None,
    classes: Sequence[str] = (),
    score: float | None = None,
    fill_gaps: bool = False,
    video: bool = True,
    device: str | None = None,
) -> TrackReport:
    """Follow objects through video. The options and the result are those of `foveal track --json`.

    With `detections` there need be no model: `track(source, detections=..., out=...)`.
    """
    if source is None and isinstance(model, str | os.PathLike):
        model, source = None, model
    if source is None or (model is None and detections is None):
        raise InputError("tracking needs a model and a source", "Name both, or the source and --detections FILE.")
    folder = Path(out).expanduser()
    with writing(folder):
        require_unused(folder)
    footage = find_footage(source, may_lack_frames=detections is not None)
    feed: Feed
    if detections is not None:
        own = None if model is None else Trained.of_boxes(model, device, "follow --detections")
        maker = maker_for(tracker, own, device)
        feed = FileFeed(Path(detections).expanduser(), footage, classes, score)
    else:
        assert model is not None
        feed = ModelFeed(model, device, classes, score)
        maker = maker_for(tracker, Trained.of(feed.model, device), device)
    return TrackReport(
        tuple(_track_one(feed, maker, one, folder, fill_gaps, video and one.has_frames) for one in footage)
    )


def _track_one(
    feed: Feed, maker: Maker, footage: VideoSource, folder: Path, fill_gaps: bool, draws: bool
) -> TrackedSequence:
    footage.announce()
    frames = _followed(feed, footage, maker(feed.threshold, footage.rate), draws)
    if fill_gaps:
        frames = gaps.fill_gaps(frames, footage.rate)
    offset, trails = counts_from_zero(footage), Trails(max(2, round(_TRAIL_SECONDS * footage.rate)))
    last, tracks, full = 0, 0, False
    with (
        closing(GrowingVideo(folder / f"{footage.name}.mp4", footage.rate)) as video,
        closing(GrowingText(folder / f"{footage.name}.txt")) as text,
    ):
        try:
            for shot, objects in frames:
                assert objects.track_ids is not None
                if not last:
                    write_class_names(folder, feed.classes)
                text.write(result_rows(shot.number - offset, objects, with_classes=len(feed.classes) > 1))
                last, tracks = shot.number, int(objects.track_ids.max(initial=tracks))
                full |= objects.limit_reached
                if draws and shot.pixels is not None:
                    video.write(trails.draw(shot.pixels, objects), shot.seconds)
        except KeyboardInterrupt:
            if last:
                note(f"Stopped after {counted(last, 'frame')} of {footage.name}, whose results are kept in {folder}.")
            raise
    if not tracks:
        warn(f"Nothing in {footage.name} was sure enough to track. If objects are there, try a lower --score.")
    drawn = str(video.path) if draws else None
    return TrackedSequence(
        footage.name, max(last, footage.length or 0), tracks, str(text.path), drawn, not footage.flaws, full
    )


def _followed(
    feed: Feed, footage: VideoSource, tracker: Tracker, with_pixels: bool
) -> Iterator[tuple[VideoFrame, Instances]]:
    for shot, objects in feed.frames(footage, tracker.least_score, with_pixels):
        tracked = tracker.update(objects).replace(limit_reached=objects.limit_reached)
        yield shot if with_pixels else shot._replace(pixels=None), tracked
