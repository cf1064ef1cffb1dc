import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from foveal.core.card import Architecture
from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.models.catalogue import build_detector
from foveal.models.detector import Targets
from foveal.models.dfine.denoising import Denoiser
from foveal.models.postprocess import top_k
from foveal.models.queries.boxes import to_pixels
from tests.models import learnt
from tests.models.dfine.scenes import ap50, losses_of, scenes, total


def nano(backbone=None, classes=2, **options):
    torch.manual_seed(0)
    return build_detector(Architecture("dfine-n", backbone, {"denoising": 4} | options), classes)


def test_it_learns():
    detector, _, *batch = learnt.dfine()
    assert ap50(nano(), *batch) < 0.1
    assert ap50(detector, *batch) > 0.9


@pytest.mark.parametrize("options", [{}, {"class_loss": "mal", "denoising": 0}])
@pytest.mark.parametrize("empty", [False, True])
def test_every_batch_gives_every_term_and_every_parameter_a_gradient(options, empty):
    detector, (pixels, labels) = nano(**options), scenes(2)
    losses = losses_of(detector, pixels, [Instances.empty()] * 2 if empty else labels)
    total(losses).backward()
    assert losses.keys() == detector.loss_weights.keys()
    assert (losses["l1"].count == 0) == empty
    assert [name for name, tensor in detector.named_parameters() if tensor.grad is None] == []
    assert all(tensor.grad.isfinite().all() for tensor in detector.parameters())


@pytest.mark.parametrize(
    ("layer", "term"),
    [
        ("backbone.stem.stem1.conv", "vfl"),
        ("proposer.box_head.layers.2", "l1_aux"),
        ("decoder.edge_heads.2.layers.2", "giou"),
        ("decoder.edge_heads.2.layers.2", "fgl"),
        ("decoder.edge_heads.2.layers.2", "ddf_aux"),
        ("decoder.class_heads.2", "vfl"),
    ],
)
def test_outputs_that_are_not_numbers_give_losses_that_are_not(layer, term):
    detector = nano()
    detector.get_submodule(layer).weight.data.fill_(float("nan"))
    losses = losses_of(detector, *scenes(2))
    total(losses).backward()
    assert losses[term].total.isnan()


def test_a_step_waits_for_the_device_once():
    # Meta tensors have no values, so any other way of reading one raises.
    class Copies(TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function is not torch.Tensor.cpu:
                return function(*args, **kwargs or {})
            self.count += 1
            return torch.rand(args[0].shape)

    detector, (pixels, labels) = nano().to("meta"), scenes(3)
    with Copies() as copies:
        total(losses_of(detector, pixels.to("meta"), labels)).backward()
    assert copies.count == 1


@pytest.mark.parametrize("precision", [torch.bfloat16, torch.float16])
def test_boxes_keep_full_precision_under_autocast(precision):
    detector, (pixels, labels) = nano().to(memory_format=torch.channels_last), scenes(2, width=96)
    images, targets = detector.normalise(pixels), Targets.pad(labels)
    with torch.autocast("cpu", precision):
        outputs = detector(images, targets)
    assert {column.dtype for column in (*outputs.predictions, *outputs.denoised[0])} == {torch.float32}
    assert total(detector.losses(outputs, targets)).isfinite()
    # Untrained, every layer's boxes are the anchors, whose centres are twelfths that no half-precision number holds.
    twelfths = 12 * outputs.predictions.boxes[..., 0]
    assert (twelfths - twelfths.round()).abs().max() < 1e-5


@pytest.mark.parametrize(("shape", "queries"), [((32, 32), 5), ((64, 160), 50), ((352, 224), 300)])
@torch.no_grad()
def test_any_size_runs_and_proposes_a_box_on_each_cell(shape, queries):
    outputs = nano().eval()(torch.rand(1, 3, *shape))
    x1, y1, x2, y2 = to_pixels(outputs.predictions.boxes[-1, 0], shape).unbind(1)
    centres = torch.stack([x1 + x2, y1 + y2], dim=1) / 2
    assert len(centres.round().unique(dim=0)) == queries
    assert (centres / 8 - (centres / 8).round()).abs().max() < 1e-4


def test_more_objects_than_queries():
    detector, (pixels, labels) = nano(queries=1), scenes(4)
    losses = losses_of(detector, pixels, labels)
    assert (losses["l1"].count, detector.max_objects) == (4, 1)
    assert losses["vfl"].count == sum(map(len, labels)) > 4


def test_decoding_lets_a_query_repeat_and_drops_empty_boxes():
    centred = torch.tensor([[[0.5, 0.25, 0.2, 0.1], [0.5, 0.5, -0.1, 0.1]]])
    (found,) = top_k(to_pixels(centred, (200, 100)), torch.tensor([[[0.6, 0.1, 0.7], [0.9, 0, 0]]]), 0.5, 300)
    assert (found.classes.tolist(), found.scores.tolist()) == ([2, 0], pytest.approx([0.7, 0.6]))
    np.testing.assert_allclose(found.boxes, [[40, 40, 60, 60]] * 2, atol=1e-4)


def test_denoising_slots():
    torch.manual_seed(0)
    box = [40, 80, 60, 120]
    labels = [Instances(np.array([box]), np.array([1])), Instances(np.array([box, box]), np.array([0, 0]))]
    denoiser = Denoiser(class_count=4, width=8, copies=2001)
    noisy = denoiser(Targets.pad(labels), (200, 100))
    assert noisy.pairing.tolist() == [[0, -1, -1, -1] * 1000, [1, 2, -1, -1] * 1000]
    assert not noisy.content[0, 1::2].any()
    kept = (noisy.content[0, ::2] == denoiser.classes.weight[1]).all(dim=1).float().mean()
    assert kept == pytest.approx(0.75 + 0.25 / 4, abs=0.03)
    positives = to_pixels(noisy.boxes[0, ::4], (200, 100)) - torch.tensor(box)
    assert positives.abs().amax(dim=0).tolist() == pytest.approx([10, 20, 10, 20], rel=0.01)
    negatives = to_pixels(noisy.boxes[0, 2::4], (200, 100))
    assert (negatives[:, 0].min(), negatives[:, 3].max()) == (pytest.approx(20, abs=0.2), pytest.approx(160, abs=0.4))


def test_a_denoising_slot_sees_its_group_and_the_ordinary_queries():
    noisy = Denoiser(1, 8, copies=2)(Targets.pad([Instances(np.array([[1, 1, 9, 9]]), np.array([0]))]), (32, 32))
    assert noisy.visibility(3).int().tolist() == (
        [[1, 1, 0, 0, 1, 1, 1]] * 2 + [[0, 0, 1, 1, 1, 1, 1]] * 2 + [[0, 0, 0, 0, 1, 1, 1]] * 3
    )


@torch.no_grad()
def test_the_answers_do_not_leak_into_the_ordinary_queries():
    detector, (pixels, labels) = nano().eval(), scenes(2)
    images = detector.normalise(pixels)
    torch.testing.assert_close(detector(images, Targets.pad(labels)).embeddings, detector(images).embeddings)


def test_roles_spare_the_backbones_norms_and_find_the_offsets():
    roles = nano().roles()
    assert {role for name, role in roles.items() if ".bn.weight" in name} == {("backbone", "norm")}
    assert {role for name, role in roles.items() if ".lab." in name} == {("backbone", "bias")}
    assert sum(role.part == "offsets" for role in roles.values()) == 3 * 2


def test_class_tensors_are_all_that_depends_on_the_classes():
    few, many = nano(classes=2), nano(classes=7)
    differing = {
        ours for ours, other in zip(few.parameters(), many.parameters(), strict=True) if len(ours) != len(other)
    }
    assert differing == set(few.class_tensors())


@pytest.mark.parametrize("backbone", ["resnet18.a1_in1k", "vit_tiny_patch16_224"])
def test_another_backbone_brings_its_normalisation(backbone):
    detector = nano(backbone)
    assert (detector.preparation.fit, detector.preparation.mean) == ("stretch", detector.backbone.preparation().mean)
    total(losses_of(detector, *scenes(2, width=96))).backward()
    assert [name for name, tensor in detector.named_parameters() if tensor.grad is None] == []


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        (Architecture("dfine-n", options={"querys": 5}), "no setting named 'querys'. Did you mean 'queries'"),
        (Architecture("dfine-n", options={"queries": 0}), ">= 1 - at `model.queries`"),
        (Architecture("dfine-n", options={"class_loss": "focal"}), "'focal' - at `model.class_loss`"),
        (Architecture("yolox-nano", options={"queries": 5}), "It has none"),
    ],
)
def test_wrong_settings_are_refused(architecture, message):
    with pytest.raises(InputError, match=message):
        build_detector(architecture, 2)
