"""A data set in another format."""

from functools import partial
from pathlib import Path
from typing import Unpack

import msgspec

from foveal.core.files import PathLike, require_unused
from foveal.core.sources import Sources
from foveal.labels.checks.summary import SplitSummary, summarise_split
from foveal.labels.findings import Finding
from foveal.labels.options import DataOptions, require_data_options
from foveal.labels.reading import read_dataset
from foveal.labels.sets import read_sets
from foveal.labels.writing import require_writable, write_dataset


class Conversion(msgspec.Struct, frozen=True):
    out: str
    format: str
    source_format: str
    classes: tuple[str, ...]
    splits: dict[str, SplitSummary]
    """What was written."""
    findings: tuple[Finding, ...]
    """What reading repaired, and what the target could not hold."""


def convert(data: Sources, out: PathLike, *, to: str, **data_options: Unpack[DataOptions]) -> Conversion:
    """Write the repaired labels, with copies of the images that are there, into a new or empty folder.

    Several sets, given as a list, are joined by class name.
    """
    require_data_options(data_options, "convert")
    require_writable(to)
    folder = Path(out).expanduser()
    require_unused(folder)
    source = read_sets(data, partial(read_dataset, **data_options, require_images=False, require_sizes=False))
    written, losses = write_dataset(source, folder, to)
    splits = {name: summarise_split(split) for name, split in written.splits.items()}
    return Conversion(str(out), to, source.format, source.class_map.names, splits, (*source.findings, *losses))
