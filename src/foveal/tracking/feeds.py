"""Where a tracker's detections come from: a model, or files."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import numpy as np

from foveal.core.classes import ClassMap
from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.files import PathLike
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, warn
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Bools, Floats
from foveal.inference.model import Model, load
from foveal.inference.selection import chosen_classes, chosen_thresholds, require_score
from foveal.inference.sources import truth_file
from foveal.labels.detections import DetectionFile
from foveal.labels.findings import Finding, announce
from foveal.labels.formats.mot_results import file_of_sequence
from foveal.labels.formats.mot_rows import has_frame_zero
from foveal.media.video_sources import VideoFrame, VideoSource
from foveal.tracking.bytetrack import USUAL_THRESHOLD

Frames = Generator[tuple[VideoFrame, Instances], None, None]
_MOST_FRAMES = 10**8


class Feed(Protocol):
    classes: ClassMap
    """Those that are tracked."""
    thresholds: Thresholds
    """The detector's operating point."""

    def frames(self, source: VideoSource, least_score: float) -> Frames:
        """Every frame from the first, with its objects."""


class ModelFeed:
    def __init__(
        self, model: PathLike | Model, device: str | None, classes: Sequence[str], score: float | None
    ) -> None:
        self.model = load(model, device=device)
        card = self.model.card
        self.classes = _subset(card.classes, chosen_classes(card.classes, classes))
        self.thresholds = chosen_thresholds(card, score)

    def frames(self, source: VideoSource, least_score: float) -> Frames:
        nothing, done = _no_detections(self.model.card.classes), 0
        for frame, objects in self.model.stream_video(source, "Tracking", least_score, self.classes.names):
            if not source.is_live:  # Its gaps are frames that were dropped, not frames that showed nothing.
                yield from ((blank, nothing) for blank in _blank_frames(source, done + 1, frame.number - 1))
            yield frame, objects
            done = frame.number


class FileFeed:
    """`path` is one sequence's file, or a folder with `NAME.txt` or `NAME/det/det.txt` for each."""

    def __init__(self, path: Path, videos: Sequence[VideoSource], classes: Sequence[str], score: float | None) -> None:
        findings: list[Finding] = []
        self._files = {one.name: DetectionFile(_file_for(one, path, len(videos)), findings) for one in videos}
        announce(findings)
        self._offsets = {one.name: _frame_offset(self._files[one.name], one) for one in videos}
        names = {key: name for file in self._files.values() for key, name in file.class_names().items()}
        self._known = ClassMap(tuple(names[key] for key in sorted(names)), tuple(sorted(names)))
        self._kept = chosen_classes(self._known, classes, str(path))
        self.classes = _subset(self._known, self._kept)
        surveys = [file.survey for file in self._files.values() if file.survey.last_frame >= 0]
        lowest = self._lowest = min((survey.lowest_score for survey in surveys), default=1)
        highest = self._highest = max((survey.highest_score for survey in surveys), default=1)
        if lowest == highest:
            threshold = USUAL_THRESHOLD
        elif lowest >= 0 and highest <= 1:
            require_score(score)
            self._lowest, self._highest, threshold = 0, 1, USUAL_THRESHOLD if score is None else score
            if score is None:
                note(f"Detections are trusted from a score of {threshold:g}. --score sets your detector's own.")
        else:
            chosen = float(np.median([survey.middle_score for survey in surveys])) if score is None else score
            if not lowest <= chosen <= highest:
                cause = f"its scores run from {lowest:g} to {highest:g}, and --score {chosen:g} is not among them"
                raise InputError(cause, "Give it on the file's scale.", path)
            threshold = (chosen - lowest) / (highest - lowest)
            trusted = f"their middle, {chosen:.3g}. --score sets another" if score is None else f"{chosen:g}"
            note(f"The scores, {lowest:.3g} to {highest:.3g}, are scaled to 0 to 1, and trusted from {trusted}.")
        self.thresholds = Thresholds(threshold)

    def frames(self, source: VideoSource, least_score: float) -> Frames:
        file, offset = self._files[source.name], self._offsets[source.name]
        nothing = _no_detections(self._known)
        detections = file.frames(self._known)
        number, objects = next(detections, (-1, nothing))
        for frame in _frames_up_to(source, file, file.survey.last_frame + offset):
            if number + offset != frame.number:
                yield frame, nothing
                continue
            yield frame, objects.replace(scores=self._scaled(objects.confidence))[self._kept[objects.classes]]
            number, objects = next(detections, (-1, nothing))

    def _scaled(self, scores: Floats) -> Floats:
        """Scores that are all alike tell nothing, so every detection is then trusted."""
        span = self._highest - self._lowest
        return ((scores - self._lowest) / span).clip(0, 1) if span else np.ones_like(scores)


def counts_from_zero(source: VideoSource) -> bool:
    """Whether the sequence has ground truth with a frame 0. Detections and results then count as it does."""
    with suppress(InputError):  # Faults in the labels are for `score` to report.
        return not source.is_live and (truth := truth_file(source)) is not None and has_frame_zero(str(truth))
    return False


def _subset(classes: ClassMap, kept: Bools) -> ClassMap:
    indices = np.flatnonzero(kept).tolist()
    return ClassMap(tuple(classes.names[index] for index in indices), tuple(classes.ids[index] for index in indices))


def _file_for(source: VideoSource, path: Path, sequences: int) -> Path:
    if path.is_file():
        if sequences > 1:
            remedy = "Name one sequence, or a folder with a file of detections for each."
            raise InputError(f"is one file, but the source holds {sequences:,} sequences", remedy, path)
        return path
    if not path.is_dir():
        raise InputError("does not exist", "Name a file of detections in MOT's layout.", path)
    homes = [path / source.name / "det", *([path / "det", path] if sequences == 1 else [])]
    for folder, name in [(path, source.name), *((home, "det") for home in homes)]:
        if file := file_of_sequence(folder, name):
            return file
    remedy = f"Add {source.name}.txt or {source.name}/det/det.txt, or name the file itself."
    raise InputError(f"holds no detections for {source.name}", remedy, path)


def _frame_offset(file: DetectionFile, source: VideoSource) -> int:
    """What to add to the file's frame numbers to count from 1."""
    offset = int(file.survey.first_frame == 0 or counts_from_zero(source))
    if offset:
        note(f"{file.path}: frames are counted from 0.")
    if (last := file.survey.last_frame) + offset > (source.length or _MOST_FRAMES):
        limit = f"the {counted(source.length, 'frame')} of {source.path}" if source.length else "any video's last"
        raise InputError(f"frame {last:,} is past {limit}", "Check that they belong together.", file.path)
    return offset


def _frames_up_to(source: VideoSource, file: DetectionFile, last: int) -> Iterator[VideoFrame]:
    """The video's, if it has any, and then blank ones up to the last detection."""
    done, seconds = 0, -1 / source.frame_rate
    for frame in source.frames(Decoding(), f"Tracking {source.name}") if source.has_frames else ():
        done, seconds = frame.number, frame.seconds
        yield frame
    if source.video and done < last:
        warn(f"{file.path} goes on to frame {last:,}, but {source.video} has {done:,}. The rest is tracked, not drawn.")
    for blank in _blank_frames(source, done + 1, max(last, 1)):
        yield blank._replace(seconds=seconds + (blank.number - done) / source.frame_rate)


def _blank_frames(source: VideoSource, first: int, last: int) -> Iterator[VideoFrame]:
    for number in range(first, last + 1):
        yield VideoFrame(number, (number - 1) / source.frame_rate, source.path, None)


def _no_detections(classes: ClassMap) -> Instances:
    return Instances.empty().replace(scores=np.zeros(0), class_map=classes)
