"""From the four corners that files give to rotated boxes."""

import numpy as np

from foveal.geometry.arrays import Bools, Floats
from foveal.geometry.rotated import ROTATED_BOXES, corners_of, fitted_to
from foveal.labels.findings import Code
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.placed import Placed

_ROUNDING = 1e-4
"""Of an image's side: how far a coordinate that was rounded for writing may be off."""
_RARE = 0.02


def settle_rotated_boxes(draft: Draft, placed: Placed) -> Floats | None:
    """(N, 5), or None where no box is turned. Beside one that is, an upright box is one with the angle 0."""
    rows = np.array([row for row in draft.corners if placed.kept[row]], np.int64)
    given = np.array([draft.corners[row] for row in rows.tolist()]).reshape(-1, 4, 2) * placed.scales[rows, None]
    corners, sides = _clockwise(given), placed.sides[rows]
    # The first edge of a box that is not turned at all runs to the right, and the second down.
    edges, slack = np.diff(corners, axis=1), _ROUNDING * sides.max(axis=1).clip(min=1)
    strays = np.abs(edges[:, [0, 1, 2], [1, 0, 1]]).max(axis=1)
    if not (turned := int(((strays > slack) | (edges[:, 0, 0] < 0)).sum())):
        return None
    whole = _unclipped(corners, sides)
    restored = (whole != corners).any(axis=(1, 2)) & _are_rectangles(whole)
    corners[restored] = whole[restored]
    placed.report(Code.CORNER_RESTORED, placed.among_all(rows[restored]), "had a corner moved onto the image's edge")

    fitted = fitted_to(corners)
    column = ROTATED_BOXES.or_boxes(ROTATED_BOXES.absent(len(placed.boxes)), placed.boxes)
    column[placed.has_mask] = 0
    column[rows] = fitted
    flat = rows[~(fitted[:, 2:4].min(axis=1) > _ROUNDING * fitted[:, 2:4].max(axis=1))]
    placed.report(Code.BOX_EMPTY, placed.among_all(flat), "has its corners in a line")
    placed.kept[flat] = False
    placed.report(Code.BOX_SKEWED, placed.among_all(rows[~_are_rectangles(corners)]), "is no rectangle")
    if turned < _RARE * (total := int(placed.kept.sum())):
        draft.report(Code.SHAPES_RARE, None, f"only {turned:,} of {total:,} objects have a rotated box")
    return column


def _clockwise(corners: Floats) -> Floats:
    """(N, 4, 2) from the same first corner. Files also go the other way round, or row by row."""
    x, y = np.moveaxis(corners - corners.mean(axis=1, keepdims=True), 2, 0)
    bearings = np.arctan2(y, x)
    order = np.argsort((bearings - bearings[:, :1]) % (2 * np.pi), axis=1, kind="stable")
    return np.take_along_axis(corners, order[..., None], axis=1)


def _unclipped(corners: Floats, sides: Floats) -> Floats:
    """Where an exporter has moved one corner onto the image's edge, the other three tell where it was."""
    sides = sides[:, None]
    implied = np.roll(corners, 1, axis=1) + np.roll(corners, -1, axis=1) - np.roll(corners, 2, axis=1)
    low, high = np.abs(corners) < _ROUNDING * sides, np.abs(corners - sides) < _ROUNDING * sides
    alone = (low | high).sum(axis=1, keepdims=True) == 1
    return np.where(alone & ((low & (implied < -1)) | (high & (implied > sides + 1))), implied, corners)


def _are_rectangles(corners: Floats) -> Bools:
    """To within whole pixels and a tenth of the shorter side."""
    fitted = fitted_to(corners)
    misses = np.linalg.norm(corners[:, :, None] - corners_of(fitted)[:, None], axis=3).min(axis=2).max(axis=1)
    return np.asarray(misses <= 1 + fitted[:, 2:4].min(axis=1) / 10)
