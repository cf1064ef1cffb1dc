"""Tracks the objects of one video source, and writes the results as they come."""

from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np

from foveal.core.messages import counted, note, warn
from foveal.geometry.arrays import Pixels
from foveal.labels.formats.mot_results import result_rows, write_class_names
from foveal.media.video_sources import VideoFrame, VideoSource
from foveal.media.writers import GrowingText, GrowingVideo
from foveal.tracking import gaps
from foveal.tracking.choice import Maker
from foveal.tracking.counting.counter import Counter, Totals
from foveal.tracking.counting.tables import CountTables
from foveal.tracking.feeds import Feed, Frames, counts_from_zero
from foveal.tracking.tracker import Tracker
from foveal.tracking.trails import Trails


class TrackedSequence(msgspec.Struct, frozen=True):
    name: str
    frames: int
    tracks: int
    results: str
    video: str | None
    complete: bool
    """False if frames were missing or damaged, or a live source broke off."""
    limit_reached: bool
    """Whether the model reported as many objects as it can in some frame."""
    lines: dict[str, Totals]
    zones: dict[str, Totals]
    dropped: int
    """Those of a live source's `frames` that there was no time for."""
    breaks: int


class TrackReport(msgspec.Struct, frozen=True):
    sequences: tuple[TrackedSequence, ...]


def track_source(
    source: VideoSource,
    feed: Feed,
    maker: Maker,
    folder: Path,
    counter: Counter,
    tables: CountTables,
    *,
    fill_gaps: bool,
    draws: bool,
) -> TrackedSequence:
    """An interruption is a live source's usual end. That of any other is raised, after the results so far are kept."""
    source.announce()
    draws = draws and source.has_frames
    frames = _tracked_frames(feed, source, maker(feed.thresholds, source.frame_rate), draws or bool(counter.places))
    if fill_gaps:
        frames = gaps.fill_gaps(frames, source.frame_rate)
    offset, trails = counts_from_zero(source), Trails()
    last: VideoFrame | None = None
    tracked, tracks, full = 0, 0, False
    video, text = GrowingVideo.of(source, folder), GrowingText(folder / f"{source.name}.txt", live=source.is_live)
    with closing(video), closing(text), closing(frames):
        try:
            for frame, objects in frames:
                if last is None:
                    write_class_names(folder, feed.classes)
                    _warn_of_places_outside(counter, frame.pixels)
                text.write(result_rows(frame.number - offset, objects, with_classes=len(feed.classes) > 1))
                last, tracked, tracks = frame, tracked + 1, int(objects.tracks.max(initial=tracks))
                full |= objects.limit_reached
                if counter.places:
                    tables.add(source.name, counter, counter.update(objects, frame.seconds), frame)
                if draws and frame.pixels is not None:
                    picture = trails.draw(frame.pixels, objects, frame.seconds)
                    video.write(counter.draw(picture) if counter.places else picture, frame.seconds)
        except KeyboardInterrupt:
            if last:
                done = counted(last.number, "frame")
                note(f"Stopped after {done} of {source.name}, whose results are kept in {folder}.")
            if not (last and source.is_live):
                raise
        finally:
            if last and counter.places:
                tables.finish(source.name, counter, last)
    if not tracks:
        warn(f"Nothing in {source.name} scored enough to track. If objects are there, try a lower --score.")
    return TrackedSequence(
        name=source.name,
        frames=max(last.number if last else 0, source.length or 0),
        tracks=tracks,
        results=str(text.path),
        video=str(video.path) if draws else None,
        complete=not (source.flaws or source.breaks),
        limit_reached=full,
        lines=counter.lines,
        zones=counter.zones,
        dropped=last.number - tracked if last else 0,
        breaks=source.breaks,
    )


def _tracked_frames(feed: Feed, source: VideoSource, tracker: Tracker, keeps_pixels: bool) -> Frames:
    for frame, objects in feed.frames(source, tracker.least_score):
        tracker.skip(frame.skipped)
        tracked = tracker.update(objects, frame.pixels).replace(limit_reached=objects.limit_reached)
        yield frame if keeps_pixels else frame._replace(pixels=None), tracked


def _warn_of_places_outside(counter: Counter, pixels: Pixels | None) -> None:
    if pixels is None:
        return
    height, width = pixels.shape[:2]
    for place in counter.places:
        if np.any(place.points.min(axis=0) >= (width, height)) or np.any(place.points.max(axis=0) <= 0):
            warn(f"The {place.kind} {place.name!r} lies outside the picture, which is {width} x {height} pixels.")
