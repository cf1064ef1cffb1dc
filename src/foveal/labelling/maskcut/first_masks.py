"""An image's first masks: MaskCut's proposals voted on, and their edges moved to the image's own."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from foveal.core.instances import Instances
from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Bools, Floats, Pixels
from foveal.geometry.masks import mask_array
from foveal.geometry.soft_masks import SoftMask
from foveal.labelling.maskcut.maskcut import Proposal, outline, pictured, propose
from foveal.labelling.maskcut.merging import distinct, with_tight_boxes
from foveal.labelling.maskcut.patches import Patches

_FAINTEST_CONTRAST = 2.0
_THUMBNAIL = 64
_SAME_IOU = 0.6
_LEAST_SCORE = 0.05
_LEAST_SHARE_OF_BEST = 0.25
_SMALL_AREA = 0.05
_MOST_OBJECTS = 10
CELLS_PER_PATCH = 6
_GRABCUT_ITERATIONS = 2
_LEAST_KEPT = 0.25
"""A refinement that keeps less of the coarse mask has failed, as where an object has its background's colours."""
_LEAST_PART = 0.15


def first_masks(image: Pixels, patches: Patches, refined: bool = True) -> Instances:
    """Scored objects of one class, by falling confidence."""
    (height, width), (rows, columns) = image.shape[:2], patches.attention.shape
    picture = pictured(image, rows, columns)
    proposals = [] if _is_blank(image) else propose(patches.tokens, picture)
    weighed = [
        one._replace(weight=one.weight * objectness(one.patches, patches.attention, picture)) for one in proposals
    ]
    cells, found = resize(image, CELLS_PER_PATCH * rows, CELLS_PER_PATCH * columns), []
    for agreement, score in elect(weighed):
        mask = refine(cells, enlarged(agreement)) if refined else enlarged(agreement)
        found += [(score * size**0.5, part) for part, size in separate(mask)]
    found.sort(key=lambda item: -item[0])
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
    """(H, W) the share of its votes that include each patch."""
    score: float


def objectness(patches: Bools, attention: Floats, picture: Bools) -> float:
    """From 0 to 1. Graphs agree on sky and floor too, but an object is framed, not tiny, and draws attention."""
    framed = (1 - outline(picture)[outline(patches)].mean()) ** 2
    noticed = min(1.0, np.median(attention[patches]) / (2 * np.median(attention[picture])))
    return float(framed * noticed * min(1.0, patches.mean() / _SMALL_AREA) ** 0.5)


def elect(proposals: Sequence[Proposal]) -> list[Elected]:
    """Proposals that nearly coincide pool their votes, the best supported first (Arica et al., "CuVLER", 2024)."""
    if not proposals:
        return []
    masks = np.array([proposal.patches.ravel() for proposal in proposals], np.float32)
    votes = np.array([proposal.weight for proposal in proposals], np.float32)
    shared, areas = masks @ masks.T, masks.sum(axis=1)
    alike = shared > _SAME_IOU * (areas[:, None] + areas - shared)
    elected: list[Elected] = []
    while len(elected) < _MOST_OBJECTS:
        support = (alike @ votes) * (votes > 0)
        score = float(support.max())
        if score < max(_LEAST_SCORE, _LEAST_SHARE_OF_BEST * elected[0].score if elected else 0):
            break
        members = alike[support.argmax()]
        agreement = (votes * members) @ masks / score
        elected.append(Elected(agreement.reshape(proposals[0].patches.shape), min(1.0, score)))
        votes = votes * ~members
    return elected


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
    depth = ndimage.distance_transform_edt(coarse)
    states[depth > max(2 * CELLS_PER_PATCH, 0.7 * depth.max())] = cv2.GC_FGD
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
