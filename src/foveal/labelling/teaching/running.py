"""What comes before a taught run: its teacher is trained, and labels images for it."""

import math
import random
import time
from collections.abc import Callable, Sequence
from pathlib import Path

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
from foveal.labelling.teaching.images import named_images, usable_images
from foveal.labelling.teaching.labels import draw_labels, label_images
from foveal.labelling.teaching.spare import seem_background, spare_images, wants_teacher
from foveal.models.download import DownloadError
from foveal.training.config import read_config
from foveal.training.configuring import NewRun
from foveal.training.data import TrainingData
from foveal.training.launching import Run
from foveal.training.options import NONE, Options, Request
from foveal.training.resuming import PLACES, read_same_data
from foveal.training.taught import root_of, write_taught

TEACHING_FORMAT = 1
_TEACHER_SHARES, _USUAL_TEACHER_SECONDS = (1 / 4, 1 / 3), 60
_STUDENT_SHARE, _LEAST_STUDENT_SHARE = 0.4, 0.1
"""Labelling stops in time to leave the first. The second holds even if the teacher overran."""
_LEAST_F1 = 1 / 3
_SHARED = ("data", "images", "val", "format", "exif", "crowds_as_objects", "task", "tile", "seed", "epochs")
"""The options that hold for the teacher too."""

Train = Callable[[Options, TrainingData], tuple[Run, float]]
"""Trains on data that has been read. It also gives the seconds that fetching the starting weights took."""


class Plan(Settings, frozen=True, kw_only=True):
    format: int = TEACHING_FORMAT
    request: Request
    seconds: float | None = None
    """What had been spent when the labels were done."""


def going_on(options: Options) -> Options:
    """With the earlier options of a run that was stopped before its student began. The student's may still change."""
    folder = RunFolder(Path(options.out or options.resume or "").expanduser())
    is_branch = options.resume and Path(options.resume).expanduser().resolve() != folder.path.resolve()
    if is_branch or folder.config.exists() or (plan := _stored_plan(folder)) is None:
        return options
    earlier = plan.request
    if options.resume:
        omitted = {name: value for name, value in asdict(earlier).items() if getattr(options, name) is None}
        options = replace(options, **omitted, out=options.resume, resume=None, fresh=())
    fixed = ("unlabelled", "time", *(name for name in _SHARED if name not in PLACES))
    if changed := [f"--{name.replace('_', '-')}" for name in fixed if getattr(options, name) != getattr(earlier, name)]:
        cause = f"holds a teacher that was started with another {first_few(changed)}"
        raise InputError(cause, f"Name another --out, or go on with it: {folder.resume_command}", folder.path)
    return options


def teach(run: NewRun, folder: RunFolder, options: Options, train: Train) -> None:
    """Does what is left to do before the student starts, and gives it the labels and the time that is left."""
    teaching, plan = RunFolder(folder.teaching), _stored_plan(folder)
    labelled, shared = run.data, replace(options, tile=run.request.tile)  # The student may yet choose tiles of its own.
    if plan is None:
        teaching.require_unused()
    if not (files := _images_to_label(run, is_begun=plan is not None)):
        return
    with teaching.locked():
        plan = _store(Plan(request=options.request, seconds=plan.seconds if plan else None), folder)
        if plan.seconds is not None:
            with quietly():
                read_same_data(folder.teacher, read_config(folder.teacher.config), options)
            run.started -= plan.seconds
        else:
            try:
                teacher = _train_teacher(run, folder, shared, labelled, train, len(files))
            except DownloadError as error:
                if options.unlabelled:
                    raise
                warn(f"The run goes on with no teacher, as {error.cause}.")
                return
            _label(run, teacher, folder, files, options.device)
            _store(replace(plan, seconds=time.monotonic() - run.started), folder)
    run.add_taught(folder)
    if budget := options.time:
        run.shorten(left := max(budget - (time.monotonic() - run.started), _LEAST_STUDENT_SHARE * budget))
    if run.takes_any_model:
        run.start_from(folder.teacher.path)
    start = ", from the teacher's weights" if run.takes_any_model else ""
    note(f"Training the student{start}{f', for the {duration(left)} that are left' if budget else ''}:")


def _stored_plan(folder: RunFolder) -> Plan | None:
    file = folder.teaching / "plan.json"
    return decode_versioned(file.read_bytes(), Plan, TEACHING_FORMAT, file, "Restore it.") if file.exists() else None


def _store(plan: Plan, folder: RunFolder) -> Plan:
    write_atomically(folder.teaching / "plan.json", msgspec.json.encode(plan), durable=True)
    return plan


def _images_to_label(run: NewRun, is_begun: bool) -> list[Path]:
    """In a random order, as the time may not be enough for all. Whatever would stop the student is found here."""
    source = run.request.unlabelled
    if source == NONE or not (source or is_begun or wants_teacher(run)):
        return []
    if under_torchrun():
        raise InputError("a teacher cannot be trained under torchrun", "Use --devices, or leave --unlabelled out.")
    if run.request.task == "track" or (not run.takes_any_model and run.model.architecture.tracker):
        if source:
            raise InputError("a teacher labels no tracks", "Leave --unlabelled out, or train a detector.")
        return []
    files = named_images(Path(source), run.data) if source else usable_images(spare_images(run), run.data)[0]
    if not run.takes_any_model:
        with quietly():
            run.recipe()
    random.Random(run.request.seed or 0).shuffle(files)
    return files


def _train_teacher(
    run: NewRun, folder: RunFolder, options: Options, data: TrainingData, train: Train, image_count: int
) -> Run:
    """The run's clock takes in the teacher's earlier attempts, and leaves out its downloads."""
    own, (least, most) = folder.teacher, _TEACHER_SHARES
    given = {name: getattr(options, name) for name in (*_SHARED, "device", "devices", "workers")}
    given["time"] = options.time and max(least * options.time, min(most * options.time, _USUAL_TEACHER_SECONDS))
    given["resume" if own.config.exists() else "out"] = own.path
    if own.config.exists():
        run.started -= own.load_checkpoint(tensors=False)[1].seconds
    note(f"Training a teacher, to label {counted(image_count, 'image')}:")
    try:
        teacher, fetching_seconds = train(Options.of(given), data)
    except FovealError as error:
        error.remedy = error.remedy.replace(own.resume_command, folder.resume_command)
        raise
    run.started += fetching_seconds
    return teacher


def _label(run: NewRun, teacher: Run, folder: RunFolder, files: Sequence[Path], device: str | None) -> None:
    model, alone = load(teacher.path, device=device), "so the student trains on the labelled data alone"
    if (f1 := model.card.scores.get("operating_point", {}).get("f1", 1)) < _LEAST_F1:
        warn(f"The teacher's F1 on validation is {f1:.2f}, which is too poor to learn from, {alone}.")
        return
    deadline = run.started + (1 - _STUDENT_SHARE) * (run.request.time or math.inf)
    labels, empty = label_images(model, files, run.data, deadline)
    if not len(labels):
        warn(f"The teacher's labels add no image, {alone}.")
        return
    if not run.request.unlabelled and seem_background(len(labels) / (len(labels) + empty), run.data.images):
        warn(f"The images with no labels seem to be background, {alone}. Put such in a folder called `background`.")
        return
    write_taught(labels, folder.taught_labels, root_of(run.request.unlabelled, run.data.spare_images))
    draw_labels(labels, sheet := folder.teaching / "labels.jpg")
    objects = counted(int((~labels.crowd).sum()), "model-labelled object")
    note(f"Its {objects} are in {folder.taught_labels}. {sheet} shows a sample, with ignore regions hatched.")
