"""What a data set holds, and what is wrong with it."""

import os
from pathlib import Path
from typing import Unpack

import msgspec

from foveal.core.errors import InputError
from foveal.core.files import PathLike, require_unused
from foveal.geometry.skeleton import Skeleton
from foveal.labels.checks.audit import audit
from foveal.labels.checks.preview import write_previews
from foveal.labels.checks.summary import SplitSummary, summarise_split
from foveal.labels.findings import Finding
from foveal.labels.options import DataOptions, require_data_options
from foveal.labels.reading import read_dataset


class CheckReport(msgspec.Struct, frozen=True):
    format: str
    classes: tuple[str, ...]
    class_ids: tuple[int, ...]
    skeleton: Skeleton | None
    splits: dict[str, SplitSummary]
    findings: tuple[Finding, ...]
    previews: tuple[str, ...]


def check(
    data: PathLike, *, preview: PathLike | None = None, size: int = 640, **data_options: Unpack[DataOptions]
) -> CheckReport:
    """Read a set as training would, decode every image, and report. Labels are checked even where images are missing.

    `preview` is a new folder for pictures of the labels; `size` is the input size at which objects are measured.
    """
    require_data_options(data_options, "check")
    if size < 32:
        raise InputError(f"the input size {size} is too small", "Give --size 32 or more.")
    folder = None if preview is None else Path(preview).expanduser()
    if folder is not None:
        require_unused(folder)
    dataset = read_dataset(os.fspath(data), **data_options, require_images=False, require_sizes=False)
    return CheckReport(
        format=dataset.format,
        classes=dataset.class_map.names,
        class_ids=dataset.class_map.ids,
        skeleton=dataset.class_map.skeleton,
        splits={name: summarise_split(split) for name, split in dataset.splits.items()},
        findings=(*dataset.findings, *audit(dataset, size)),
        previews=() if folder is None else tuple(map(str, write_previews(dataset, folder))),
    )
