"""Detections made from tracking labels, with a real detector's kinds of fault, for choosing a tracker's settings.

Hidden and small objects score less and are missed more. Errors of place and of score last several frames. There are
second boxes on one object, and false objects that stay where they are.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from foveal import Instances
from foveal.geometry.boxes import box_areas, box_intersections, box_ious
from foveal.labels.reading import read_dataset
from foveal.tracking.tracks import Tracks, best_pairs
from foveal.tracking.truth import truths_of

DANCES = ("0004", "0005", "0007", "0018", "0026", "0043")
DANCE_FRAMES = 400


class Detector(NamedTuple):
    jitter: float
    """An edge's standard error, as a share of the box's side."""
    sureness: float
    """The logit of an object in full view."""
    hiding: float
    """What being wholly hidden takes from it."""
    floor: float
    """The least score that it reports."""
    false_objects: float
    """For each true one."""


DETECTORS = {"good": Detector(0.022, 2.6, 3.0, 0.05, 0.08), "poor": Detector(0.055, 4.0, 7.0, 0.3, 0.12)}


class Case(NamedTuple):
    group: str
    rate: float
    threshold: float
    frames: list[Instances]
    truth: object


def cases(labels: Path, seed=0):
    """MOT16-11 as it is, at a third of its rate and with a swaying camera, and the start of six dances."""
    rng = np.random.default_rng(seed)
    for name, detector in DETECTORS.items():
        walk = truth_of(labels / "MOT16" / "MOT16-11")
        yield simulate(f"walk, {name}", walk, detector, rng)
        yield simulate(f"10 fps, {name}", resampled(walk, step=3), detector, rng)
        yield simulate(f"sway, {name}", swayed(resampled(walk, last=600), rng), detector, rng)
        for dance in DANCES:
            truth = truth_of(labels / "DanceTrack" / f"dancetrack{dance}")
            yield simulate(f"dance, {name}", resampled(truth, last=DANCE_FRAMES), detector, rng)


def truth_of(folder):
    (split,) = read_dataset(folder, require_images=False).splits.values()
    return next(truths_of(split, crowds_as_objects=False))


def resampled(truth, step=1, last=10**9):
    kept = ((truth.labelled.frames - 1) % step == 0) & (truth.labelled.frames <= last)
    labelled = truth.labelled.only(kept)
    labelled = labelled._replace(frames=(labelled.frames - 1) // step + 1)
    length = int(labelled.frames.max())
    sequence = replace(truth.sequence, length=length, frame_rate=truth.sequence.frame_rate / step)
    parts = {"counted": truth.counted[kept], "distracting": truth.distracting[kept]}
    return replace(truth, sequence=sequence, frames=np.arange(1, length + 1), labelled=labelled, **parts)


def swayed(truth, rng):
    """Slow pans and quick bumps, sized by the objects, as from a vehicle."""
    boxes, length = truth.labelled.boxes, truth.sequence.length
    width = np.median(boxes[:, 2] - boxes[:, 0])
    speeds = drift(rng, (length, 2), 0.97) * (0.15, 0.02) + drift(rng, (length, 2), 0.6) * (0.03, 0.08)
    shifts = np.tile(width * speeds.cumsum(axis=0), 2)
    return replace(truth, labelled=truth.labelled._replace(boxes=boxes + shifts[truth.labelled.frames - 1]))


def drift(rng, shape, memory):
    """Noise of variance 1 along the first axis, of which `memory` carries over from one step to the next."""
    noise = rng.normal(size=shape)
    noise[1:] *= np.sqrt(1 - memory**2)
    return lfilter([1], [1, -memory], noise, axis=0)


def simulate(group, truth, detector, rng):
    people = truth.labelled.only(truth.counted | truth.distracting)
    people = people.only(np.lexsort((people.frames, people.ids)))
    count, length = len(people.ids), truth.sequence.length
    hidden = np.zeros(count)
    for frame in range(1, length + 1):
        boxes = people.boxes[rows := np.flatnonzero(people.frames == frame)]
        in_front = boxes[:, 3] > boxes[:, 3, None]
        hidden[rows] = 1 - (1 - in_front * box_intersections(boxes, boxes) / box_areas(boxes)[:, None]).prod(axis=1)
    heights = people.boxes[:, 3] - people.boxes[:, 1]
    smallness = np.log(np.median(heights) / heights).clip(0, 1.5)
    noise = 0.7 * drift(rng, count, 0.9) + 0.4 * rng.normal(size=count)
    logits = detector.sureness - detector.hiding * hidden**2 - 0.8 * smallness + noise * detector.sureness / 3
    errors = 0.75 * drift(rng, (count, 4), 0.9) + 0.55 * rng.standard_t(5, (count, 4))
    parts = [
        (
            people.frames,
            moved(people.boxes, errors * detector.jitter * (1 + hidden + 2 * expit(-logits))[:, None]),
            logits,
        )
    ]

    again = drift(rng, count, 0.7) > 0.8
    seconds = moved(people.boxes, 0.22 * drift(rng, (count, 4), 0.8))
    parts.append((people.frames[again], seconds[again], rng.normal(-1.6, 1.1, again.sum())))
    for _ in range(round(2 * detector.false_objects * count / 8)):
        row, life = rng.integers(count), rng.geometric(1 / 8)
        frames = np.arange(people.frames[row], min(length, people.frames[row] + life - 1) + 1)
        box = moved(people.boxes[[row]], np.tile(rng.normal(0, (3, 0.3)), 2))
        boxes = moved(box.repeat(len(frames), 0), 2 * detector.jitter * rng.normal(size=(len(frames), 4)))
        parts.append((frames, boxes, rng.normal(-1.2, 1.0) + 0.8 * rng.normal(size=len(frames))))

    frames, boxes, logits = map(np.concatenate, zip(*parts, strict=True))
    scores, found = expit(logits), []
    for frame in range(1, length + 1):
        rows = np.flatnonzero((frames == frame) & (scores >= detector.floor))
        rows = rows[np.argsort(-scores[rows])]
        rows = rows[~np.triu(box_ious(boxes[rows], boxes[rows]) > 0.7, 1).any(axis=0)]
        found.append(Instances(boxes[rows], np.zeros(len(rows)), scores[rows]))
    return Case(group, truth.sequence.frame_rate, best_threshold(found, truth), found, truth)


def moved(boxes, shares):
    """Each edge, by a share of the box's side."""
    return boxes + shares.clip(-9, 9) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def best_threshold(found, truth):
    """The score with the best F1, as a trained model has it."""
    labelled, scores, hits = truth.labelled.only(truth.counted | truth.distracting), [], []
    for frame, objects in enumerate(found, 1):
        ious = box_ious(objects.boxes, labelled.boxes[labelled.frames == frame])
        paired = best_pairs((ious >= 0.5) * (ious + objects.scores[:, None]))[0]
        scores.append(objects.scores)
        hits.append(np.isin(np.arange(len(objects)), paired))
    scores, hits = np.concatenate(scores), np.concatenate(hits)
    steps = np.arange(0.05, 0.96, 0.05)
    return float(max(steps, key=lambda step: hits[scores >= step].sum() / (len(labelled.ids) + (scores >= step).sum())))


def as_tracks(frames):
    """From each frame's tracked objects."""
    return Tracks.joined(
        [
            Tracks(np.full(len(objects), number), objects.track_ids, objects.boxes, objects.classes)
            for number, objects in enumerate(frames, 1)
        ]
    )
