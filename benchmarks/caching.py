"""Views cached a second, with the frozen backbone in the run's floating point and in INT8, by turns.

usage: python benchmarks/caching.py DATA [--models quick-resnet18:416 quick-owlvit:640]

A view's time covers decoding, augmenting, the backbone and storing. DATA needs about 200 training images.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import suppress

import foveal
from foveal.cli.process import tune_for_training

WARM_UP, SECONDS = 2, 4
parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("data")
parser.add_argument("--models", nargs="+", default=["quick-resnet18:416", "quick-owlvit:640"], metavar="NAME:SIZE")
parser.add_argument("--repeats", type=int, default=3)
options = parser.parse_args()
tune_for_training()


class Measured(Exception):
    pass


def views_a_second(model, size, int8):
    """In the first epoch every view is new, and the time that a step waits for data is that of caching them."""
    steps = []

    def on_update(update):
        steps.append((time.monotonic(), update))
        if update.epoch >= 1 or steps[-1][0] - steps[min(WARM_UP, len(steps) - 1)][0] > SECONDS:
            raise Measured

    hook, changes = foveal.Hook(), {"int8": int8, "views": 4, "augment.plain_views": False}
    hook.on_update = on_update
    with tempfile.TemporaryDirectory() as scratch, suppress(Measured):
        foveal.train(options.data, out=f"{scratch}/run", model=model, size=size, epochs=20, set=changes, hooks=[hook])
    return steps[-1][1].images_per_second / steps[-1][1].waiting_share


for name, size in (model.split(":") for model in options.models):
    turns = [[views_a_second(name, int(size), int8) for int8 in (False, True)] for _ in range(options.repeats)]
    floats, integers = map(statistics.median, zip(*turns, strict=True))
    ratios = sorted(fast / plain for plain, fast in turns)
    spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    print(f"{name} at {size} px: {floats:.1f} views a second, and {integers:.1f} in INT8: {spread} times", flush=True)
