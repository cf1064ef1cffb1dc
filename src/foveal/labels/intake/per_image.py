"""What formats with a label file for each image share."""

from collections.abc import Callable

from foveal.labels.groups import grouped
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import folded, parent_of, stem_of
from foveal.labels.intake.image_search import Match
from foveal.labels.intake.text import read_head

_FILES_SAMPLED = 12
_LAST_RESORT = (-2,)


def files_per_image(draft: Draft, files: list[str], fits: Callable[[str], bool]) -> list[str]:
    """In each folder where a sample's start `fits`, the files that fit or are named after an image.

    A damaged label file is thereby read, and refused, rather than passed over.
    """
    found = []
    for group in grouped(files, parent_of).values():
        if any(fits(read_head(file, 4096)) for file in group[:: -(-len(group) // _FILES_SAMPLED)]):
            found += [file for file in group if draft.search.has_stem(stem_of(file)) or fits(read_head(file, 4096))]
    return found


def own_image(draft: Draft, file: str, stated: str, split: str | None) -> tuple[str, Match | None]:
    """The name and place of a label file's image.

    Renaming files leaves the name that is stated inside behind, so that counts only where no image has the file's own.
    """
    name, stated = stem_of(file), stated.strip()
    if stated and folded(stem_of(stated.replace("\\", "/"))) == folded(name):
        name = stated
    elif stated and not draft.search.has_stem(name) and (match := draft.search.find(stated, file, split)):
        return stated, match._replace(rank=_LAST_RESORT)
    return name, draft.search.find(name, file, split)
