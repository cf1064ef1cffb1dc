"""Which frames make up a training clip: a video's, or a still's as a camera closes in on it."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from foveal.core.instances import Instances
from foveal.core.preprocessing import paint
from foveal.core.settings import Amount, Count, Settings, Share
from foveal.geometry.arrays import Floats, Ints, Pixels
from foveal.geometry.warps import Warp, shift, zoom
from foveal.labels.dataset import Split
from foveal.loading.augment.pipeline import Clips

_MOST_PAN = 0.03
"""The share of a still's side that each frame cuts off. MOTIP's 6% leaves little of it after 30 frames."""


class Clip(Settings, frozen=True, kw_only=True):
    """A stage with a clip trains the tracker."""

    length: Annotated[int, msgspec.Meta(ge=2)] = 30
    stride: Count = 4
    """The most frames of video from one of the clip's to the next."""
    reverse: Share = 0.0
    """The chance that a video's clip runs backwards. A still's does half the time."""
    identities: Count = 50
    """The most that one decoding holds."""
    false_detections: Annotated[int, msgspec.Meta(ge=0)] = 3
    """The most in each of its frames."""
    decodings: Count = 6
    """How often each clip is decoded, with other ID tokens, occlusions and switches."""
    occlusion: Share = 0.5
    """The chance that a trajectory is hidden for a while."""
    switch: Share = 0.5
    """The chance, in each frame, that a trajectory is among those that swap their observations."""
    dropout: Share = 0.0
    """The share of each embedding that is hidden, so that a few identities cannot be learnt by heart."""
    faults: Amount = 1.0
    """With no detector: a multiple of the misses, jitter and false detections that are simulated."""
    pool: Count | None = None
    """Draw clips from only about this many frames, or stills, so that a cache of them can be filled in time."""
    gradient_frames: Count = 4
    """Where the detector trains too: the frames of each clip that it learns from."""
    checkpoint: Count = 5
    """More of those than this in a step run so many at a time, and again in the backward pass."""
    checkpoint_decoder: bool = False


class Timeline:
    """Where each image of a split stands in its video."""

    def __init__(self, split: Split) -> None:
        self.is_video = split.sequence_indices is not None and split.track_ids is not None
        owners = split.sequence_indices if self.is_video else np.arange(len(split))
        assert owners is not None
        self._bounds = np.array([0, *np.flatnonzero(np.diff(owners)) + 1, len(split)])
        self._pools: dict[Clip, list[range]] = {}

    def span(self, image: int) -> range:
        """The images of its video; of a still, itself."""
        following = int(np.searchsorted(self._bounds, image, "right"))
        return range(self._bounds[following - 1], self._bounds[following])

    def spans(self) -> list[range]:
        return list(map(self.span, self._bounds[:-1].tolist()))

    def pieces(self, images: int, longest: int) -> list[range]:
        """About so many images: the middles of evenly spaced videos, each of about `longest` if there are enough."""
        spans = self.spans()
        count = min(len(spans), max(1, round(images / min(longest, self._bounds[-1] / len(spans)))))
        chosen, length = (spans[index * len(spans) // count] for index in range(count)), -(-images // count)
        return [span[max(0, len(span) - length) // 2 :][:length] for span in chosen]

    def draw(self, image: int, clip: Clip, random: np.random.Generator) -> tuple[int, tuple[int, ...]]:
        """A clip's first image, at or before this one, and each frame's time from it. A short video gives fewer."""
        span, length, stride = self.span(image), clip.length, 1
        if clip.pool:
            pieces = self._pools[clip] = self._pools.get(clip) or self.pieces(clip.pool, 2 * clip.length * clip.stride)
            span = pieces[random.integers(len(pieces))]
            image = span[random.integers(len(span))]
        if self.is_video:
            length = min(length, len(span))
            stride = max(1, min(int(random.integers(clip.stride)) + 1, (len(span) - 1) // max(1, length - 1)))
            image = min(image, span[-1] - (length - 1) * stride)
        times = range(0, length * stride, stride)
        return image, tuple(times[::-1] if random.random() < (clip.reverse if self.is_video else 0.5) else times)

    def images(self, first: int, times: tuple[int, ...]) -> Ints:
        images: Ints = np.minimum(first + np.array(times), self.span(first)[-1])
        return images


@dataclass(frozen=True)
class Moving:
    """Each image as the start of a clip with frames at these times."""

    stills: Clips
    timeline: Timeline
    times: tuple[int, ...]
    pan: Floats
    """(2,) from -1 to 1: how fast, and from which side, a still's width and height are cut."""

    def __len__(self) -> int:
        return len(self.stills)

    def size(self, index: int) -> tuple[int, int]:
        return self.stills.size(index)

    def frames(self, index: int, halvings: int = 0) -> list[Pixels]:
        if self.timeline.is_video:
            images = self.timeline.images(index, self.times).tolist()
            return [self.stills.frames(image, halvings)[0] for image in images]
        (still,) = self.stills.frames(index)
        frames = [np.zeros_like(still) for _ in self.times]
        for time, frame in zip(self.times, frames, strict=True):
            paint(still, self._camera(index, time), frame)
        return frames

    def objects(self, index: int) -> list[Instances]:
        if self.timeline.is_video:
            return [self.stills.objects(image)[0] for image in self.timeline.images(index, self.times).tolist()]
        (objects,) = self.stills.objects(index)
        objects = objects.replace(track_ids=np.arange(len(objects)))
        return [objects.warp(self._camera(index, time)) for time in self.times]

    def _camera(self, index: int, time: int) -> Warp:
        height, width = size = self.size(index)
        kept = (1 - _MOST_PAN * np.abs(self.pan)) ** time
        left, top = (self.pan > 0) * (1 - kept) * (width, height)
        return Warp(zoom(*1 / kept) @ shift(-left, -top), (0, 0, width, height), size, size)
