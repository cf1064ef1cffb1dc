"""Whether a run that names no `--unlabelled` is taught from the images that lie in its set with no labels."""

import random
from pathlib import Path

import numpy as np

from foveal.core.messages import counted, duration, note
from foveal.engine.ranks import under_torchrun
from foveal.labels.dataset import Split
from foveal.training.configuring import NewRun
from foveal.training.options import NONE

_FEWEST_IMAGES, _FEWEST_EPOCHS, _FEWEST_SECONDS = 16, 10, 135
"""The teacher's third of that time is the least in which the default model tries OWL-ViT."""
_MOST_IMAGES, _MOST_IMAGES_A_SECOND = 500, 10
"""A user who has not asked for a teacher should not wait long for one, nor for the checks of images it never sees."""
_LEAST_FILLED = 1 / 3


def wants_teacher(run: NewRun) -> bool:
    """Says why not, where there are images enough."""
    spare = len(run.data.spare_images)
    if spare < max(_FEWEST_IMAGES, len(run.data.images)) or run.request.task == "track":
        return False
    unused = f"{counted(spare, 'image')} of the set have no labels"
    if obstacle := _obstacle(run):
        note(f"{unused}. A teacher would model-label them {obstacle}.")
        return False
    note(f"{unused}, so a teacher will model-label them. --unlabelled none prevents that.")
    return True


def spare_images(run: NewRun) -> list[Path]:
    files, seconds = list(map(Path, run.data.spare_images)), run.request.time
    most = round(_MOST_IMAGES_A_SECOND * seconds) if seconds else max(_MOST_IMAGES, len(run.data.images))
    if len(files) > most:
        note(f"It takes {most:,} of them at random. To offer it all, name them with --unlabelled.")
    return random.Random(run.request.seed or 0).sample(files, min(most, len(files)))


def seem_background(share_with_objects: float, labelled: Split) -> bool:
    """A teacher finds objects in few such images, and all of those are false."""
    return share_with_objects < _LEAST_FILLED * len(np.unique(labelled.owners[~labelled.crowd])) / len(labelled)


def _obstacle(run: NewRun) -> str | None:
    request = run.request
    # A run that hardly gets through its real labels has no use for more.
    least_seconds = max(_FEWEST_SECONDS, len(run.data.images))
    if request.time and request.time < least_seconds:
        return f"in a run of {duration(least_seconds)} or more"
    if request.epochs and request.epochs < _FEWEST_EPOCHS:
        return f"in a run of {_FEWEST_EPOCHS} epochs or more"
    if under_torchrun():
        return "with --devices in place of torchrun"
    if request.weights == NONE or (run.overrides.values.get("seconds") and not request.time):
        return "if you named them with --unlabelled"
    return None
