import json
from pathlib import Path

import pytest
import torch

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.models.detector import Targets
from foveal.models.dfine.checkpoints import import_checkpoint
from foveal.models.dfine.network import DFINE
from foveal.models.dfine.settings import CHECKPOINTS
from tests.models.dfine.oracle import random_oracle

FILE = Path("model.safetensors")


def imported(oracle, tensors=None, **changes):
    config = json.loads(oracle.config.to_json_string(use_diff=False)) | changes
    detector, architecture = import_checkpoint(config, tensors or oracle.state_dict(), oracle.config.num_labels, FILE)
    return detector.eval(), architecture


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def nano():
    return random_oracle("n")


@pytest.mark.parametrize("size", DFINE.sizes)
@torch.no_grad()
def test_outputs_match_transformers(size):
    oracle = random_oracle(size)
    detector, architecture = imported(oracle)
    assert (architecture.name, architecture.options) == (f"dfine-{size}", {"queries": 20})
    for shape in [(96, 96), (64, 128)]:
        images = torch.rand(2, 3, *shape)
        theirs, ours = oracle(images), detector(images)
        assert (theirs.logits[0] - theirs.logits[1]).abs().max() > 0.01
        assert_close(ours.predictions.logits[-1], theirs.logits)
        assert_close(ours.predictions.boxes[-1], theirs.pred_boxes)
        assert_close(ours.embeddings, theirs.last_hidden_state)


def test_every_layer_and_its_gradients_match_transformers():
    oracle = random_oracle("s", num_denoising=0)
    detector, _ = imported(oracle)
    oracle.model.decoder.training = True
    # Over 50 columns, so that the outermost anchors fall in the margin.
    images = torch.rand(1, 3, 32, 448, requires_grad=True)
    theirs, ours = oracle(images), detector(images, Targets.pad([Instances.empty()])).predictions
    logits = torch.cat([theirs.enc_topk_logits, theirs.intermediate_logits[0]])
    boxes = torch.cat([theirs.enc_topk_bboxes, theirs.intermediate_reference_points[0]])
    assert_close(ours.logits[:, 0], logits)
    assert_close(ours.boxes[:, 0], boxes)
    assert_close(ours.edges[:, 0].flatten(2), theirs.intermediate_predicted_corners[0])
    (expected,) = torch.autograd.grad(logits.square().mean() + boxes.square().mean(), images)
    (gradient,) = torch.autograd.grad(ours.logits.square().mean() + ours.boxes.square().mean(), images)
    assert (gradient - expected).norm() < 1e-3 * expected.norm()


def test_the_spread_in_the_file_outranks_the_config(nano):
    tensors = nano.state_dict() | {"model.decoder.reg_scale": torch.tensor([8.0])}
    detector, architecture = imported(nano, tensors)
    assert architecture.options["spread"] == 8
    assert detector.decoder.bins.shifts[31] == pytest.approx(4 / 8)


def test_a_checkpoint_trained_without_denoising_has_no_embedding_for_it():
    assert imported(random_oracle("n", num_denoising=0))[1].options == {"queries": 20, "denoising": 0}


def test_heads_stored_only_at_the_top_level_are_found(nano):
    tensors = {name: tensor for name, tensor in nano.state_dict().items() if "decoder.class_embed" not in name}
    assert torch.equal(imported(nano, tensors)[0].decoder.class_heads[2].weight, nano.class_embed[2].weight)


def test_a_missing_tensor_is_named_as_the_file_would_name_it(nano):
    tensors = {name: tensor for name, tensor in nano.state_dict().items() if not name.endswith("class_embed.1.bias")}
    with pytest.raises(InputError, match=r"1 tensor missing \(model.decoder.class_embed.1.bias\)"):
        imported(nano, tensors)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"decoder_method": "discrete"}, "decoder_method is 'discrete'"), ({"decoder_n_points": [4, 8]}, "unknown size")],
)
def test_settings_that_no_tensor_reveals_are_refused(nano, changes, message):
    with pytest.raises(InputError, match=message):
        imported(nano, **changes)


def test_defaults_saw_only_coco_and_the_rest_say_that_they_saw_more():
    assert {size: origin.trained_on for size, origin in DFINE.published.items()} == dict.fromkeys(DFINE.sizes, "COCO")
    assert DFINE.published["n"].source == "hf:ustc-community/dfine-nano-coco"
    assert all(("academic" in origin.licence) == ("-obj" in origin.source) for origin in CHECKPOINTS)
