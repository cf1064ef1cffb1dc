"""Which part of a data set plays which role."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from foveal.core.classes import ClassMap
from foveal.core.errors import InputError, first_few, suggest
from foveal.core.messages import note, warn
from foveal.geometry.skeleton import Skeleton
from foveal.labels.dataset import Dataset, Split
from foveal.labels.formats.mot import UNNAMED_CLASSES
from foveal.labels.splitting.holdout import hold_out
from foveal.labels.splitting.legacy_holdout import legacy_hold_out

IMAGES = "image names"
"""The part of a fingerprint that tells which images a split has."""
_ALIASES = {"valid": "val", "validation": "val"}


def training_split(dataset: Dataset) -> tuple[str, Split]:
    """The split to learn from: `train` or `all`, or else the first that there is."""
    name = next((name for name in ("train", "all", "val") if name in dataset.splits), next(iter(dataset.splits)))
    return name, dataset.splits[name]


def train_and_val(dataset: Dataset, **known: Mapping[str, str]) -> tuple[Split, Split]:
    """The set's own two splits, or else its training images with a part held out.

    `known` has the fingerprints that a run or model recorded of `train` or `val`. Where they are those of Foveal 0.1's
    hold-out, that one is given, since today's would validate on images that were trained on.
    """
    name, split = training_split(dataset)
    if name != "val" and "val" in dataset.splits:
        return split, dataset.splits["val"]

    def is_known(train: Split, val: Split) -> bool:
        parts = {"train": train, "val": val}
        return all(parts[role].fingerprint()[IMAGES] == digests.get(IMAGES) for role, digests in known.items())

    if known.get("val") and is_known(*(earlier := legacy_hold_out(split))):
        # Both hold out the end of a video, but only today's leaves a gap.
        with suppress(InputError):
            return current if is_known(*(current := hold_out(split))) else earlier
        return earlier
    return hold_out(split)


def scoring_split(
    dataset: Dataset, name: str | None, source: str | Path, **known: Mapping[str, str]
) -> tuple[str, Split]:
    """The split named, by default the one most fit for scoring. A set with no `val` gives the part held out."""
    if name is None:
        name = next(name for name in ("val", "all", "test", *dataset.splits) if name in dataset.splits)
    name = _ALIASES.get(name, name)
    if name in dataset.splits:
        return name, dataset.splits[name]
    if name == "val" or (name == "train" and "all" in dataset.splits):
        train, val = train_and_val(dataset, **known)
        if name == "val" and known.get("val") and val.fingerprint()[IMAGES] not in known["val"].values():
            warn("These are not the images that the model was validated on. Any that it trained on will flatter it.")
        return name, val if name == "val" else train
    raise InputError(f"has no split named {name!r}", suggest(name, dataset.splits), source)


def report_class_mismatch(known: ClassMap, split: Split, source: str | Path, fate_of_unknown: str) -> None:
    """Classes are matched by name. Say which labels have a class that is not `known`; refuse if all have."""
    indices = split.class_map.indices_in(known)
    if (indices < 0).all():
        own, other = first_few(split.class_map.names), first_few(known.names)
        cause = f"its classes ({own}) share no name with the model's ({other})"
        remedy = "Classes are matched by name: rename them in the labels, or evaluate with --class-agnostic."
        raise InputError(cause, remedy, source)
    labelled = set(split.classes.tolist())
    if unknown := [
        name for index, name in enumerate(split.class_map.names) if indices[index] < 0 and index in labelled
    ]:
        warn(f"The model lacks {len(unknown)} of the classes of {source} ({first_few(unknown)}): {fate_of_unknown}.")


def report_point_mismatch(known: Skeleton | None, split: Split, source: str | Path, fate_of_unknown: str) -> None:
    """Say how the labels' keypoints stand to those that are `known`, unless all match by name."""
    if not (known and (own := split.class_map.skeleton)):
        return
    indices, ours, theirs = own.counterparts_in(known), first_few(own.names), first_few(known.names)
    if max(indices) < 0:
        warn(f"The keypoints of {source} ({ours}) are not scored: they share no name with the model's ({theirs}).")
    elif unknown := [name for name, index in zip(own.names, indices, strict=True) if index < 0]:
        warn(f"The model lacks {len(unknown)} of the keypoints of {source} ({first_few(unknown)}): {fate_of_unknown}.")
    elif indices != own.indices_in(known):
        note(f"The keypoints of {source} ({ours}) are taken to be the model's ({theirs}), in that order.")


def with_class_named(split: Split, names: Sequence[str]) -> Split:
    """MOT files seldom name their one class. It is then taken for the only one of `names`, or else for `person`."""
    own = split.class_map.names
    if not split.sequences or len(own) > 1 or own[0] not in UNNAMED_CLASSES or own[0] in names:
        return split
    if (name := names[0] if len(names) == 1 else "person") not in names:
        return split
    note(f"The labels' one class, {own[0]!r}, is taken to be {name!r}.")
    return replace(split, class_map=ClassMap((name,), split.class_map.ids, split.class_map.skeleton))
