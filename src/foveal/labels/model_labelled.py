"""The file by which a set that `label` or `pick` wrote says what made it."""

from pathlib import Path

SUMMARY_FILE = "model-labelled.json"
FROM_NAMES = "Model-labelled by foveal label: boxes from class names"


def is_from_names(path: Path) -> bool:
    """Whether it is a folder whose boxes `label --classes` made. A labelling tool's export of one is not."""
    return (path / SUMMARY_FILE).is_file() and FROM_NAMES.encode() in (path / SUMMARY_FILE).read_bytes()
