import numpy as np
import pytest
import torch

import foveal
from foveal.core.card import Architecture, TrackerShape
from foveal.core.seeds import Stream
from foveal.loading.clips import Clip
from foveal.loading.sampling import SampleKey
from foveal.models.catalogue import FAMILIES, build_detector, name_architecture
from foveal.models.motip.decoder import IdentityDecoder
from foveal.models.motip.trajectories import FALSE
from foveal.tracking.training import batches
from foveal.tracking.training.batches import ClipBatch, LoadedClip, detect_jointly, identified
from tests.tiny import Tiny


def loaded_clip(number, counts):
    """A clip whose frames hold so many objects. Its identities start at ten times its number."""
    pixels = torch.randint(256, (len(counts), 64, 64, 3), generator=torch.Generator().manual_seed(number))
    boxes = np.array([[4, 4, 30, 30], [30, 30, 60, 60], [30, 2, 62, 28]])
    objects = [foveal.Instances(boxes[:n], [0] * n, track_ids=10 * number + np.arange(n)) for n in counts]
    return LoadedClip(SampleKey(0, Stream.SAMPLE, (0, number)), pixels.byte(), objects)


def training(detector):
    for module in detector.train().modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    return detector


@pytest.fixture(autouse=True)
def any_detection_will_do(monkeypatch):
    """These detectors have not learnt."""
    monkeypatch.setattr(batches, "_LEAST_OVERLAP", 0.01)
    monkeypatch.setattr("foveal.tracking.training.batches.LEAST_SCORE", 0)


def gradients(detector, **settings):
    batch = ClipBatch(
        0, Clip(length=6, gradient_frames=2, decodings=2, **settings), [loaded_clip(n, [2] * 6) for n in (0, 1)]
    )
    detector.zero_grad()
    torch.manual_seed(0)
    losses, detected = detect_jointly(detector, batch, torch.float32, None)
    losses["identity"] = batch.identity_loss(detector.tracker, detected)
    assert losses["identity"].count > 10
    sum(loss.total / loss.count.clamp(min=1) for loss in losses.values()).backward()
    return {name: parameter.grad for name, parameter in detector.named_parameters() if parameter.grad is not None}


def dfine(**options):
    torch.manual_seed(0)
    architecture = Architecture("dfine-n", "test_resnet", options, tracker=TrackerShape("small", 8, 6, 128))
    return training(build_detector(architecture, 1))


def assert_alike(first, second):
    assert first.keys() == second.keys()
    for name, gradient in first.items():
        torch.testing.assert_close(second[name], gradient, rtol=0, atol=1e-5 + 1e-3 * gradient.abs().max().item())


def test_chunks_and_checkpoints_leave_gradients_unchanged():
    """Denoising is off, as its noise is drawn for each chunk."""
    detector = dfine(denoising=0)
    assert_alike(gradients(detector, checkpoint=4), gradients(detector, checkpoint=1, checkpoint_decoder=True))


def test_a_checkpoint_draws_the_same_noise_again(monkeypatch):
    detector = dfine()
    recomputed = gradients(detector, checkpoint=2)
    monkeypatch.setattr("foveal.tracking.training.batches.checkpoint", lambda run, *inputs, **_: run(*inputs))
    assert_alike(recomputed, gradients(detector, checkpoint=2))


def test_the_identity_loss_reaches_the_detector_through_the_gradient_frames_alone():
    detector, batch = dfine(), ClipBatch(0, Clip(length=6, gradient_frames=2), [loaded_clip(0, [2] * 6)])
    trained = []
    detector.backbone.register_forward_hook(
        lambda _, inputs, maps: trained.append((len(maps[0]), maps[0].requires_grad))
    )
    batch.identity_loss(detector.tracker, detect_jointly(detector, batch, torch.float32, None)[1]).total.backward()
    assert trained == [(4, False), (2, True)]
    assert next(detector.backbone.parameters()).grad.any()


@pytest.mark.parametrize("checkpoint", [1, 5])
def test_frames_keep_their_clip_and_time_and_only_those_with_gradient_are_counted(checkpoint):
    detector, counts = training(Tiny(1)), [[1, 0, 2, 3], [3, 3, 0, 1]]
    batch = ClipBatch(0, Clip(length=4, gradient_frames=1, checkpoint=checkpoint), [*map(loaded_clip, (0, 1), counts)])
    counted, losses = [], detector.losses
    detector.losses = lambda outputs, targets: counted.extend(targets.counts) or losses(outputs, targets)
    for number, (_, seen, _) in enumerate(detect_jointly(detector, batch, torch.float32, None)[1]):
        real = seen.identities != FALSE
        assert np.bincount(seen.times[real]).tolist() == counts[number]
        assert set(seen.identities[real] // 10) == {number}
    assert len(counted) == 2


def test_detections_take_identities_by_overlap_and_the_rest_are_false(monkeypatch):
    monkeypatch.undo()
    boxes = [[0, 0, 10, 10], [0, 0, 10, 9], [50, 0, 60, 10], [80, 0, 90, 10], [20, 0, 30, 10]]
    found = foveal.Instances(boxes, [0] * 5, [0.9, 0.5, 0.4, 0.3, 0.02])
    truth = foveal.Instances([boxes[0], boxes[3], [0, 50, 9, 60]], [0] * 3, track_ids=[7, -1, 8])
    rows = identified(found, torch.arange(5.0)[:, None], truth, 1)
    assert rows[:, [0, 6]].tolist() == [[7, 0], [FALSE, 1], [FALSE, 2]]


def test_a_detection_on_an_ignore_region_is_neither_false_nor_an_identity(monkeypatch):
    monkeypatch.undo()
    found = foveal.Instances([[0, 0, 10, 10], [12, 0, 40, 10], [36, 0, 46, 10]], [0] * 3, [0.9, 0.8, 0.7])
    truth = foveal.Instances([[0, 0, 40, 10], [0, 0, 10, 10]], [0] * 2, track_ids=[3, 7], crowd=[True, False])
    assert identified(found, torch.arange(3.0)[:, None], truth, 1)[:, [0, 6]].tolist() == [[7, 0], [FALSE, 2]]


@pytest.mark.usefixtures("tiny_owlvit")
@pytest.mark.parametrize("family", [f for f in FAMILIES if "detect" in f.tasks], ids=lambda family: family.name)
@torch.no_grad()
def test_every_detector_describes_each_object_it_decodes(family):
    backbone = None if family.start else "test_resnet"
    detector = build_detector(name_architecture(f"{family.name}-{family.sizes[0]}", backbone), 2).eval()
    images = detector.example_input()
    outputs = detector.outputs(features := detector.backbone(images), (64, 64))
    ((objects, embeddings),) = detector.embed(images, features, outputs, 0)
    np.testing.assert_array_equal(objects.boxes, detector.decode(outputs, 0)[0].boxes)
    assert len(objects) == len(embeddings) > 1
    assert embeddings.std(dim=0).max() > 0


def test_parameters_get_their_groups_from_their_modules():
    detector = dfine()
    assert isinstance(detector.tracker, IdentityDecoder)
    roles = detector.roles()
    words = {name for name, role in roles.items() if role.part == "dictionary"}
    assert words == {"tracker.dictionary.weight", "tracker.head.weight"}
    assert {role.part for role in roles.values()} == {"backbone", "offsets", "head", "tracker", "dictionary"}
    assert all((role.branch == "tracker") == name.startswith("tracker.") for name, role in roles.items())
