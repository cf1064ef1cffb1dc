"""Rounds of training and labelling again, each of which must earn the right to change the labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from foveal.core.classes import ANY_OBJECT
from foveal.core.errors import FovealError
from foveal.core.messages import note, progress_of, warn
from foveal.engine.folder import RunFolder
from foveal.inference.model import Model, load
from foveal.labelling.discovery.folder import Entry, write_labels
from foveal.labelling.discovery.passes import Passes
from foveal.labelling.sheets import spread
from foveal.metrics.detection import score_detections
from foveal.models.storage import read_model, write_model
from foveal.training.options import NONE

Train: TypeAlias = Callable[..., object]
"""`foveal.train`."""
_TOP_QUANTILE, _LEAST_SHARE_OF_TOP = 0.9, 0.55
_JUDGED_IMAGES, _LEAST_AGREEMENT = 48, 0.9
_MAX_IOU, _MOST_PREDICTIONS, _FAINTEST_PREDICTION = 0.45, 30, 0.05


class Outcome(NamedTuple):
    entries: list[Entry]
    objects: list[int]
    """Their number after each round."""
    agreements: list[float]
    kept: int
    """The round that the labels are from, or 0 if none was allowed to change them."""


def confident_masks(entries: Sequence[Entry]) -> list[Entry]:
    """Of the images that have any, since one with none is not known to be empty.

    A wrong label misleads a model far more than a missing one does.
    """
    top = np.quantile([score for entry in entries for score in entry.scores], _TOP_QUANTILE)
    confident = (entry.scoring_at_least(float(_LEAST_SHARE_OF_TOP * top)) for entry in entries)
    return [entry for entry in confident if entry.masks]


@dataclass
class Rounds:
    passes: Passes
    train: Train

    def run(self, first: list[Entry]) -> Outcome:
        """Also leaves the model with the highest agreement as the discovery's own."""
        folder, revised = self.passes.folder, self.passes.revised(first)
        entries = revised if any(entry.masks for entry in revised) else first
        anchors, agreements, objects, kept = confident_masks(entries), list[float](), [], 0
        for round in range(1, self.passes.plan.rounds + 1):
            model = load(self._trained(round, confident_masks(entries)).path, device=str(self.passes.device))
            model.max_objects = _MOST_PREDICTIONS
            needed = max([_LEAST_AGREEMENT, *agreements])
            agreements.append(self.agreement(model, anchors))
            verdict = f"Round {round} finds the confident masks again with AP50 {agreements[-1]:.2f}"
            if agreements[-1] >= needed:
                note(f"{verdict}.")
                entries, kept = self.passes.merged(round, entries, model), round
            else:
                remedy = "" if kept else " Its model may be poor: give it longer to train, or more images."
                warn(f"{verdict}, under {needed:.2f}, so it changes no label.{remedy}")
            objects.append(sum(len(entry.masks) for entry in entries))
        best = kept or 1 + int(np.argmax(agreements))
        write_model(folder.model, *read_model(folder.run(best).model("best")))
        return Outcome(entries, objects, agreements, kept)

    def agreement(self, model: Model, anchors: Sequence[Entry]) -> float:
        """Its box AP50 against masks that are mostly right, on whole images, which training shows only altered.

        It is low for a model that has learnt too little, has learnt its views by heart, or has drifted.
        """
        sample = [anchors[index] for index in spread(len(anchors), _JUDGED_IMAGES)]
        images = map(self.passes.read, progress_of(sample, "Judging the round"))
        found = [objects.replace(masks=None) for objects in model.stream(images, score=_FAINTEST_PREDICTION)]
        scores = score_detections([entry.objects() for entry in sample], found, ANY_OBJECT)
        return round(float(scores["bbox"]["AP50"]), 3)

    def _trained(self, round: int, labels: Sequence[Entry]) -> RunFolder:
        folder, plan = self.passes.folder, self.passes.plan
        run, file = folder.run(round), folder.training_labels(round)
        where = {"images": self.passes.root, "device": str(self.passes.device)}
        try:
            if not run.config.exists():
                note(f"Round {round} of {plan.rounds}:")
                write_labels(file, labels)
                anew = {"recipe": "cutler", "backbone": plan.backbone, "set": {"model.max_iou": _MAX_IOU}}
                start = {"recipe": "self-training", "weights": folder.run(round - 1).path} if round > 1 else anew
                length = {"time": plan.time / plan.rounds} if plan.time else {"epochs": plan.epochs}
                options = {"exif": "apply", "task": "segment", "seed": plan.seed + round, "val": NONE}
                self.train(file, out=run.path, **where, **start, **length, **options)
            elif not run.load_checkpoint(tensors=False)[1].is_over:
                self.train(resume=run.path, data=file, **where)
        except FovealError as error:
            error.remedy = error.remedy.replace(run.resume_command, folder.resume_command)
            raise
        return run
