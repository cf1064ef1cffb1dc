from foveal.data.sampling import draw_batch


def epoch(number, seed=0, views=None):
    return [draw for step in range(3 * number, 3 * number + 3) for draw in draw_batch(seed, step, 13, 4, views)]


def test_an_epoch_has_each_image_once_but_for_an_incomplete_batch():
    orders = [[draw.image for draw in epoch(number, seed)] for number, seed in ((0, 0), (1, 0), (0, 1))]
    assert [len(set(order)) for order in orders] == [12, 12, 12]
    assert len(set(map(tuple, orders))) == 3
    assert [draw.image for draw in epoch(0)] == orders[0]


def test_samples_never_repeat_unless_views_are_fixed():
    assert len({draw for number in range(20) for draw in epoch(number)}) == 20 * 12
    assert len({draw for number in range(20) for draw in epoch(number, views=3)}) == 13 * 3
