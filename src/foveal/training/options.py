"""The options of `foveal train` and `foveal.train`. Both are made from the declarations here."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeVar, get_args, get_type_hints

import msgspec
import pytimeparse2

from foveal.core.errors import InputError, suggest
from foveal.core.files import PathLike
from foveal.core.settings import Count, Positive, Settings, Side, flatten
from foveal.core.sources import Sources, name_of_sets, paths_of
from foveal.training.recall import parse_recalls

S = TypeVar("S", bound=Settings)
NONE = "none"
MODEL, LENGTH, SAVING, MACHINE = "model", "length and recipe", "saving and resuming", "machine"
_FRESH_PARTS = ("optimizer", "schedule", "counters")


class Flag(NamedTuple):
    """How an option appears in `--help`, and how a value that a user gives becomes the one that is kept."""

    metavar: str = ""
    help: str = ""
    group: str = ""
    clean: Callable[[Any], Any] = lambda value: value
    repeats: bool = False

    @property
    def is_number(self) -> bool:
        return self.metavar in ("N", "PX")


def parse_time(time: str | float | None) -> float | None:
    """Seconds, from a number of them or from text such as `90s`, `5m` or `1h30m`."""
    if not isinstance(time, str):
        return time
    if not time.rstrip()[-1:].isalpha() or (seconds := pytimeparse2.parse(time)) is None:
        raise InputError(f"--time {time!r} is not a length of time", "Give a number and a unit: 90s, 5m or 2h.")
    return float(seconds)


def parse_latency(latency: str | float) -> float:
    """Seconds, from a number of them or from text such as `50ms`."""
    if not isinstance(latency, str):
        return latency
    if not latency.rstrip().lower().endswith("s") or (seconds := pytimeparse2.parse(latency)) is None:
        raise InputError(f"--latency {latency!r} is not a length of time", "Give a number and a unit: 50ms or 0.2s.")
    return float(seconds)


def parse_changes(changes: Mapping[str, Any] | Sequence[str]) -> dict[str, Any] | None:
    """`--set` as dotted keys and plain values, from a mapping or from KEY=VALUE texts."""
    tree = changes if isinstance(changes, Mapping) else dict(map(_parse_change, _listed(changes)))
    return dict(flatten(msgspec.json.decode(msgspec.json.encode(dict(tree), enc_hook=_plain)))) or None


def _parse_change(change: str) -> tuple[str, Any]:
    key, equals, value = change.partition("=")
    if not equals:
        raise InputError(f"--set {change!r} has no value", "Write KEY=VALUE, such as optimizer.rate=0.002.")
    try:
        return key.strip(), None if value.strip().lower() == NONE else msgspec.yaml.decode(value)
    except msgspec.DecodeError:
        return key.strip(), value


def _plain(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise InputError(f"a {type(value).__name__} cannot be a setting", "Use numbers, text, lists and mappings.")
    return value.tolist()


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _absolute(path: PathLike) -> str:
    """So that the run can be resumed from any folder."""
    return os.fspath(path) and os.path.abspath(Path(path).expanduser())  # noqa: PTH100 (links are the user's, and stay)


def _absolute_sets(sources: Sources) -> str | tuple[str, ...]:
    paths = paths_of([_absolute(path) for path in paths_of(sources)])
    return paths if len(paths) > 1 else paths[0]


def _absolute_or_none(path: PathLike) -> str:
    return NONE if path == NONE else _absolute(path)


def _absolute_or_name(source: PathLike) -> str:
    return _absolute_or_none(source) if Path(source).expanduser().exists() else os.fspath(source)


def _recipe_name_or_path(source: PathLike) -> str:
    return _absolute(source) if Path(source).expanduser().is_file() else os.fspath(source)


def _unless_auto(value: str) -> str | None:
    return None if value == "auto" else value


def _name_or_folder(model: PathLike) -> str | None:
    return _unless_auto(os.fspath(model) if isinstance(model, os.PathLike) else model)


class Request(Settings, frozen=True, kw_only=True, omit_defaults=True):
    """The options that decide a run's result, as `config.yaml` keeps them. One that was not given is None."""

    data: Annotated[str | tuple[str, ...] | None, Flag(clean=_absolute_sets)] = None
    val: Annotated[
        str | None, Flag("DATA|none", "other data to validate on (default: the set's own)", clean=_absolute_or_none)
    ] = None
    unlabelled: Annotated[
        str | None,
        Flag(
            "IMAGES|none",
            "a folder or glob of images for a teacher to label (default: the set's own)",
            clean=_absolute_or_none,
        ),
    ] = None
    format: str | None = None
    images: Annotated[str | None, Flag(clean=_absolute)] = None
    exif: Annotated[Literal["apply", "ignore"] | None, Flag(clean=_unless_auto)] = None
    crowds_as_objects: Annotated[bool | None, Flag(clean=lambda is_on: is_on or None)] = None
    task: Annotated[str | None, Flag("TASK", "detect, segment, pose, obb or track (default: by the labels)", MODEL)] = (
        None
    )
    model: Annotated[
        str | None, Flag("NAME", "auto, hf:OWNER/NAME, or one of `foveal models`", MODEL, _name_or_folder)
    ] = None
    backbone: Annotated[str | None, Flag("NAME", "a pretrained timm backbone, or dinov2-small", MODEL)] = None
    weights: Annotated[
        str | None, Flag("SOURCE|none", "a model to start from, or none for random weights", MODEL, _absolute_or_name)
    ] = None
    size: Annotated[Side | None, Flag("PX", "the input's long side, a multiple of 32", MODEL)] = None
    tile: Annotated[int | None, Flag("PX", "cut larger images into tiles, to see small objects", MODEL)] = None
    recall: Annotated[
        dict[str, float] | None,
        Flag("CLASS=0.9", "fit a class's threshold to find that share of its objects", MODEL, parse_recalls, True),
    ] = None
    latency: Annotated[
        Positive | None, Flag("50ms", "the most that predicting an image may take here", MODEL, parse_latency)
    ] = None
    epochs: Annotated[Count | None, Flag("N", "passes over the data", LENGTH)] = None
    time: Annotated[Positive | None, Flag("90s|5m|2h", "a time budget, in place of --epochs", LENGTH, parse_time)] = (
        None
    )
    patience: Annotated[Count | None, Flag("N", "end a stage after N epochs with no better score", LENGTH)] = None
    batch: Annotated[Count | None, Flag("N", "images in a step, over all devices", LENGTH)] = None
    seed: Annotated[Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None, Flag("N", "(default: 0)", LENGTH)] = None
    recipe: Annotated[
        str | None,
        Flag(
            "NAME|FILE",
            "quick, owlvit, yolov8, yolox, rtmdet, dfine, detr, motip or a YAML file",
            LENGTH,
            _recipe_name_or_path,
        ),
    ] = None
    set: Annotated[
        dict[str, Any] | None,
        Flag("KEY=VALUE", "change a field, such as optimizer.rate=0.002", LENGTH, parse_changes, repeats=True),
    ] = None
    save_every: Annotated[Count | None, Flag("N", "also keep the model of every N-th epoch", SAVING)] = None

    @property
    def sets(self) -> tuple[str, ...]:
        return () if self.data is None else paths_of(self.data)

    @property
    def source(self) -> str | None:
        """The data, as messages name it."""
        return None if self.data is None else name_of_sets(self.data)


class Options(Request, frozen=True, kw_only=True):
    """With those that say where and how a run is carried out, which may change when it is resumed."""

    out: Annotated[str | None, Flag("RUN", "a new folder for the models, scores and pictures", clean=os.fspath)] = None
    resume: Annotated[str | None, Flag("RUN", "go on with a run that was stopped", SAVING, os.fspath)] = None
    fresh: Annotated[
        tuple[str, ...],
        Flag(
            "PART", "with --resume and a new --out: restart the optimizer, schedule or counters", SAVING, _listed, True
        ),
    ] = ()
    log: Annotated[tuple[str, ...], Flag("NAME", "tensorboard, wandb or mlflow", SAVING, _listed, repeats=True)] = ()
    device: Annotated[
        str | None, Flag("DEVICE", "cpu, cuda, cuda:N or mps (default: the best one here)", MACHINE, str)
    ] = None
    devices: Annotated[Count, Flag("N", "train on N processes of this machine", MACHINE)] = 1
    workers: Annotated[
        Annotated[int, msgspec.Meta(ge=0)] | None, Flag("N", "loader processes for each device", MACHINE)
    ] = None

    @classmethod
    def flags(cls) -> dict[str, Flag]:
        hints = get_type_hints(cls, include_extras=True)
        marks = {name: get_args(hints[name])[-1] for name in cls.__struct_fields__}
        return {name: mark if isinstance(mark, Flag) else Flag() for name, mark in marks.items()}

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        flags = cls.flags()
        if unknown := [name for name in given if name not in flags]:
            raise InputError(f"train has no option {unknown[0]!r}", suggest(unknown[0], flags))
        cleaned = {name: flags[name].clean(value) for name, value in given.items() if value is not None}
        return checked_options(cleaned, cls, "train")

    def __post_init__(self) -> None:
        if self.epochs and self.time:
            raise InputError("--epochs and --time both set the run's length", "Give one of them.")
        if unknown := [part for part in self.fresh if part not in _FRESH_PARTS]:
            raise InputError(f"--fresh cannot be {unknown[0]!r}", suggest(unknown[0], _FRESH_PARTS))
        if self.fresh and not (self.resume and self.out):
            raise InputError("--fresh makes a new run from an old one", "Give both --resume OLD and --out NEW.")
        if not self.out and not self.resume:
            raise InputError("the run needs a folder", "Give --out RUN, or --resume RUN to go on with one.")
        if self.unlabelled == "":
            raise InputError("--unlabelled is empty", "Name a folder of images, or a glob such as 'photos/*.jpg'.")
        if self.patience and self.val == NONE:
            raise InputError("--patience needs scores, and --val none gives none", "Leave one of them out.")

    @property
    def request(self) -> Request:
        return Request(**{name: getattr(self, name) for name in Request.__struct_fields__})


def checked_options(options: Mapping[str, Any], schema: type[S], command: str) -> S:
    """Numbers may be NumPy's."""
    plain = {name: value.tolist() if hasattr(value, "tolist") else value for name, value in options.items()}
    try:
        return msgspec.convert(plain, schema)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at ")
        name = place.strip("`$.").partition("[")[0]
        cause = f"--{name.replace('_', '-')} cannot be {plain.get(name)!r} ({cause.replace('`', '').lower()})"
        raise InputError(cause, f"See `foveal {command} --help`.") from error
