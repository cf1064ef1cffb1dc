"""Recognising formats that have a label file for each image."""

from collections.abc import Callable

from foveal.data.intake.draft import Draft
from foveal.data.intake.folder import by_folder, stem_of
from foveal.data.intake.text import read_head

_FILES_SAMPLED = 12


def files_per_image(draft: Draft, files: list[str], fits: Callable[[str], bool]) -> list[str]:
    """In each folder where a sample's start `fits`, the files that fit or are named after an image.

    A damaged label file is thereby read, and refused, rather than passed over.
    """
    found = []
    for group in by_folder(files).values():
        if any(fits(read_head(file, 4096)) for file in group[:: -(-len(group) // _FILES_SAMPLED)]):
            found += [file for file in group if draft.search.has_stem(stem_of(file)) or fits(read_head(file, 4096))]
    return found
