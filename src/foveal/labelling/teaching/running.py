"""What comes before a run with `--unlabelled`: its teacher is trained, and labels those images."""

import math
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from foveal.core.errors import FovealError, InputError, first_few
from foveal.core.files import write_atomically
from foveal.core.messages import counted, duration, note, quietly, warn
from foveal.core.settings import Settings
from foveal.core.versions import decode_versioned
from foveal.engine.folder import RunFolder
from foveal.engine.ranks import under_torchrun
from foveal.inference.model import load
from foveal.labelling.teaching.images import label_images, usable_images
from foveal.labels.formats import coco
from foveal.training.config import read_config
from foveal.training.configuring import NewRun
from foveal.training.data import read_training_data
from foveal.training.options import Options, Request
from foveal.training.resuming import PLACES, read_same_data
from foveal.training.taught import root_of

TEACHING_FORMAT = 1
_TEACHER_SHARE, _LABELLING_SHARE, _LEAST_STUDENT_SHARE = 1 / 3, 1 / 4, 1 / 3
_SHARED = ("data", "images", "val", "format", "exif", "crowds_as_objects", "task", "tile", "seed", "epochs")
"""The options that hold for the teacher too."""


class Plan(Settings, frozen=True, kw_only=True):
    format: int = TEACHING_FORMAT
    request: Request
    seconds: float | None = None
    """What the teacher's training and labelling took, once they are done."""


def teach(
    options: Options, preview: Callable[[Options], NewRun], train: Callable[..., object]
) -> tuple[Options, float | None]:
    """Does what is left to do before the student starts. Returns its options, and the seconds that it may take.

    `preview` configures a run without starting it, and `train` is `foveal.train`.
    """
    folder = RunFolder(Path(options.out or options.resume or "").expanduser())
    teaching, file = RunFolder(folder.teaching), folder.teaching / "plan.json"
    is_branch = options.resume and Path(options.resume).expanduser().resolve() != folder.path.resolve()
    if is_branch or folder.config.exists() or not (file.exists() if options.resume else options.unlabelled):
        return options, None
    if under_torchrun():
        raise InputError("a teacher cannot be trained under torchrun", "Use --devices, or leave --unlabelled out.")
    folder.require_unused(is_taught=True)
    if file.exists():
        plan = decode_versioned(file.read_bytes(), Plan, TEACHING_FORMAT, file, "Restore it.")
        options = _going_on(options, plan.request, folder)
    else:
        teaching.require_unused()
        plan = Plan(request=options.request)
    files, seconds = _checked_images(options, preview)
    with teaching.locked():
        write_atomically(file, msgspec.json.encode(plan := replace(plan, request=options.request)), durable=True)
        if plan.seconds is None:
            seconds += _train_and_label(options, folder, files, train)
            write_atomically(file, msgspec.json.encode(plan := replace(plan, seconds=seconds)), durable=True)
        else:
            with quietly():
                read_same_data(folder.teacher, read_config(folder.teacher.config), options)
    left = options.time and max(options.time - (plan.seconds or 0), _LEAST_STUDENT_SHARE * options.time)
    note(f"Training the student{f', for the {duration(left)} that are left' if left else ''}:")
    return options, left


def _going_on(options: Options, earlier: Request, folder: RunFolder) -> Options:
    """Options that concern only the student may still change, as it has not begun."""
    if options.resume:
        omitted = {name: value for name, value in asdict(earlier).items() if getattr(options, name) is None}
        options = replace(options, **omitted, out=options.resume, resume=None, fresh=())
    fixed = ("unlabelled", "time", *(name for name in _SHARED if name not in PLACES))
    if changed := [f"--{name.replace('_', '-')}" for name in fixed if getattr(options, name) != getattr(earlier, name)]:
        cause = f"holds a teacher that was started with another {first_few(changed)}"
        raise InputError(cause, f"Name another --out, or go on with it: {folder.resume_command}", folder.path)
    return options


def _checked_images(options: Options, preview: Callable[[Options], NewRun]) -> tuple[list[Path], float]:
    """With the seconds that this took. Whatever would stop the student is found here, before the teacher's turn."""
    started = time.monotonic()
    no_tracker = InputError("a teacher labels no tracks", "Leave --unlabelled out, or train a detector.")
    if options.task == "track":
        raise no_tracker
    if options.data is None:
        raise InputError("a teacher needs some labelled data", "Give: foveal train DATA --unlabelled IMAGES --out RUN.")
    with quietly():
        data = read_training_data(options.request)
    files = usable_images(Path(options.unlabelled or ""), data)
    with quietly():
        student, _, _, fetching_seconds = preview(options)
    if student.architecture.tracker:
        raise no_tracker
    if student.fingerprint.get("val") != data.fingerprint().get("val"):
        cause = "was validated on Foveal 0.1's hold-out, some of which a teacher would train on"
        raise InputError(cause, "Name a validation set with --val.", options.weights)
    random.Random(options.seed or 0).shuffle(files)  # The time may not be enough for all.
    return files, time.monotonic() - started - fetching_seconds


def _train_and_label(options: Options, folder: RunFolder, files: Sequence[Path], train: Callable[..., object]) -> float:
    """Returns the seconds that both took, in which downloads and earlier attempts at labelling do not count."""
    run, budget = folder.teacher, options.time
    given: dict[str, Any] = {name: getattr(options, name) for name in (*_SHARED, "device", "devices", "workers")}
    note(f"Training a teacher, to label {counted(len(files), 'image')}:")
    try:
        place = {"resume" if run.config.exists() else "out": run.path}
        train(**given, **place, time=budget and _TEACHER_SHARE * budget)
    except FovealError as error:
        error.remedy = error.remedy.replace(run.resume_command, folder.resume_command)
        raise
    started = time.monotonic()
    with quietly():
        data = read_same_data(run, read_config(run.config), options)
    deadline = started + _LABELLING_SHARE * (budget or math.inf)
    if len(labels := label_images(load(run.path, device=options.device), files, data, deadline)):
        root = root_of(options.unlabelled or "")
        names = (labels.path(index).relative_to(root).as_posix() for index in range(len(labels)))
        info = {"description": "Model-labelled by the teacher of foveal train --unlabelled"}
        write_atomically(folder.taught_labels, coco.encode(labels, enumerate(names), info), durable=True)
        note(f"Its {counted(int((~labels.crowd).sum()), 'model-labelled object')} are in {folder.taught_labels}.")
    else:
        warn("The teacher's labels add no image, so the student trains on the labelled data alone.")
    return run.load_checkpoint(tensors=False)[1].seconds + time.monotonic() - started
