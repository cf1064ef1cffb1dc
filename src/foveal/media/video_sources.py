"""Whatever has frames in order: a video, a folder of frames or a MOT sequence."""

import re
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import ClassVar, NamedTuple, TypeVar

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.messages import counted, note, progress_of, warn
from foveal.geometry.arrays import Pixels
from foveal.media.images import read_image
from foveal.media.video import read_video_header, salvage_frames

T = TypeVar("T")
_USUAL_FRAME_RATE = 30.0
_FRAMES_AHEAD = 4


class VideoFrame(NamedTuple):
    number: int
    """From 1."""
    seconds: float
    file: Path | str
    """Of a live source, what may be shown of its address."""
    pixels: Pixels | None
    """None where the frame is missing or cannot be read."""
    skipped: int = 0
    """Of a live source, the time since the last frame given, less one frame, in frames at the source's rate."""
    time: datetime | None = None
    """When a live source's frame arrived."""


@dataclass(eq=False)
class VideoSource:
    is_live: ClassVar[bool] = False
    name: str
    path: Path
    """The file or folder that the user knows it by."""
    stated_rate: float | None = None
    length: int | None = None
    """Its number of frames, where that is known without decoding."""
    video: Path | None = None
    files: dict[int, Path] = field(default_factory=dict)
    """Its images by frame number, if it is no video."""
    flaws: list[str] = field(default_factory=list)
    """What `frames` found wrong with it."""
    breaks: int = 0
    """How often a live source broke off."""
    _likely_length: int | None = None

    @classmethod
    def of_video(cls, video: Path, name: str | None = None, path: Path | None = None) -> "VideoSource":
        rate, likely_length = read_video_header(video)
        return cls(name or video.stem, path or video, rate, video=video, _likely_length=likely_length)

    @classmethod
    def of_images(
        cls, name: str, folder: Path, images: list[Path], rate: float | None = None, length: int | None = None
    ) -> "VideoSource":
        """Frames go by the numbers in their names, so that a missing file shifts nothing, or else by their order."""
        numbered = frame_numbers([image.as_posix() for image in images])
        files = {number + (0 in numbered): Path(file) for number, file in numbered.items()}
        if not files or length == len(files) or max(files) > (length or 2 * len(files)):
            files = dict(enumerate(files.values() or sorted(images, key=_natural_order), 1))
        return cls(name, folder, rate, max(length or 0, max(files, default=0)) or None, files=files)

    @property
    def has_frames(self) -> bool:
        return bool(self.video or self.files)

    @property
    def frame_rate(self) -> float:
        return usable_frame_rate(self.stated_rate)

    def frames(self, decoding: Decoding, doing: str) -> Iterator[VideoFrame]:
        """Every frame in turn, decoded a few ahead of its use. What is wrong with them ends in a warning."""
        ticks = iter(progress_of(range(self.length or self._likely_length or 0), doing))
        count = 0
        for frame in _ahead(self._video_frames(self.video) if self.video else self._image_frames(decoding)):
            next(ticks, None)
            count += frame.pixels is not None
            yield frame
        for flaw in self.flaws:
            warn(f"{self.video or self.path}: {flaw}. Kept the {counted(count, 'frame')} that could be read.")

    def announce(self) -> None:
        if self.files:
            first, assumed = min(self.files), "" if self.frame_rate == self.stated_rate else " (assumed)"
            speed = f"{self.frame_rate:g} frames a second{assumed}"
            note(f"{self.name}: frame {first} is {self.files[first].name}, at {speed}.")

    def _video_frames(self, video: Path) -> Iterator[VideoFrame]:
        seconds = -1 / self.frame_rate
        start = None
        for number, (pixels, stamp) in enumerate(salvage_frames(video, self.flaws), 1):
            start = stamp if start is None else start
            stated = -1 if stamp is None or start is None else stamp - start
            seconds = stated if stated > max(seconds, 0) else seconds + 1 / self.frame_rate
            yield VideoFrame(number, seconds, video, pixels)

    def _image_frames(self, decoding: Decoding) -> Iterator[VideoFrame]:
        failures, first_failure, warned = 0, None, set[str]()
        for number in range(1, max(self.files) + 1):
            file, pixels = self.files.get(number), None
            try:
                pixels = None if file is None else read_image(file, decoding, warned=warned)
            except InputError as error:
                failures, first_failure = failures + 1, first_failure or error
            yield VideoFrame(number, (number - 1) / self.frame_rate, file or self.path, pixels)
        if first_failure and failures == len(self.files):
            raise first_failure
        if first_failure:
            others = f", like {counted(failures - 1, 'other')}" if failures > 1 else ""
            self.flaws.append(f"{Path(first_failure.file or '').name} {first_failure.cause}{others}")
        if missing := (self.length or 0) - len(self.files):
            first = next(number for number in range(1, len(self.files) + 2) if number not in self.files)
            self.flaws.append(f"there is no image for {counted(missing, 'frame')}, first for frame {first:,}")


def frame_numbers(files: list[str]) -> dict[int, str]:
    """The files by the number that ends their names; none unless each has its own."""
    found = [re.search(r"([0-9]{1,18})[^0-9]*$", PurePosixPath(file).stem) for file in files]
    numbered = {int(match[1]): file for match, file in zip(found, files, strict=True) if match}
    return dict(sorted(numbered.items())) if len(numbered) == len(files) else {}


def usable_frame_rate(stated: float | None) -> float:
    """Frames a second, where none or an absurd number may be stated."""
    return stated if stated and 0.01 <= stated <= 10_000 else _USUAL_FRAME_RATE


def _natural_order(image: Path) -> list[str | int]:
    """`2.jpg` comes before `10.jpg`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", image.name))]


def _ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, of which another thread keeps a few ready."""
    with ThreadPoolExecutor(1, "foveal-decoder") as thread:
        waiting = deque(thread.submit(next, items, None) for _ in range(_FRAMES_AHEAD))
        while (item := waiting.popleft().result()) is not None:
            waiting.append(thread.submit(next, items, None))
            yield item
