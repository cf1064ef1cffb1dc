"""`foveal.compare`."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Unpack, cast

from foveal.core.errors import InputError
from foveal.core.files import PathLike, as_path
from foveal.core.sources import Sources, name_of_sets, paths_of
from foveal.inference.evaluation import split_to_score
from foveal.inference.model import load
from foveal.labels.findings import announce
from foveal.labels.options import DataOptions, require_data_options
from foveal.labels.reading import read_dataset
from foveal.labels.sets import read_sets
from foveal.labels.splitting.roles import with_class_named
from foveal.reporting.comparison import compare_models
from foveal.reporting.provenance import validation_data


def compare(
    *runs: PathLike | Sequence[PathLike],
    data: Sources | None = None,
    split: str | None = None,
    device: str | None = None,
    **data_options: Unpack[DataOptions],
) -> dict[str, Any]:
    """Score runs on the same images. The options and the result are those of `foveal compare --json`."""
    require_data_options(data_options, "compare")
    given = [run for some in runs for run in (some if isinstance(some, list | tuple) else [some])]
    if not given:
        raise InputError("there is nothing to compare", "Name one run or more.")
    paths = [run if isinstance(run, str) else str(as_path(run, "a run")) for run in given]
    models = [(path, load(path, device=device)) for path in paths]
    sets, options = (paths_of(data), data_options) if data else validation_data(Path(paths[0]).expanduser(), split)
    options |= cast("DataOptions", {name: value for name, value in data_options.items() if value and value != "auto"})
    source, card = name_of_sets(sets), models[0][1].card
    dataset = read_sets(sets, partial(read_dataset, **options), holds_out=True, val=card.validated_on)
    announce(dataset.findings)
    chosen = with_class_named(split_to_score(dataset, split, source, card)[1], card.classes.names)
    return compare_models(models, chosen, source, {"data": sets, "images": options.get("images")})
