"""The patches of one picture as the nodes of a graph, which proposals are cut from and judged on."""

from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from foveal.geometry.arrays import Bools, Floats
from foveal.labelling.maskcut.patches import Patches

T = TypeVar("T", bound=np.generic)
_TEMPERATURE = 0.15


class PatchGraph(NamedTuple):
    picture: Bools
    """(H, W) the N patches that are nodes."""
    tokens: Floats
    """(N, C) unit vectors."""
    similarity: Floats
    """(N, N) their cosines."""
    walk: Floats
    """(N, N) the chances of a step from each patch to each other, which is likelier the more alike they are."""
    saliency: Floats
    """(N,) the class token's attention after two such steps. Before them it is noisy, and marks only parts."""

    @classmethod
    def of(cls, patches: Patches, picture: Bools) -> "PatchGraph":
        tokens = patches.tokens[picture]
        similarity = tokens @ tokens.T
        walk = np.exp((similarity - 1) / _TEMPERATURE)
        walk /= walk.sum(axis=1, keepdims=True)
        return cls(picture, tokens, similarity, walk, walk @ (walk @ patches.attention[picture]))

    def sides(self) -> Bools:
        """(4, N) the patches with none of the picture above them, below them, to their left and to their right."""
        framed = np.pad(self.picture, 1)
        return ~np.stack([framed[:-2, 1:-1], framed[2:, 1:-1], framed[1:-1, :-2], framed[1:-1, 2:]])[:, self.picture]

    def on_grid(self, values: NDArray[T]) -> NDArray[T]:
        """(..., N) as (..., H, W), with zeros for padding."""
        grid = np.zeros((*values.shape[:-1], *self.picture.shape), values.dtype)
        grid[..., self.picture] = values
        return grid
