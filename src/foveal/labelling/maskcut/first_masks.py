"""An image's first masks: its proposals voted on, and their edges moved to the image's own."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from foveal.core.instances import Instances
from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Bools, Floats, Pixels
from foveal.geometry.masks import mask_array
from foveal.geometry.soft_masks import SoftMask
from foveal.labelling.maskcut.graph import PatchGraph
from foveal.labelling.maskcut.merging import distinct, with_tight_boxes
from foveal.labelling.maskcut.objectness import objectness
from foveal.labelling.maskcut.padding import pictured
from foveal.labelling.maskcut.patches import Patches
from foveal.labelling.maskcut.proposals import propose

_FAINTEST_CONTRAST = 2.0
_THUMBNAIL = 64
_SAME_IOU, _MOST_SHARED = 0.6, 0.3
_LEAST_SCORE = 0.1
_MOST_OBJECTS = 10
CELLS_PER_PATCH = 6
_GRABCUT_ITERATIONS = 2
_LEAST_KEPT = 0.25
"""A refinement that keeps less of the coarse mask has failed, as where an object has its background's colours."""
_LEAST_PART = 0.15


def first_masks(image: Pixels, patches: Patches, foreground: Floats | None = None) -> Instances:
    """Scored objects of one class, by falling confidence. `foreground` is what a probe makes of the (H, W) patches."""
    (height, width), (rows, columns) = image.shape[:2], patches.attention.shape
    cells, found = resize(image, CELLS_PER_PATCH * rows, CELLS_PER_PATCH * columns), []
    if not _is_blank(image):
        graph = PatchGraph.of(patches, pictured(image, rows, columns))
        proposals = propose(graph)
        log_odds = objectness(proposals, graph, foreground)
        elected = takewhile(lambda one: one.score >= _LEAST_SCORE, elect(proposals, log_odds))
        for agreement, score in islice(elected, _MOST_OBJECTS):
            mask = refine(cells, enlarged(graph.on_grid(agreement)))
            found += [(score * size**0.5, part) for part, size in separate(mask)]
    whole = np.array([0, 0, width, height], np.float32)
    masks = mask_array(SoftMask(part - np.float32(0.5), whole, whole).to_rle(height, width) for _, part in found)
    scores = np.array([score for score, _ in found])
    return distinct(with_tight_boxes(Instances(np.zeros((len(masks), 4)), np.zeros(len(masks), int), scores, masks)))


def _is_blank(image: Pixels) -> bool:
    """Tokens differ with their place even where pixels do not, so a cut would find something in nothing."""
    thumbnail = resize(image, _THUMBNAIL, _THUMBNAIL).reshape(-1, 3)
    return bool(thumbnail.std(axis=0).max() < _FAINTEST_CONTRAST and np.ptp(thumbnail, axis=0).max() < 16)


class Elected(NamedTuple):
    agreement: Floats
    """(N,) the share of its votes that include each patch."""
    score: float


def elect(proposals: Bools, log_odds: Floats) -> Iterator[Elected]:
    """Of (P, N) proposals, those that nearly coincide pool their odds as votes (after Arica et al., "CuVLER", 2024).

    The best supported comes first, and puts out of the running all that it is part of, holds or overlaps much.
    """
    masks, votes = proposals.astype(np.float32), np.exp(log_odds.astype(np.float64))
    shared, areas = masks @ masks.T, masks.sum(axis=1)
    ious = shared / (areas[:, None] + areas - shared)
    likeness = ious * (ious > _SAME_IOU)
    while votes.any():
        support = (likeness @ votes) * (votes > 0)
        winner = support.argmax()
        members, root = votes * (likeness[winner] > 0), support[winner] ** 0.5
        yield Elected((members / members.sum()).astype(np.float32) @ masks, float(root / (1 + root)))
        votes *= shared[winner] <= _MOST_SHARED * np.minimum(areas, areas[winner])


def enlarged(agreement: Floats) -> Bools:
    """The mask of an (H, W) map of shares, in cells."""
    return np.asarray(cv2.resize(agreement, None, fx=CELLS_PER_PATCH, fy=CELLS_PER_PATCH) > 0.5)


def refine(pixels: Pixels, coarse: Bools) -> Bools:
    """OpenCV's GrabCut (Rother et al., 2004), on an image and a mask that are both in cells.

    Tokens see past their patch, so an edge may move out by half a patch, but in by two.
    """
    near = ndimage.maximum_filter(coarse, CELLS_PER_PATCH + 1)
    if not coarse.any() or near.all():
        return coarse
    states = np.where(coarse, cv2.GC_PR_FGD, np.where(near, cv2.GC_PR_BGD, cv2.GC_BGD)).astype(np.uint8)
    states[ndimage.distance_transform_edt(coarse) > 2 * CELLS_PER_PATCH] = cv2.GC_FGD
    (around,) = ndimage.find_objects(ndimage.maximum_filter(near, 4 * CELLS_PER_PATCH + 1).astype(np.uint8))
    cut, models = np.ascontiguousarray(states[around]), np.zeros((2, 1, 65))
    cv2.setRNGSeed(0)  # Its colour models start from k-means.
    view = np.ascontiguousarray(pixels[around])
    cv2.grabCut(view, cut, (0, 0, 0, 0), models[0], models[1], _GRABCUT_ITERATIONS, cv2.GC_INIT_WITH_MASK)
    states[around] = cut
    fine = np.isin(states, (cv2.GC_FGD, cv2.GC_PR_FGD))
    return fine if fine.sum() > _LEAST_KEPT * coarse.sum() else coarse


def separate(mask: Bools) -> list[tuple[Bools, float]]:
    """The parts that are more than specks, each with its size beside the largest's: close objects share patches."""
    numbered, _ = ndimage.label(mask, np.ones((3, 3)))
    areas = np.bincount(numbered.ravel())[1:]
    sizes = (areas / areas.max(initial=1)).tolist()
    return [(numbered == number, size) for number, size in enumerate(sizes, 1) if size >= _LEAST_PART]
