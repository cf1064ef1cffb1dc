"""From many proposals to a few scored objects, after Arica et al., "CuVLER" (2024)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.geometry.arrays import Bools, Floats
from foveal.labelling.maskcut.framing import outline
from foveal.labelling.maskcut.maskcut import Proposal

_SAME_IOU = 0.6
_LEAST_SCORE = 0.05
_LEAST_SHARE_OF_BEST = 0.25
_SMALL_AREA = 0.05
_MOST_OBJECTS = 10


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
    """Proposals that nearly coincide pool their votes, the best supported first."""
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
