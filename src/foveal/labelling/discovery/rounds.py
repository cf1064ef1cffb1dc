"""The work of a discovery: first masks, then rounds of training and labelling again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch

from foveal.core.errors import FovealError, InputError
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, progress_of, warn
from foveal.core.thresholds import Thresholds
from foveal.geometry.arrays import Pixels
from foveal.inference.model import load
from foveal.labelling.discovery.folder import DiscoveryFolder, Entry, Plan, write_labels
from foveal.labelling.maskcut.first_masks import first_masks
from foveal.labelling.maskcut.grouping import embed
from foveal.labelling.maskcut.merging import merge_labels
from foveal.labelling.maskcut.patches import PatchReader
from foveal.media.images import read_image
from foveal.models.storage import read_model, write_model
from foveal.training.options import NONE

Train: TypeAlias = Callable[..., object]
"""`foveal.train`."""
LEAST_SCORE = 0.5
"""From which a prediction becomes a label."""
_TOP_QUANTILE, _LEAST_SHARE_OF_TOP = 0.9, 0.5


def confident_masks(first: Sequence[Entry]) -> list[Entry]:
    """Of the first masks. A wrong label misleads a model, while under DropLoss a missing one costs little."""
    least = _LEAST_SHARE_OF_TOP * np.quantile([score for entry in first for score in entry.scores], _TOP_QUANTILE)
    return [entry.scoring_at_least(float(least)) for entry in first]


@dataclass
class Rounds:
    folder: DiscoveryFolder
    plan: Plan
    root: Path
    device: torch.device
    train: Train

    @cached_property
    def patches(self) -> PatchReader:
        return PatchReader.load(self.plan.backbone, self.device)

    def first(self, files: Sequence[str]) -> list[Entry]:
        def label(image: Pixels, _: Entry) -> Instances:
            patches = self.patches(image)
            objects = first_masks(image, patches)
            return objects if self.plan.rounds else objects.replace(embeddings=embed(objects, patches.tokens))

        return self._label_all(0, [Entry(file) for file in files], label)

    def later(self, round: int, previous: Sequence[Entry]) -> list[Entry]:
        self._train(round, previous)
        model = load(self.folder.run(round).path, device=str(self.device))

        def label(image: Pixels, earlier: Entry) -> Instances:
            objects = merge_labels(earlier.objects(), model.predict(image, score=LEAST_SCORE), LEAST_SCORE)
            if round < self.plan.rounds or not len(objects):
                return objects
            return objects.replace(embeddings=embed(objects, self.patches(image).tokens))

        entries = self._label_all(round, previous, label)
        if all(new.masks == old.masks for new, old in zip(entries, previous, strict=True)):
            warn(f"Round {round} changed no label, as its model has no high-confidence detection. Give it more --time.")
        return entries

    def publish_model(self) -> None:
        tensors, card = read_model(self.folder.run(self.plan.rounds).model("best"))
        write_model(self.folder.model, tensors, card.with_thresholds(Thresholds(LEAST_SCORE)))

    def _train(self, round: int, labels: Sequence[Entry]) -> None:
        plan, run, file = self.plan, self.folder.run(round), self.folder.training_labels(round)
        try:
            if run.config.exists():
                if not run.load_checkpoint(tensors=False)[1].is_over:
                    self.train(resume=run.path, images=self.root, data=file, device=str(self.device))
                return
            note(f"Round {round} of {plan.rounds}:")
            # An image in which nothing was found is not known to be empty.
            write_labels(file, [entry for entry in labels if entry.masks])
            earlier = self.folder.run(round - 1).path if round > 1 else None
            self.train(
                file,
                out=run.path,
                images=self.root,
                exif="apply",
                task="segment",
                backbone=None if earlier else plan.backbone,
                weights=earlier,
                recipe="self-training" if earlier else "cutler",
                time=plan.time / plan.rounds,
                seed=plan.seed + round,
                val=NONE,
                device=str(self.device),
            )
        except FovealError as error:
            error.remedy = error.remedy.replace(run.resume_command, self.folder.resume_command)
            raise

    def _label_all(
        self, round: int, images: Sequence[Entry], label: Callable[[Pixels, Entry], Instances]
    ) -> list[Entry]:
        """The entries of the images that can be read. Those already in the round's journal are not done again."""
        journal, doing = self.folder.journal(round), f"Labels of round {round}" if round else "First masks"
        for earlier in progress_of([entry for entry in images if entry.file not in journal.entries], doing, log=True):
            try:
                image = self._read(earlier)
            except InputError as error:
                if round:  # Skipping it now would lose the labels that it has.
                    error.remedy = f"Restore it. Then go on with: {self.folder.resume_command}"
                    raise
                warn(f"Skipped {error.file}: {error.cause}.")
                continue
            journal.add(Entry.of(earlier.file, image.shape[0], image.shape[1], label(image, earlier)))
        entries = [journal.entries[entry.file] for entry in images if entry.file in journal.entries]
        if not entries:
            raise InputError("none of its images can be read", "Use JPEG, PNG, BMP, WebP or TIFF files.", self.root)
        objects, empty = sum(len(entry.masks) for entry in entries), sum(not entry.masks for entry in entries)
        without = f", {empty:,} of them with none" if empty else ""
        note(f"{doing}: {counted(objects, 'object')} in {counted(len(entries), 'image')}{without}.")
        return entries

    def _read(self, entry: Entry) -> Pixels:
        path = self.root / entry.file
        if entry.file.encode(errors="replace").decode() != entry.file:
            raise InputError("its name is not valid Unicode, which a label file cannot hold", file=path)
        image = read_image(path, self.plan.decoding)
        if entry.height and image.shape[:2] != (entry.height, entry.width):
            raise InputError("its size has changed since it was first read", file=path)
        return image
