import os
from pathlib import Path
from typing import Any, Unpack

from foveal.core.files import PathLike
from foveal.labels.findings import announce
from foveal.labels.formats.mot_results import is_mot_results
from foveal.labels.options import DataOptions, require_data_options
from foveal.labels.reading import read_dataset
from foveal.metrics.splits import score_predictions


def score(
    predictions: PathLike,
    data: PathLike,
    *,
    split: str | None = None,
    class_agnostic: bool = False,
    **data_options: Unpack[DataOptions],
) -> dict[str, Any]:
    """Score predictions or a tracker's results. The options and the result are those of `foveal score --json`."""
    require_data_options(data_options, "score")
    source = os.fspath(data)
    dataset = read_dataset(source, **data_options, require_images=False)
    announce(dataset.findings)
    if is_mot_results(path := Path(predictions).expanduser()):
        from foveal.tracking.scoring import score_results  # SciPy takes as long to import as all the rest.

        crowds_as_objects = data_options.get("crowds_as_objects", False)
        return score_results(path, dataset, split, source, class_agnostic, crowds_as_objects)
    return score_predictions(path, dataset, split, source, class_agnostic)
