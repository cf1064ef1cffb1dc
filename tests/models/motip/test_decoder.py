import math

import numpy as np
import pytest
import torch

from foveal.core.card import TrackerShape
from foveal.models.motip.decoder import IdentityDecoder, _among_rivals
from foveal.models.motip.memory import Memory, ObjectTokens
from foveal.models.motip.trajectories import ABSENT, FALSE, NEWBORN, Observations, identity_loss, lay_out

each_size = pytest.mark.parametrize("size", ["small", "published"])


def build(size, vocabulary=6, window=6, width=8, colours=0):
    torch.manual_seed(0)
    return IdentityDecoder(TrackerShape(size, vocabulary, window, width, colours))


def detections(decoder, frames=5, columns=3, clips=2):
    corners, shape = 50 * torch.rand(clips, frames, columns, 2), (clips, frames, columns)
    boxes = torch.cat([corners, corners + 20], dim=3)
    features, evidence = torch.randn(*shape, decoder.width), torch.rand(*shape, 1 + decoder.shape.colours)
    return ObjectTokens(features, boxes, torch.zeros(shape), torch.rand(shape) < 0.7, evidence)


def part(whole, *index):
    return ObjectTokens(*(column[index] for column in whole))


def seen_of(present, false=()):
    """From a (T, N) table of who is in each frame."""
    times, identities = np.nonzero(present)
    times, identities = np.append(times, false).astype(int), np.append(identities, [FALSE] * len(false)).astype(int)
    return Observations(
        times, identities, np.array([0, 0, 9, 9]) + 20.0 * identities[:, None], np.zeros(len(times), int)
    )


def test_the_published_size_has_the_parameters_of_its_description():
    c, vocabulary, window = 256, 50, 30
    feed_forward, attention = (lambda d: 4 * d * d + 3 * d + 2 * d), 4 * (2 * c) ** 2 + 4 * 2 * c + 2 * 2 * c
    expected = 2 * feed_forward(c) + 2 * (vocabulary + 1) * c + 11 * attention + 6 * (feed_forward(2 * c) + window * 16)
    assert sum(parameter.numel() for parameter in build("published", vocabulary, window, 0).parameters()) == expected
    assert round(expected / 1e6) == 18


@pytest.mark.parametrize(("size", "colours"), [("small", 0), ("small", 3), ("published", 0)])
@torch.no_grad()
def test_one_pass_over_a_batch_equals_each_clip_frame_by_frame(size, colours):
    decoder = build(size, colours=colours)
    for layer in decoder.layers:
        layer.time_bias.weight.normal_()
    queries, past, ids = detections(decoder), detections(decoder), torch.stack([torch.randperm(6) for _ in range(2)])
    whole = decoder(queries, past, ids)
    for clip, time in np.ndindex(2, 5):
        one, present = slice(clip, clip + 1), queries.present[clip, time]
        now = part(part(queries, one, slice(time, time + 1)), slice(None), slice(None), present)
        if present.any():
            alone = decoder(now, part(past, one, slice(time + 1)), ids[one])
            torch.testing.assert_close(alone[0, 0].softmax(1), whole[clip, time, present].softmax(1), atol=1e-5, rtol=0)


@torch.no_grad()
def test_geometry_is_the_same_in_a_moved_and_enlarged_scene():
    decoder = build("small")
    queries, past, ids = detections(decoder), detections(decoder), torch.arange(6).expand(2, -1)
    moved = [own._replace(boxes=own.boxes * 7 + torch.tensor([300, 40, 300, 40])) for own in (queries, past)]
    expected = decoder(queries, past, ids).softmax(3)
    torch.testing.assert_close(decoder(*moved, ids).softmax(3), expected, atol=1e-3, rtol=0)


def test_a_trajectory_is_recalled_from_its_last_detection_backwards():
    present = torch.tensor([[1, 1, 0, 1, 1, 1, 0, 0], [0] * 8]).bool().T[None]
    memory = Memory.of_recalled(present.contiguous(), query_frames=1)
    assert memory.ages[0, 0, 0, :5].tolist() == [3, 4, 7, 8, 8]
    assert memory.visible[0, 0, 0].tolist() == [True] * 5 + [False] * 5


def test_a_query_yields_a_trajectory_that_another_needs_more():
    odds = torch.tensor([[9.0, -9], [6, 5]])
    assert _among_rivals(odds).argmax(dim=1).tolist() == [0, 1]


def test_targets_name_an_id_token_only_once_it_was_seen():
    seen = seen_of([[1, 0], [0, 0], [1, 1], [1, 1]], false=[2, 2])
    layout = lay_out(seen, 4, 5, 5, 0, 0, np.random.default_rng(0))
    assert layout.tokens.tolist() == [[0, ABSENT], [ABSENT, ABSENT], [1, 2], [3, 4]]
    assert sorted(layout.queries[2, 2:]) == [5, 6]
    assert layout.targets[2:].tolist() == [[0, NEWBORN, NEWBORN, NEWBORN], [0, 1, NEWBORN, NEWBORN]]
    assert sorted(layout.ids) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(10))
def test_occlusion_hides_one_stretch_and_switches_move_only_tokens(seed):
    seen = seen_of(np.ones((12, 5)))
    tokens, queries, _, _ = lay_out(seen, 12, 9, 9, 1, 1, np.random.default_rng(seed))
    hidden = queries == ABSENT
    assert hidden.any()
    assert (np.abs(np.diff(hidden.astype(int), axis=0, prepend=0, append=0)).sum(axis=0) <= 2).all()
    assert (seen.identities[queries] == np.arange(5))[~hidden].all()
    assert (tokens != queries).any()
    assert (np.sort(tokens) == np.sort(queries)).all()


def test_of_more_identities_than_id_tokens_neighbours_are_kept():
    seen = seen_of(np.ones((2, 30)))
    kept = seen.identities[lay_out(seen, 2, 5, 50, 0, 0, np.random.default_rng(0)).tokens[0]]
    assert (len(set(kept)), np.ptp(kept)) == (5, 4)


def loss_of(decoder, seen, embeddings, random, length=4, **options):
    layout = lay_out(seen, length, decoder.shape.words, 9, 0, 0, random)
    return identity_loss(decoder, [(seen, [layout])], embeddings, **options)


def test_the_loss_leaves_out_the_first_frame_and_counts_false_detections():
    decoder, seen = build("published"), seen_of([[1, 1], [0, 0], [1, 1], [1, 0]], false=[3])
    torch.nn.init.zeros_(decoder.head.weight)
    loss = loss_of(decoder, seen, torch.randn(6, 8), np.random.default_rng(0))
    assert (loss.total.item(), loss.count.item()) == (pytest.approx(4 * math.log(7)), 4)


@each_size
def test_an_empty_clip_reaches_every_parameter_with_zeros(size):
    decoder = build(size)
    loss = loss_of(decoder, seen_of(np.zeros((4, 0))), torch.zeros(0, 8), np.random.default_rng(0))
    loss.total.backward()
    assert loss.count == 0
    assert not any(parameter.grad.any() for parameter in decoder.parameters())


def test_the_small_decoder_learns_to_follow_colours_that_it_has_not_seen():
    """All the objects have one box and one embedding."""
    decoder, random = build("small", colours=12), np.random.default_rng(0)
    seen = seen_of(np.ones((4, 3)))._replace(boxes=np.tile([0.0, 0, 9, 9], (12, 1)))
    optimizer = torch.optim.AdamW(decoder.parameters(), 1e-2)
    for _ in range(40):
        colours = torch.nn.functional.normalize(torch.rand(3, 12) ** 3)[seen.identities]
        loss = loss_of(decoder, seen, torch.cat([torch.ones(12, 9), colours], dim=1), random)
        optimizer.zero_grad()
        (loss.total / loss.count).backward()
        optimizer.step()
    assert loss.total / loss.count < 0.2 * math.log(3)


def test_the_published_decoder_learns_to_copy_id_tokens_by_appearance(monkeypatch):
    """At a width that a test can afford. The boxes are no help, as it never sees them."""
    from foveal.models.motip import decoder as module

    monkeypatch.setitem(module.SIZES, "published", module.Size(16, 2, 2, 4, has_geometry=False))
    decoder, random, seen = build("published", vocabulary=4), np.random.default_rng(0), seen_of(np.ones((3, 3)))
    optimizer, losses = torch.optim.AdamW(decoder.parameters(), 3e-3), []
    for _ in range(500):
        clips = [(seen, [lay_out(seen, 3, 4, 4, 0, 0, random)]) for _ in range(16)]
        embeddings = 3 * torch.randn(16, 3, 8)[:, seen.identities].flatten(0, 1)
        loss = identity_loss(decoder, clips, embeddings)
        optimizer.zero_grad()
        (loss.total / loss.count).backward()
        optimizer.step()
        losses.append(loss.total.item() / loss.count.item())
    assert np.mean(losses[-20:]) < 0.5 * math.log(3)
