from collections import Counter

import numpy as np
import pytest
from msgspec.structs import replace

from foveal import Instances
from foveal.core.classes import ClassMap
from foveal.engine.ranks import Ranks
from foveal.labels.dataset import Split
from foveal.loading.subsets import balanced_order, pool_order
from foveal.training.recipes import built_in
from foveal.training.sampling import BatchSampler


def test_the_first_images_hold_every_class_however_rare_and_little_background():
    classes = [[0]] * 60 + [[1]] * 5 + [[0, 2]] * 2 + [[]] * 40
    images = [Instances(np.tile([0, 0, 9, 9], (len(own), 1)), own) for own in classes]
    order = balanced_order(Split.from_instances(ClassMap.numbered("abc"), ["x"] * 107, [(9, 9)] * 107, images))
    assert sorted(order) == list(range(107))
    first = Counter(tuple(classes[image]) for image in order[:13])
    assert (first[1,], first[0, 2], first[()]) == (5, 2, 1)


def test_real_images_enter_a_pool_before_a_teachers_and_get_more_views():
    images = [Instances([[0, 0, 9, 9]], [0])] * 20
    split = Split.from_instances(ClassMap.numbered("a"), ["x"] * 20, [(9, 9)] * 20, images)
    priority, recipe = pool_order(split, np.arange(20) >= 2).tolist(), built_in("quick", "")
    assert set(priority[:2]) == {0, 1}
    sampler = BatchSampler(recipe, 0, {"train": 20}, (64, 64), Ranks(), priority)
    stage = replace(recipe.stages[0], pool=48)
    seen = {(key.image, key.view) for step in range(100) for key in sampler.request(stage, step).keys}
    assert seen == {(image, view) for image in range(20) for view in range(6 if image < 2 else 2)}


@pytest.mark.parametrize(("pool", "views"), [(6, 1), (10, 1), (23, 3)])
def test_a_pool_is_that_many_views_which_go_round_the_images_in_their_order(pool, views):
    recipe, priority = built_in("quick", ""), list(reversed(range(10)))
    stage = replace(recipe.stages[0], views=views, pool=pool)
    sampler = BatchSampler(recipe, 0, {"train": 10}, (64, 64), Ranks(), priority)
    seen = {(key.image, key.view) for step in range(200) for key in sampler.request(stage, step).keys}
    assert seen == {(priority[number % 10], number // 10) for number in range(pool)}
    assert sampler.view_count(stage) == pool
