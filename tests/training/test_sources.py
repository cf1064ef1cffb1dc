"""Stages whose batches come from several sources."""

from collections import Counter

import pytest
import torch
import yaml

import foveal
from foveal.engine.loop import Interrupted
from foveal.engine.ranks import Ranks
from foveal.labels.reading import read_dataset
from foveal.loading.augment.settings import Augment
from foveal.training.data import TrainingData
from foveal.training.frozen import FrozenBackbone
from foveal.training.recipe import Recipe, Source, Stage
from foveal.training.sampling import BatchSampler, require_sources
from tests.engine.processes import on_ranks
from tests.engine.runs import After, assert_same_run, lines, terminate
from tests.tiny import Tiny, resume_tiny, train_tiny

HALVES = [{"share": 0.5, "augment": {"mosaic": 1}}, {"share": 0.5}]
STAGES = [
    {"name": "cached", "frozen": ["backbone", "norms"], "views": 1, "augment": {"flip": 0}, "sources": HALVES},
    {"name": "whole", "frozen": ["norms"], "augment": {"flip": 0}, "sources": HALVES},
]


class Watched(Tiny):
    def __init__(self):
        super().__init__()
        self.batches = []

    def normalise(self, pixels):
        if self.training:
            self.batches.append(pixels)
        return super().normalise(pixels)


def are_among(pixels, split):
    images = torch.stack([torch.tensor(split.image(index)) for index in range(len(split))])
    return (pixels[:, None] == images).flatten(2).all(dim=2).any(dim=1).tolist()


def test_a_recipe_file_makes_half_of_each_batch_mosaics(tiny_scenes, tmp_path):
    (recipe := tmp_path / "halves.yaml").write_text(yaml.safe_dump({"stages": STAGES[1:]}))
    model, options = Watched(), {"epochs": 1, "batch": 4, "size": 64, "workers": 0, "device": "cpu"}
    foveal.train(tiny_scenes, out=tmp_path / "run", model=model, recipe=recipe, **options)
    train = read_dataset(tiny_scenes).splits["train"]
    assert [are_among(pixels, train) for pixels in model.batches] == [[False, False, True, True]] * 4


def test_a_second_source_gives_its_own_images(tiny_scenes, tmp_path, monkeypatch):
    splits = read_dataset(tiny_scenes).splits
    monkeypatch.setattr(TrainingData, "sources", property(lambda data: {"train": data.train, "more": splits["val"]}))
    model, stage = Watched(), STAGES[1] | {"sources": [{"share": 3}, {"name": "more"}]}
    train_tiny(tiny_scenes, tmp_path, model=model, epochs=1, val="none", set={"stages": [stage]})
    assert [are_among(pixels, splits["train"]) for pixels in model.batches] == [[True, True, True, False]] * 4
    assert [are_among(pixels, splits["val"]) for pixels in model.batches] == [[False, False, False, True]] * 4


def test_each_sources_views_are_cached_and_the_run_resumes_to_the_bit(tiny_scenes, tmp_path, monkeypatch):
    computed, run = [], FrozenBackbone.run
    monkeypatch.setattr(FrozenBackbone, "run", lambda self, pixels: computed.append(len(pixels)) or run(self, pixels))
    options = {"epochs": 5, "set": {"stages": [STAGES[0] | {"share": 0.8}, STAGES[1]]}}
    train_tiny(tiny_scenes, tmp_path / "whole", **options)
    assert sum(computed) == 2 * 16
    with pytest.raises(Interrupted):
        train_tiny(tiny_scenes, tmp_path / "run", hooks=[After(5, terminate)], **options)
    resume_tiny(tmp_path / "run", workers=1)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def _train(data, run):
    train_tiny(data, run, model=Tiny(dropout=0), epochs=2, set={"stages": STAGES, "optimizer.kind": "sgd"})


def test_two_ranks_match_one_process(tiny_scenes, tmp_path):
    on_ranks(2, _train, tiny_scenes, tmp_path / "two")
    _train(tiny_scenes, tmp_path / "one")
    two, one = ([line["loss"] for line in lines(tmp_path / name, "update")] for name in ("two", "one"))
    assert two == pytest.approx(one, rel=1e-3)


def recipe_of(*sources, batch=8, views=None):
    return Recipe(name="any", batch=batch, stages=(Stage(name="main", sources=sources, views=views),))


@pytest.mark.parametrize(("shares", "slots"), [((3, 1), [6, 2]), ((1, 1, 1), [3, 3, 2]), ((0.99, 0.01), [7, 1])])
@pytest.mark.parametrize("views", [None, 2])
def test_each_source_has_its_share_and_goes_through_all_its_images(shares, slots, views):
    recipe = recipe_of(*(Source("train", share, Augment(fill=n)) for n, share in enumerate(shares)), views=views)
    sampler = BatchSampler(recipe, 0, {"train": 42}, (64, 64), Ranks())
    batches = [request.keys for request in sampler.shards(recipe.stages[0], range(42))]
    assert all(list(Counter(key.augment for key in keys).values()) == slots for keys in batches)
    for number, count in enumerate(slots):
        images = [key.image for keys in batches[: 42 // count] for key in keys if key.augment.fill == number]
        assert sorted(images) == list(range(42))


def test_an_unknown_source_is_refused(tiny_scenes, tmp_path):
    with pytest.raises(foveal.InputError, match=r"stage whole draws from the source 'trian', which .*train"):
        train_tiny(tiny_scenes, tmp_path / "run", set={"stages.whole.sources": [{"name": "trian"}]})


@pytest.mark.parametrize(
    ("batch", "message"), [(1, "2 sources, and a batch of only 1"), (8, "4 at a time, but it has only 3 images")]
)
def test_sources_must_be_able_to_fill_a_batch(batch, message):
    with pytest.raises(foveal.InputError, match=message):
        require_sources(recipe_of(Source(), Source("few"), batch=batch), {"train": 40, "few": 3})
