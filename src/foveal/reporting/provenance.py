"""Which images a model was trained and validated on, as far as its run's folder still tells."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from foveal.core.errors import InputError
from foveal.core.messages import quietly
from foveal.engine.folder import RunFolder
from foveal.labels.dataset import Split
from foveal.labels.options import DataOptions
from foveal.labels.splitting.roles import IMAGES
from foveal.loading.tiles import Tiles
from foveal.training.config import RunConfig, read_config
from foveal.training.data import read_recorded_data
from foveal.training.options import NONE


def validation_data(model: Path, split: str | None) -> tuple[tuple[str, ...], DataOptions]:
    """The sets that a run was validated on, and the options that they were read with."""
    if (config := _config_of(model)) is None or ("val" not in config.fingerprint and split is None):
        raise InputError("does not say what it was validated on", "Name images to score on with --data.", model)
    request = config.request
    is_own = request.val in (None, NONE)
    sets = request.sets if is_own else (str(request.val),)
    if missing := [source for source in sets if not Path(source).exists()]:
        raise InputError(f"was validated on {missing[0]}, which is not there", "Say where it is with --data.", model)
    options = DataOptions(exif=request.exif or "auto", crowds_as_objects=bool(request.crowds_as_objects))
    return sets, options | {"format": request.format, "images": request.images} if is_own else options


def training_images(model: Path, moved: Mapping[str, Any], visited: tuple[Path, ...] = ()) -> tuple[list[bytes], bool]:
    """Its files and those of the runs that it started from, and whether they surely are all.

    `moved` says where the run's `data` and `images` may be, if they are no longer where they were.
    """
    if (config := _config_of(model)) is None or (train := _training_split(_run_of(model), config, moved)) is None:
        return [], False
    files = (train.source if isinstance(train, Tiles) else train).files.tolist()
    is_all = train.fingerprint()[IMAGES] == config.fingerprint["train"][IMAGES]
    start = Path(config.request.weights or "")
    if start.is_absolute() and start not in visited and (not start.exists() or _config_of(start)):
        earlier, is_all_earlier = training_images(start, moved, (*visited, start))
        return files + earlier, is_all and is_all_earlier
    return files, is_all


def _run_of(model: Path) -> RunFolder:
    """A run, or the run that a model file lies in."""
    return RunFolder(model.parent if model.suffix == ".safetensors" else model)


def _config_of(model: Path) -> RunConfig | None:
    file = _run_of(model).config
    return read_config(file) if file.is_file() else None


def _training_split(run: RunFolder, config: RunConfig, moved: Mapping[str, Any]) -> Split | None:
    with quietly():  # What reading it finds was said when the run began.
        with suppress(InputError):
            return read_recorded_data(config.request, run, config.fingerprint).train
        with suppress(InputError):
            train = read_recorded_data(replace(config.request, **moved), run, config.fingerprint).train
            return train if train.fingerprint() == config.fingerprint["train"] else None
    return None
