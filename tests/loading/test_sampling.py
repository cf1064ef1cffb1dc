import numpy as np
import pytest

from foveal.loading.sampling import draw_images


def epoch(number, seed=0, cached=False):
    return [image for step in range(3 * number, 3 * number + 3) for image in draw_images(seed, step, 13, 4, 4, cached)]


@pytest.mark.parametrize("cached", [False, True])
def test_an_epoch_has_each_image_once_but_for_an_incomplete_batch(cached):
    orders = [epoch(number, seed, cached) for number, seed in ((0, 0), (1, 0), (0, 1))]
    assert [len(set(order)) for order in orders] == [12, 12, 12]
    assert len(set(map(tuple, orders))) == 3
    assert epoch(0, cached=cached) == orders[0]


@pytest.mark.parametrize("seed", range(10))
def test_in_a_cached_stage_every_image_belongs_to_one_slot(seed):
    random = np.random.default_rng(seed)
    batch = int(random.integers(1, 9))
    images, slots = int(random.integers(batch, 40)), int(random.integers(1, batch + 1))
    table = np.array([draw_images(seed, step, images, batch, slots, cached=True) for step in range(600)])
    assert sorted(image for column in table.T for image in set(column)) == list(range(images))
