"""`foveal.discover`."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from foveal.core.errors import InputError, first_few
from foveal.core.files import PathLike
from foveal.core.messages import counted, duration, note, printable, warn
from foveal.engine.folder import RunFolder
from foveal.engine.loop import Interrupted
from foveal.labelling.discovery.folder import DiscoveryFolder, Plan, Wanted
from foveal.labelling.discovery.photos import Photos, find_photos
from foveal.labelling.discovery.results import write_results
from foveal.labelling.discovery.rounds import Rounds, surer_ones
from foveal.models.backbones import short_name
from foveal.models.devices import choose_device
from foveal.training.options import checked_options, parse_time

_ROUNDS = 2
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
    """The numbers of `images`, `objects` and `groups`, the objects after each of the `rounds`, and files `skipped`."""

    def __fspath__(self) -> str:
        return str(self.path)


def discover(
    images: PathLike | None = None,
    *,
    out: PathLike | None = None,
    rounds: int | None = None,
    time: str | float | None = None,
    backbone: str | None = None,
    groups: int | None = None,
    seed: int | None = None,
    resume: PathLike | None = None,
    device: str | None = None,
) -> Discovery:
    """Find objects in unlabelled images, and train a segmenter on them. The options are those of `foveal discover`."""
    options = {"rounds": rounds, "time": parse_time(time), "groups": groups, "seed": seed}
    wanted = checked_options(options | {"backbone": backbone and short_name(backbone)}, Wanted, "discover")
    if bool(out) == bool(resume) or not (images or resume):
        raise InputError("discover needs images and a folder", "Give IMAGES --out RUN, or --resume RUN.")
    folder, chosen = DiscoveryFolder(Path(out or resume or "").expanduser()), choose_device(device)
    earlier = folder.read_plan() if resume or folder.plan.exists() else None
    if earlier is None:
        RunFolder(folder.path).require_unused()
    else:
        _require_same_options(folder, earlier, wanted)
    source = Path(os.path.abspath(Path(images or (earlier and earlier.images) or "").expanduser()))  # noqa: PTH100
    photos = find_photos(source)
    if earlier and earlier.fingerprint != photos.fingerprint():
        cause = f"does not hold the images that {folder.path} began with"
        raise InputError(cause, "Restore them, or name a new --out.", source)
    plan = earlier or _plan(wanted, source, photos)
    if plan.summary is None:
        work = Rounds(folder, plan, photos.root, chosen)
        work.patches  # noqa: B018 (weights that cannot be had should leave no folder behind)
        with RunFolder(folder.path).locked():
            folder.write_plan(plan)
            training = f"{counted(plan.rounds, 'round')} of training, {duration(plan.time)} in all"
            note(
                f"{'Resuming' if earlier else 'Discovering'}: {counted(len(photos.names), 'image')}, {plan.backbone}, "
                f"{training if plan.rounds else 'no training'}."
            )
            try:
                plan = replace(plan, summary=_work_through(work, photos.names))
            except KeyboardInterrupt as error:
                raise Interrupted(
                    "stopped, with the work so far kept", f"Go on with: {folder.resume_command}"
                ) from error
            folder.write_plan(plan)
    else:
        note(f"{folder.path} has finished; there is nothing to resume.")
    assert plan.summary is not None
    model = folder.model if folder.model.exists() else None
    return Discovery(folder.path, folder.labels, photos.root, model, plan.summary)


def _work_through(work: Rounds, files: list[str]) -> dict[str, Any]:
    entries = work.first(files)
    counts = [sum(len(entry.masks) for entry in entries)]
    if not counts[0]:
        warn("No object was found, so there is nothing to train on. Objects must stand out from what is around them.")
    elif work.plan.rounds:
        entries = surer_ones(entries)
        for round in range(1, work.plan.rounds + 1):
            entries = work.later(round, entries)
            counts.append(sum(len(entry.masks) for entry in entries))
        work.publish_model()
    groups = write_results(work.folder, work.plan, work.root, entries)
    skipped = sorted(map(printable, set(files) - {entry.file for entry in entries}))
    return {"images": len(entries), "objects": counts[-1], "groups": groups, "rounds": counts, "skipped": skipped}


def _plan(wanted: Wanted, source: Path, photos: Photos) -> Plan:
    rounds = _ROUNDS if wanted.rounds is None else wanted.rounds
    if wanted.time and not rounds:
        raise InputError("--time is for training, and --rounds 0 has none", "Leave one of them out.")
    return Plan(
        images=str(source),
        fingerprint=photos.fingerprint(),
        decoding=photos.decoding(),
        rounds=rounds,
        time=wanted.time or rounds * max(_SHORTEST_ROUND, _SECONDS_PER_IMAGE * len(photos.names)),
        backbone=wanted.backbone or _BACKBONE,
        groups=wanted.groups,
        seed=wanted.seed or 0,
    )


def _require_same_options(folder: DiscoveryFolder, plan: Plan, wanted: Wanted) -> None:
    given = {name: value for name, value in asdict(wanted).items() if value not in (None, getattr(plan, name))}
    if changed := [f"--{name} was {getattr(plan, name)}, not {value}" for name, value in given.items()]:
        cause = f"holds a discovery with other settings: {first_few(changed)}"
        raise InputError(cause, "Leave them out to go on with it, or name a new --out.", folder.path)
