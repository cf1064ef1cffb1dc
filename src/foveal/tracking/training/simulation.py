"""Detections made from labelled tracks, with a detector's faults, for a tracker that trains with no frames."""

import numpy as np
from scipy.special import expit

from foveal.core.instances import Instances
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Floats, Ints
from foveal.geometry.boxes import box_areas, box_intersections, box_sides
from foveal.labels.dataset import Split, offsets_of
from foveal.loading.clips import Clip, Timeline
from foveal.loading.sampling import SampleKey
from foveal.models.motip.trajectories import FALSE, Observations
from foveal.tracking.training.batches import FAULTS, TIMES, random_for

THRESHOLDS = Thresholds(0.5)
"""The operating point of the scores that are simulated."""
_JITTER, _MISSES, _FALSE = 0.05, 0.15, 0.1
"""At their worst: an edge's standard error as a share of the box's side, and the shares missed and added."""
_SCORING_FAULTS = 0.4
_PERIODS = 5, 40
"""The frames over which an error comes and goes."""
_FAULTLESS_SHARE = 0.25
"""Of the clips. The others have anything up to the stage's faults."""
_HIDDEN_FROM = 0.7, 1.2
"""The range of the share of an object that must be covered to hide it. Above 1, a clip hides nothing."""


def simulated_clip(split: Split, timeline: Timeline, clip: Clip, seed: int, key: SampleKey) -> Observations:
    """The detections of one training clip. Mixup lays a second clip over it."""
    timing, random = random_for(seed, key, TIMES), random_for(seed, key, FAULTS)

    def clip_at(image: int) -> Observations:
        return labelled(split, timeline.images(*timeline.draw(image, clip, timing)))

    seen = clip_at(key.image)
    if (mixup := key.augment.mixup) and random.random() < mixup.probability:
        seen = overlaid(seen, clip_at(int(random.integers(len(split)))), random)
    if clip.faults:
        seen = in_view(seen, random.uniform(*_HIDDEN_FROM))
    faults = max(0, random.random() - _FAULTLESS_SHARE) / (1 - _FAULTLESS_SHARE)
    return detected(seen, faults * clip.faults, random)[0]


def labelled(split: Split, images: Ints) -> Observations:
    """The tracked objects of these frames."""
    assert split.track_ids is not None
    counts = split.offsets[images + 1] - split.offsets[images]
    rows = np.arange(counts.sum()) + (split.offsets[images] - offsets_of(counts)[:-1]).repeat(counts)
    kept = (split.track_ids[rows] >= 0) & ~split.crowd[rows]
    rows = rows[kept]
    identities = split.track_ids[rows] * len(split.class_map) + split.classes[rows]
    return Observations(np.arange(len(images)).repeat(counts)[kept], identities, split.boxes[rows], split.classes[rows])


def overlaid(seen: Observations, other: Observations, random: np.random.Generator) -> Observations:
    """With another clip's objects among its own, at their size, which makes a crowd of two small groups."""
    if not (len(seen.times) and len(other.times)):
        return seen
    heights = [np.median(box_sides(clip.boxes)[:, 1]) for clip in (seen, other)]
    middles = [np.tile(clip.boxes.reshape(-1, 2).mean(axis=0), 2) for clip in (seen, other)]
    offset = np.tile(random.normal(0, (0.6, 0.15)) * heights[0], 2)
    boxes = (other.boxes - middles[1]) * heights[0] / heights[1] + middles[0] + offset
    moved = other._replace(identities=other.identities + seen.identities.max() + 1, boxes=boxes)
    return Observations._make(map(np.concatenate, zip(seen, moved, strict=True)))


def in_view(seen: Observations, most_covered: float) -> Observations:
    """Without each object while more than that share of it is behind a nearer one, whose box ends lower."""
    kept = np.ones(len(seen.times), bool)
    for time in np.unique(seen.times):
        boxes = seen.boxes[now := seen.times == time]
        covered = (box_intersections(boxes, boxes) * (boxes[:, 3] > boxes[:, None, 3])).max(axis=1)
        kept[now] = covered <= most_covered * box_areas(boxes)
    return Observations._make(column[kept] for column in seen)


def detected(seen: Observations, faults: float, random: np.random.Generator) -> tuple[Observations, Floats]:
    """What a detector might report, and its scores. Errors last several frames, and `faults` scales them all."""
    count, (tracks, owners) = len(seen.times), np.unique(seen.identities, return_inverse=True)
    periods, phases = random.uniform(*_PERIODS, (len(tracks), 5)), random.random((len(tracks), 5))
    waves = np.sin(2 * np.pi * (seen.times[:, None] / periods[owners] + phases[owners]))
    errors = waves + random.normal(0, 0.7, waves.shape)
    sides = np.tile(box_sides(seen.boxes), 2)
    boxes = seen.boxes + (faults * _JITTER * errors[:, :4]).clip(-0.4, 0.4) * sides
    doubt = errors[:, 4]
    found = doubt.argsort().argsort() < count * (1 - min(0.9, faults * _MISSES))
    models = np.flatnonzero(random.random(count) < faults * _FALSE)
    # Half lie on an object, as second boxes do, and half somewhere near one.
    offsets = random.normal(0, random.choice([0.2, 1.5], (len(models), 1)), (len(models), 2))
    false_boxes = (
        seen.boxes[models] + (np.tile(offsets, 2) + random.uniform(-0.2, 0.2, (len(models), 4))) * sides[models]
    )
    real = (column[found] for column in seen._replace(boxes=boxes))
    false = seen.times[models], np.full(len(models), FALSE), false_boxes, seen.classes[models]
    logits = np.concatenate([2 - doubt[found], random.normal(-1.2, 1, len(models))])
    return Observations._make(map(np.concatenate, zip(real, false, strict=True))), expit(logits)


def detections_of(split: Split) -> list[Instances]:
    """For each image, to score trackers on. They are the same every time."""
    random, found = np.random.default_rng(0), []
    for span in Timeline(split).spans():
        seen, scores = detected(labelled(split, np.array(span)), _SCORING_FAULTS, random)
        order = seen.times.argsort(kind="stable")
        for rows in np.split(order, np.searchsorted(seen.times[order], np.arange(1, len(span)))):
            found.append(Instances(seen.boxes[rows], seen.classes[rows], scores[rows]))
    return found
