"""A folder with labels in several formats: one set exported twice, or sets of different images that are joined."""

from collections.abc import Callable

import numpy as np

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.labels.findings import Code
from foveal.labels.intake.draft import Draft, DraftImage
from foveal.labels.intake.folder import folded, stem_of
from foveal.labels.intake.image_search import image_stem
from foveal.labels.splitting.similarity import Thumbnails, identical_files

_PAIRS_COMPARED = 8


def join(draft: Draft, taken: str, format: str, files: list[str], read: Callable[[Draft, list[str]], None]) -> bool:
    """Adds the images that only this further format has objects for. Returns whether there are any."""
    filled = set(draft.records()["image"].tolist())
    if not _may_add(draft, filled, files):
        return False
    other = Draft(draft.folder, draft.search.folder, draft.apply_exif, draft.legacy_shapes)
    both = f"holds {taken} labels and, for other images, {format} labels ({draft.folder.relative(files[0])})"
    try:
        read(other, files)
    except InputError as error:
        raise InputError(f"{both}, but {error}", f"Or read only the first, with --format {taken}.") from error
    twins, own = _twins(draft, other), set(other.records()["image"].tolist())
    new = {index for index in own if twins.get(index) not in filled}
    if not any(other.images[index].match for index in new) or _are_predictions(other):
        return False
    unnamed = (_lacks_names(draft) or _lacks_names(other)) and draft.labels.keys() != other.labels.keys()
    if unnamed or (new != own and not draft.labels.keys() & other.labels.keys()):
        remedy = "Give the classes the same names in both, or choose one with --format."
        raise InputError(f"{both}, whose classes cannot be matched by name", remedy, draft.folder.root)

    start, class_ids, draft.class_ids = len(draft.images), draft.class_ids, {}
    read(draft, files)
    draft.class_ids, draft.row_noun = class_ids, "row"
    for index, twin in twins.items():
        draft.leave_out(draft.images[twin if index in new else start + index])
    share_splits(draft, draft.images[:start], draft.images[start:])
    return True


def _may_add(draft: Draft, filled: set[int], files: list[str]) -> bool:
    """By names alone, which spares reading most sets that were exported twice."""
    covered = {image.match.path for index, image in enumerate(draft.images) if image.match and index in filled}
    spare = {folded(stem_of(file)) for file in set(draft.search.files) - covered - set(files)}
    stems = (folded(stem_of(file)) for file in files)
    return bool(spare) and any(
        stem in spare or stem.rpartition("_")[0] in spare or not draft.search.has_stem(stem) for stem in stems
    )


def _are_predictions(draft: Draft) -> bool:
    return draft.has_found(Code.LABELS_ARE_PREDICTIONS) or not np.isnan(draft.records()["score"]).any()


def _lacks_names(draft: Draft) -> bool:
    return draft.has_found(Code.CLASS_NAMES_MISSING) or list(draft.labels) == ["object"]


def _twins(draft: Draft, other: Draft) -> dict[int, int]:
    """By each image of `other` that `draft` has too, or has a copy of, its index there."""
    ours, theirs = (
        {index: draft.search.folder.real(image.match.path) for index, image in enumerate(each.images) if image.match}
        for each in (draft, other)
    )
    by_path = {path: index for index, path in ours.items()}
    twins = {index: by_path[path] for index, path in theirs.items() if path in by_path}

    by_name = {_name(image): index for index, image in enumerate(draft.images) if not image.left_out}
    names = {index: _name(image) for index, image in enumerate(other.images) if index not in twins}
    namesakes = {index: by_name[name] for index, name in names.items() if name in by_name}
    # Every video has a `frame_000001`, so a name alone does not make a copy.
    pairs = [(theirs[index], ours[twin]) for index, twin in namesakes.items() if index in theirs and twin in ours]
    sample = pairs[:: len(pairs) // _PAIRS_COMPARED + 1]
    if 2 * sum(_look_alike(*pair) for pair in sample) > len(sample):
        twins |= namesakes

    rest = [index for index in theirs if index not in twins]
    indices, paths = [*ours, *rest], [*ours.values(), *(theirs[index] for index in rest)]
    for group in identical_files(paths) if rest else ():
        if len(group) == 2 and min(group) < len(ours) <= max(group):
            twins[indices[max(group)]] = indices[min(group)]
    return twins


def _name(image: DraftImage) -> str:
    """Without the hash that Roboflow adds."""
    return folded(image_stem(image.match.path if image.match else image.written)).partition(".rf.")[0]


def _look_alike(*paths: str) -> bool:
    thumbnails = Thumbnails(paths, Decoding())[np.arange(len(paths))]
    return bool(np.ptp(thumbnails, axis=0).max() < 16)


def share_splits(draft: Draft, *parts: list[DraftImage]) -> None:
    """Beside labels with splits, those with none are for training, unless their images' folders say otherwise."""
    named = [any(image.split not in (None, "all") for image in part) for part in parts]
    for part, has_splits in zip(parts, named, strict=True):
        for image in () if has_splits else part:
            own = draft.search.folder.split_of(image.match.path) if image.match else None
            image.split = (own or "train") if any(named) and not image.left_out else None
