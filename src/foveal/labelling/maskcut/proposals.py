"""Sets of patches that may be objects. No one way of dividing an image finds most of them, so three are pooled."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import scipy.linalg
from scipy import ndimage
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from foveal.geometry.arrays import Bools, Floats
from foveal.labelling.maskcut.graph import PatchGraph

_LEAST_SIMILARITY, _WEAK_EDGE = 0.25, 1e-5
_EIGENVECTORS, _CUT_LEVELS = 4, (0.0, 0.25, 0.5)
_SALIENCY_LEVELS = 12
_MERGES = 20
_FEWEST_PATCHES, _MOST_OF_RIM = 3, 0.75


def propose(graph: PatchGraph) -> Bools:
    """(P, N) connected sets of patches, all different. One that holds most of the picture's rim is the ground."""
    parts, rim = {}, graph.sides().any(axis=0)
    for region in chain(_cuts(graph), _salient(graph), _clusters(graph)):
        numbered = ndimage.label(graph.on_grid(region))[0][graph.picture]
        for number in np.flatnonzero(np.bincount(numbered)[1:] >= _FEWEST_PATCHES):
            if (part := numbered == number + 1)[rim].mean() < _MOST_OF_RIM:
                parts[part.tobytes()] = part
    return np.array(list(parts.values()), bool).reshape(len(parts), len(graph.tokens))


def cut_vectors(weights: Floats, count: int) -> Floats:
    """The normalised cuts (Shi and Malik, 2000) of a graph with the (N, N) symmetric weights W.

    They are the (count, N) x of (D - W) x = lambda D x, from the second-smallest eigenvalue up.
    """
    scale, last = weights.sum(axis=1) ** -0.5, len(weights) - 2
    _, vectors = scipy.linalg.eigh(scale[:, None] * weights * scale, subset_by_index=(last - count + 1, last))
    return np.asarray(vectors.T[::-1] * scale)


def _cuts(graph: PatchGraph) -> Iterator[Bools]:
    """Both sides of each, on the graph of TokenCut (Wang et al., 2022)."""
    weights = np.where(graph.similarity > _LEAST_SIMILARITY, np.float32(1), np.float32(_WEAK_EDGE))
    vectors = cut_vectors(weights, _EIGENVECTORS)
    return (side > level * side.max() for side in chain(vectors, -vectors) for level in _CUT_LEVELS)


def _salient(graph: PatchGraph) -> Iterator[Bools]:
    levels = np.linspace(graph.saliency.min(), graph.saliency.max(), _SALIENCY_LEVELS + 2)[1:-1]
    return (graph.saliency > level for level in levels)


def _clusters(graph: PatchGraph) -> Iterator[Bools]:
    """Those that the last merges of Ward's clustering join. They hold the small objects that no early cut reaches."""
    tokens = graph.walk @ graph.tokens
    tokens /= np.linalg.norm(tokens, axis=1, keepdims=True)
    distances = np.sqrt((1 - tokens @ tokens.T).clip(0))
    merges = linkage(squareform(distances, checks=False), "ward")[:, :2].astype(int)
    members = list(np.eye(len(tokens), dtype=bool))
    for first, second in merges:
        members.append(members[first] | members[second])
    return (members[cluster] for cluster in merges[-_MERGES:].ravel())
