"""Passes over a discovery's images that give each its labels. Each pass is kept in a journal as it goes."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from pathlib import Path

import numpy as np
import torch

from foveal.core.errors import InputError
from foveal.core.instances import Instances
from foveal.core.messages import counted, note, progress_of, warn
from foveal.geometry.arrays import Pixels
from foveal.inference.model import Model
from foveal.labelling.discovery.folder import DiscoveryFolder, Entry, Plan
from foveal.labelling.maskcut.first_masks import first_masks
from foveal.labelling.maskcut.foreground import LEAST_SCORE, ForegroundProbe
from foveal.labelling.maskcut.grouping import embed
from foveal.labelling.maskcut.merging import merge_labels
from foveal.labelling.maskcut.patches import Patches, PatchReader
from foveal.labelling.sheets import spread
from foveal.media.images import read_image

_FEWEST_PROBED, _MOST_PROBED = 8, 200
_LEAST_PREDICTION = 0.2
_KEPT_BYTES = 1 << 29


@dataclass
class Passes:
    folder: DiscoveryFolder
    plan: Plan
    root: Path
    device: torch.device
    _kept: dict[str, Patches] = field(default_factory=dict)

    @cached_property
    def reader(self) -> PatchReader:
        return PatchReader.load(self.plan.backbone, self.device)

    def first(self, files: Sequence[str]) -> list[Entry]:
        """Of the images that can be read."""

        def label(image: Pixels, entry: Entry) -> Instances:
            patches = self._patches(entry, image)
            objects = first_masks(image, patches)
            return objects if self.plan.rounds else objects.replace(embeddings=embed(objects, patches.tokens))

        entries = self._label_all(0, "First masks", [Entry(file) for file in files], label)
        if not entries:
            raise InputError("none of its images can be read", "Use JPEG, PNG, BMP, WebP or TIFF files.", self.root)
        return _noted("First masks", entries)

    def revised(self, first: Sequence[Entry]) -> list[Entry]:
        """Chosen again, with what the first masks of the other images say that an object looks like."""
        found = [entry for entry in first if max(entry.scores, default=0) >= LEAST_SCORE]
        probed = {found[index].file: found[index] for index in spread(len(found), _MOST_PROBED)}
        if len(probed) < _FEWEST_PROBED:
            note(f"First masks are not revised, as fewer than {_FEWEST_PROBED} images have a clear one.")
            return list(first)
        probe: ForegroundProbe | None = None

        def share_of(entry: Entry) -> ForegroundProbe:
            return ForegroundProbe.of(self._patches(entry, self.read(entry)).tokens, entry.objects())

        def label(image: Pixels, entry: Entry) -> Instances:
            nonlocal probe
            probe = probe or reduce(operator.add, map(share_of, probed.values()))
            others = probe - share_of(entry) if entry.file in probed else probe
            patches = self._patches(entry, image)
            return first_masks(image, patches, others(patches.tokens))

        return _noted("Revised masks", self._label_all("revised", "Revised masks", first, label))

    def merged(self, round: int, previous: Sequence[Entry], model: Model) -> list[Entry]:
        def label(image: Pixels, earlier: Entry) -> Instances:
            return merge_labels(earlier.objects(), model.predict(image, score=_LEAST_PREDICTION))

        doing = f"Labels of round {round}"
        return _noted(doing, self._label_all(round, doing, previous, label))

    def embedded(self, entries: Sequence[Entry]) -> list[Entry]:
        def label(image: Pixels, entry: Entry) -> Instances:
            objects = entry.objects()
            return objects.replace(embeddings=embed(objects, self._patches(entry, image).tokens))

        lacking = [entry for entry in entries if entry.masks and not entry.embeddings]
        done = {entry.file: entry for entry in self._label_all("embedded", "Embedding objects", lacking, label)}
        return [done.get(entry.file, entry) for entry in entries]

    def read(self, entry: Entry) -> Pixels:
        path = self.root / entry.file
        try:
            if entry.file.encode(errors="replace").decode() != entry.file:
                raise InputError("its name is not valid Unicode, which a label file cannot hold", file=path)
            image = read_image(path, self.plan.decoding)
            if entry.height and image.shape[:2] != (entry.height, entry.width):
                raise InputError("its size has changed since it was first read", file=path)
        except InputError as error:
            error.remedy = f"Restore it. Then go on with: {self.folder.resume_command}"
            raise
        return image

    def _patches(self, entry: Entry, image: Pixels) -> Patches:
        """Kept for later passes while there is room. They are rounded either way, so that resuming changes nothing."""
        if (patches := self._kept.get(entry.file)) is None:
            patches = self.reader(image)
            patches = patches._replace(tokens=patches.tokens.astype(np.float16))
            if len(self._kept) * patches.tokens.nbytes < _KEPT_BYTES:
                self._kept[entry.file] = patches
        return patches._replace(tokens=patches.tokens.astype(np.float32))

    def _label_all(
        self, name: int | str, doing: str, images: Sequence[Entry], label: Callable[[Pixels, Entry], Instances]
    ) -> list[Entry]:
        """Images that the journal of that name already has are not done again."""
        journal = self.folder.journal(name)
        for earlier in progress_of([entry for entry in images if entry.file not in journal.entries], doing, log=True):
            try:
                image = self.read(earlier)
            except InputError as error:
                if earlier.height:  # Skipping it now would lose the labels that it has.
                    raise
                warn(f"Skipped {error.file}: {error.cause}.")
                continue
            journal.add(Entry.of(earlier.file, image.shape[0], image.shape[1], label(image, earlier)))
        return [journal.entries[entry.file] for entry in images if entry.file in journal.entries]


def _noted(name: str, entries: list[Entry]) -> list[Entry]:
    objects, empty = sum(len(entry.masks) for entry in entries), sum(not entry.masks for entry in entries)
    without = f", {empty:,} of them with none" if empty else ""
    note(f"{name}: {counted(objects, 'object')} in {counted(len(entries), 'image')}{without}.")
    return entries
