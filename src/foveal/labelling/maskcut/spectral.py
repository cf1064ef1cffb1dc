"""The normalised cut of Shi and Malik (2000), for G graphs of N nodes at once."""

import torch
from torch import Tensor

_STEPS = 24
_TINY = 1e-6


def cut_vectors(weights: Tensor) -> Tensor:
    """(G, N) the x of the second-smallest eigenvalue of (D - W) x = lambda D x, for (G, N, N) symmetric weights.

    It is 0 at nodes with no edges. A few steps of Lanczos' method find it, with all graphs in each product: torch's own
    partial solver takes one graph at a time.
    """
    degrees = weights.sum(dim=2)
    scale = torch.where(degrees > 0, degrees.rsqrt(), 0)
    basis = weights.new_zeros(len(weights), _STEPS + 1, weights.shape[1])
    images = torch.zeros_like(basis[:, 1:])
    # The first eigenvector is known, and all that follows is kept at right angles to it.
    basis[:, 0] = _unit(degrees.sqrt())
    start = torch.rand(weights.shape[1], generator=torch.Generator().manual_seed(0)).to(weights.device)
    vector = start * (degrees > 0)
    for step in range(1, _STEPS + 1):
        for _ in range(2):  # Once is not enough in float32.
            known = basis[:, :step]
            vector = _unit(vector - ((vector[:, None] @ known.mT) @ known)[:, 0])
        basis[:, step] = vector
        vector = images[:, step - 1] = scale * ((scale * vector)[:, None] @ weights)[:, 0]
    # The matrices are tiny, and not every device can decompose them.
    largest: Tensor = torch.linalg.eigh((basis[:, 1:] @ images.mT).cpu()).eigenvectors[..., -1].to(weights.device)
    return scale * (largest[:, None] @ basis[:, 1:])[:, 0]


def _unit(vectors: Tensor) -> Tensor:
    """Scaled to length 1, or zeroed where nothing but rounding is left."""
    lengths = torch.linalg.vector_norm(vectors, dim=1, keepdim=True)
    return torch.where(lengths > _TINY, vectors / lengths, 0)
