"""An image's first masks: its patches cut, the cuts voted on, and their edges moved to the image's own."""

import numpy as np

from foveal.core.instances import Instances
from foveal.core.preprocessing import resize
from foveal.geometry.arrays import Pixels
from foveal.geometry.masks import mask_array
from foveal.geometry.soft_masks import SoftMask
from foveal.labelling.maskcut.framing import pictured
from foveal.labelling.maskcut.maskcut import propose
from foveal.labelling.maskcut.merging import distinct, with_tight_boxes
from foveal.labelling.maskcut.patches import Patches
from foveal.labelling.maskcut.refining import CELLS_PER_PATCH, enlarged, refine, separate
from foveal.labelling.maskcut.voting import elect, objectness

_FAINTEST_CONTRAST = 2.0
_THUMBNAIL = 64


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
