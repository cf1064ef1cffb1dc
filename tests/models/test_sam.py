import sys

import numpy as np
import pytest
import torch

from foveal.core.errors import InputError
from foveal.models.sam import Sam
from tests.models.tiny_sam import SIDE, publish


def test_masks_are_those_of_transformers_with_its_own_processor(tmp_path, monkeypatch):
    from transformers import Sam2ImageProcessor, Sam2Processor

    oracle, rng = publish(monkeypatch, tmp_path), np.random.default_rng(0)
    image = rng.integers(0, 256, (SIDE, SIDE, 3), np.uint8)
    boxes = np.hstack([corners := rng.uniform(0, 64, (6, 2)), corners + rng.uniform(8, 64, (6, 2))])
    processor = Sam2Processor(Sam2ImageProcessor(size={"height": SIDE, "width": SIDE}))
    inputs = processor(images=image, input_boxes=[boxes.tolist()], return_tensors="pt")
    with torch.no_grad():
        expected = oracle(inputs["pixel_values"], input_boxes=inputs["input_boxes"], multimask_output=False).pred_masks
    assert (expected - expected.flip(1)).abs().max() > 0.02
    logits = Sam(torch.device("cpu")).mask_logits(image.repeat(2, axis=1), boxes * [2, 1, 2, 1])
    np.testing.assert_allclose(logits, expected[0, :, 0], atol=1e-3)


def test_without_transformers_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"masks from boxes need the transformers package.*\[hub\]"):
        Sam(torch.device("cpu"))
