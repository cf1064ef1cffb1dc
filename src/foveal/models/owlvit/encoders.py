"""CLIP's image and text encoders (Radford et al., 2021), which OWL-ViT went on to train for detection."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PATCH, GRID = 32, 24
"""A patch's side in pixels, and the patches along each side of the canvas that it was trained on."""
CANVAS = PATCH * GRID
CONTEXT = 16
"""The most tokens of a text."""
QUICK_GELU = 1.702
"""The activation is x * sigmoid(QUICK_GELU * x)."""


class Dimensions(NamedTuple):
    image_width: int = 768
    text_width: int = 512
    head_width: int = 64
    depth: int = 12
    vocabulary: int = 49408


class Block(nn.Module):
    def __init__(self, width: int, head_width: int, is_causal: bool) -> None:
        super().__init__()
        self.head_width, self.is_causal = head_width, is_causal
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, N, C)."""
        normed, projections = self.norm1(tokens), (self.q_proj, self.k_proj, self.v_proj)
        q, k, v = (own(normed).unflatten(2, (-1, self.head_width)).transpose(1, 2) for own in projections)
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=self.is_causal)
        tokens = tokens + self.out_proj(attended.transpose(1, 2).flatten(2))
        hidden = self.fc1(self.norm2(tokens))
        return torch.add(tokens, self.fc2(hidden * (QUICK_GELU * hidden).sigmoid()))


def _blocks(width: int, dimensions: Dimensions, is_causal: bool) -> nn.Sequential:
    return nn.Sequential(*(Block(width, dimensions.head_width, is_causal) for _ in range(dimensions.depth)))


class ImageEncoder(nn.Module):
    """It was trained on padded images and on mosaics, so a smaller input takes the top left of its canvas."""

    def __init__(self, dimensions: Dimensions) -> None:
        super().__init__()
        width = dimensions.image_width
        self.patch_embedding = nn.Conv2d(3, width, PATCH, PATCH, bias=False)
        self.class_embedding = nn.Parameter(torch.zeros(width))
        self.position_embedding = nn.Parameter(0.02 * torch.randn(1 + GRID * GRID, width))
        self.pre_layernorm, self.post_layernorm, self.layer_norm = (nn.LayerNorm(width) for _ in range(3))
        self.layers = _blocks(width, dimensions, is_causal=False)

    def forward(self, images: Tensor) -> Tensor:
        """(B, H, W, C) a token for each patch of (B, 3, H, W) images."""
        patches = self.patch_embedding(images).permute(0, 2, 3, 1)
        rows, columns = patches.shape[1:3]
        patches = patches + self.position_embedding[1:].view(GRID, GRID, -1)[:rows, :columns]
        first = (self.class_embedding + self.position_embedding[0]).expand(patches.shape[0], 1, -1)
        tokens = self.post_layernorm(self.layers(self.pre_layernorm(torch.cat([first, patches.flatten(1, 2)], dim=1))))
        return torch.unflatten(self.layer_norm(tokens[:, 1:] * tokens[:, :1]), 1, (rows, columns))


class TextEncoder(nn.Module):
    def __init__(self, dimensions: Dimensions) -> None:
        super().__init__()
        width = dimensions.text_width
        self.token_embedding = nn.Parameter(torch.empty(dimensions.vocabulary, width))
        self.position_embedding = nn.Parameter(torch.empty(CONTEXT, width))
        self.layers = _blocks(width, dimensions, is_causal=True)
        self.final_layer_norm = nn.LayerNorm(width)
        self.text_projection = nn.Linear(width, width, bias=False)

    def forward(self, words: Tensor) -> Tensor:
        """(T, C) unit vectors for the (T, N) token ids of T texts, each of which ends with the highest id."""
        tokens = self.layers(self.token_embedding[words] + self.position_embedding[: words.shape[1]])
        ends = tokens[torch.arange(len(words)), words.argmax(dim=1)]
        return F.normalize(self.text_projection(self.final_layer_norm(ends)), dim=1)
