"""Tracks the objects of one video source, and writes the results as they come."""

from contextlib import closing
from pathlib import Path

import msgspec

from foveal.core.messages import counted, note, warn
from foveal.labels.formats.mot_results import result_rows, write_class_names
from foveal.media.video_sources import VideoSource
from foveal.media.writers import GrowingText, GrowingVideo
from foveal.tracking import gaps
from foveal.tracking.choice import Maker
from foveal.tracking.feeds import Feed, Frames, counts_from_zero
from foveal.tracking.tracker import Tracker
from foveal.tracking.trails import Trails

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


def track_source(
    feed: Feed, maker: Maker, source: VideoSource, folder: Path, fill_gaps: bool, draws: bool
) -> TrackedSequence:
    source.announce()
    frames = _tracked_frames(feed, source, maker(feed.thresholds, source.frame_rate), draws)
    if fill_gaps:
        frames = gaps.fill_gaps(frames, source.frame_rate)
    offset, trails = counts_from_zero(source), Trails(max(2, round(_TRAIL_SECONDS * source.frame_rate)))
    last, tracks, full = 0, 0, False
    with closing(GrowingVideo.of(source, folder)) as video, closing(GrowingText(folder / f"{source.name}.txt")) as text:
        try:
            for frame, objects in frames:
                if not last:
                    write_class_names(folder, feed.classes)
                text.write(result_rows(frame.number - offset, objects, with_classes=len(feed.classes) > 1))
                last, tracks = frame.number, int(objects.tracks.max(initial=tracks))
                full |= objects.limit_reached
                if draws and frame.pixels is not None:
                    video.write(trails.draw(frame.pixels, objects), frame.seconds)
        except KeyboardInterrupt:
            if last:
                note(f"Stopped after {counted(last, 'frame')} of {source.name}, whose results are kept in {folder}.")
            raise
    if not tracks:
        warn(f"Nothing in {source.name} scored enough to track. If objects are there, try a lower --score.")
    length, drawn = max(last, source.length or 0), str(video.path) if draws else None
    return TrackedSequence(source.name, length, tracks, str(text.path), drawn, not source.flaws, full)


def _tracked_frames(feed: Feed, source: VideoSource, tracker: Tracker, with_pixels: bool) -> Frames:
    for frame, objects in feed.frames(source, tracker.least_score, with_pixels):
        tracked = tracker.update(objects).replace(limit_reached=objects.limit_reached)
        yield frame if with_pixels else frame._replace(pixels=None), tracked
