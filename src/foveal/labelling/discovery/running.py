"""A discovery from its start, or from where it stopped, to its end."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import asdict, replace

from foveal.core.errors import InputError, first_few
from foveal.core.files import PathLike
from foveal.core.messages import counted, duration, note, printable, warn
from foveal.engine.folder import RunFolder
from foveal.engine.loop import Interrupted
from foveal.labelling.discovery.folder import DISCOVERY_FORMAT, DiscoveryFolder, DiscoveryOptions, Plan
from foveal.labelling.discovery.passes import Passes
from foveal.labelling.discovery.results import write_results
from foveal.labelling.discovery.rounds import Outcome, Rounds, Train
from foveal.labelling.photos import Photos, find_photos

_ROUNDS = 1
_BACKBONE = "dinov2-small"
_SECONDS_PER_IMAGE, _SHORTEST_ROUND = 2.0, 240.0
"""In a shorter round, a CPU caches one view of each image, which the model learns by heart."""


@dataclass(frozen=True)
class Discovery:
    """A finished discovery. Pass it wherever a model is wanted."""

    path: Path
    labels: Path
    image_folder: Path
    """What the labels' file names are relative to."""
    model: Path | None
    """None if nothing was trained."""
    summary: dict[str, Any]
    """The numbers of `images`, `objects` and `groups`, and the files `skipped`. `rounds` has the objects in the
    first masks and after each round, `agreement` each round's, and `kept_round` is that which the labels are from."""

    def __fspath__(self) -> str:
        return str(self.path)


def run_discovery(
    images: PathLike | None,
    folder: DiscoveryFolder,
    options: DiscoveryOptions,
    resume: bool,
    device: torch.device,
    train: Train,
) -> Discovery:
    earlier = folder.read_plan() if resume or folder.plan.exists() else None
    if earlier is None:
        RunFolder(folder.path).require_unused()
    else:
        _require_same_options(folder, earlier, options)
    source = Path(os.path.abspath(Path(images or (earlier and earlier.images) or "").expanduser()))  # noqa: PTH100
    photos = find_photos(source)
    if earlier and earlier.fingerprint != photos.fingerprint():
        cause = f"does not hold the images that {folder.path} began with"
        raise InputError(cause, "Restore them, or name a new --out.", source)
    plan = earlier or _plan(options, source, photos)
    if plan.summary is None:
        passes = Passes(folder, replace(plan, format=DISCOVERY_FORMAT), photos.root, device)
        plan = _finish(passes, train, photos.names, resumed=earlier is not None)
    else:
        note(f"{folder.path} has finished; there is nothing to resume.")
    assert plan.summary is not None
    model = folder.model if folder.model.exists() else None
    return Discovery(folder.path, folder.labels, photos.root, model, plan.summary)


def _finish(passes: Passes, train: Train, files: list[str], resumed: bool) -> Plan:
    """Returns the plan with its summary."""
    folder, plan = passes.folder, passes.plan
    passes.reader  # noqa: B018 (weights that cannot be had should leave no folder behind)
    with RunFolder(folder.path).locked():
        folder.write_plan(plan)
        length = f"{counted(plan.epochs, 'epoch')} each" if plan.epochs else f"{duration(plan.time)} in all"
        training = f"{counted(plan.rounds, 'round')} of training, {length}"
        note(
            f"{'Resuming' if resumed else 'Discovering'}: {counted(len(files), 'image')}, {plan.backbone}, "
            f"{training if plan.rounds else 'no training'}."
        )
        try:
            plan = replace(plan, summary=_work_through(passes, train, files))
        except KeyboardInterrupt as error:
            raise Interrupted("stopped, with the work so far kept", f"Go on with: {folder.resume_command}") from error
        folder.write_plan(plan)
    return plan


def _work_through(passes: Passes, train: Train, files: list[str]) -> dict[str, Any]:
    first = passes.first(files)
    count, outcome = sum(len(entry.masks) for entry in first), Outcome(first, [], [], 0)
    if not count:
        warn("No object was found, so there is nothing to train on. Objects must stand out from what is around them.")
    elif passes.plan.rounds:
        outcome = Rounds(passes, train).run(first)
    counts = [count, *outcome.objects]
    return {
        "images": len(first),
        "objects": counts[-1],
        "groups": write_results(passes.folder, passes.plan, passes.root, passes.embedded(outcome.entries)),
        "rounds": counts,
        "agreement": outcome.agreements,
        "kept_round": outcome.kept,
        "skipped": sorted(map(printable, set(files) - {entry.file for entry in first})),
    }


def _plan(options: DiscoveryOptions, source: Path, photos: Photos) -> Plan:
    rounds = _ROUNDS if options.rounds is None else options.rounds
    if options.time and options.epochs:
        raise InputError("--epochs and --time both set the length of training", "Give one of them.")
    if (options.time or options.epochs) and not rounds:
        given = "--time" if options.time else "--epochs"
        raise InputError(f"{given} is for training, and --rounds 0 has none", "Leave one of them out.")
    seconds = options.time or rounds * max(_SHORTEST_ROUND, _SECONDS_PER_IMAGE * len(photos.names))
    return Plan(
        images=str(source),
        fingerprint=photos.fingerprint(),
        decoding=photos.decoding(),
        rounds=rounds,
        time=0 if options.epochs else seconds,
        epochs=options.epochs,
        backbone=options.backbone or _BACKBONE,
        groups=options.groups,
        seed=options.seed or 0,
    )


def _require_same_options(folder: DiscoveryFolder, plan: Plan, options: DiscoveryOptions) -> None:
    given = {name: value for name, value in asdict(options).items() if value not in (None, getattr(plan, name))}
    if changed := [f"--{name} was {getattr(plan, name)}, not {value}" for name, value in given.items()]:
        cause = f"holds a discovery with other settings: {first_few(changed)}"
        raise InputError(cause, "Leave them out to go on with it, or name a new --out.", folder.path)
