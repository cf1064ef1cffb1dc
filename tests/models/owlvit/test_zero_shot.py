import numpy as np
import torch

from foveal.models.owlvit.network import PREPARATION
from foveal.models.owlvit.published import Checkpoint
from foveal.models.owlvit.zero_shot import ZeroShot
from tests.models.owlvit.tiny import publish


def test_boxes_and_scores_are_those_of_transformers_in_the_images_own_pixels(tmp_path, monkeypatch):
    oracle, detector = publish(monkeypatch, tmp_path), ZeroShot(["cat", "dog"], torch.device("cpu"))
    small = np.random.default_rng(0).integers(0, 256, (768, 768, 3), np.uint8)
    words = [Checkpoint("").token_ids(f"a photo of a {name}") for name in ("cat", "dog")]
    ids = torch.tensor([own + [0] * (16 - len(own)) for own in words])
    pixels = torch.from_numpy((small - np.array(PREPARATION.mean)) / PREPARATION.std).float().permute(2, 0, 1)[None]
    with torch.no_grad():
        expected = oracle(input_ids=ids, pixel_values=pixels, attention_mask=torch.ones_like(ids))
    centres, sides = np.split(1536 * expected.pred_boxes[0].numpy(), 2, axis=1)

    found = detector.patches(small.repeat(2, axis=0).repeat(2, axis=1))
    np.testing.assert_allclose(found.scores, expected.logits[0].sigmoid(), atol=1e-4)
    np.testing.assert_allclose(
        found.boxes, np.hstack([centres - sides / 2, centres + sides / 2]).clip(0, 1536), atol=0.1
    )
    assert len(detector.patches(small[:100, :416]).boxes) == 20 * 5
