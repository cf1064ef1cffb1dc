"""Images that nothing shows to have been looked at: a few are background, but many are still to be labelled."""

import re
from collections import Counter

from foveal.labels.findings import Code
from foveal.labels.intake.draft import Draft, DraftImage
from foveal.labels.intake.folder import parent_of

_BACKGROUND = re.compile(r"(?i)(?<![a-z])(backgrounds?|bg|negatives?|neg|empty|null)(?![a-z])")
NOT_FOR_TRAINING = re.compile(r"(?i)val|test|dev\b|h[eo]ld.?out|pred|submission")
_DERIVED = re.compile(
    r"(?i)mask|segmentation|preview|vis[uz]|\bvi[sz]\b|plot|crop|thumb|result|output|annotated|\bdocs?\b"
)


def settle_unlabelled(draft: Draft) -> None:
    """They are left out where they are most of their split, of their folder or list, or of the labelled splits."""
    filled = set(draft.records()["image"].tolist())
    # Whoever split a set had finished labelling it.
    named = {image.split for image in draft.images if image.listed and image.split}
    finished = named & {draft.images[index].split for index in filled} if len(named) > 1 else set()
    for index, image in enumerate(draft.images):
        # Roboflow, which marks its files with `.rf.`, exports only the images that were looked at.
        seen = image.sequence < 0 and (image.split in finished or ".rf." in image.written)
        image.labelled |= image.listed and (index in filled or seen)
    if all(image.labelled for image in draft.images):
        return
    _leave_out_aliases(draft)
    present = [(image, image.match.path) for image in draft.images if image.match]
    started = {image.split for image, _ in present if image.labelled}
    relative = draft.search.folder.relative
    present = [(i, path) for i, path in present if i.labelled or not _BACKGROUND.search(parent_of(relative(path)))]
    # A folder for each image tells nothing.
    folders = Counter(parent_of(path) for _, path in present)

    def groups(image: DraftImage, path: str) -> list[object]:
        batch = (image.label_file, image.sequence) if image.listed else parent_of(path)
        alone = not image.listed and 2 * len(folders) > len(present) + 2
        return [image.split, ("set", image.split in started), *([] if alone else [("batch", batch)])]

    counts = Counter((group, image.labelled) for image, path in present for group in groups(image, path))
    for image, path in present:
        if image.labelled:
            continue
        if any(counts[group, False] > counts[group, True] for group in groups(image, path)):
            draft.report(Code.IMAGE_UNLABELLED, path, "left out, as most images beside it have no labels either")
            if image.sequence < 0:
                draft.unlabelled[path] = image.split
            draft.leave_out(image)
        elif not image.listed:
            draft.report(Code.IMAGE_UNLABELLED, path, "kept as background")


def spare_and_withheld(draft: Draft) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Of the images left out, those that a model may label for training, and those that seem to be for scoring."""
    folder, spare, withheld = draft.search.folder, [], []
    for path, split in draft.unlabelled.items():
        place = parent_of(folder.relative(path))
        if {split, folder.split_of(path)} & {"val", "test"} or NOT_FOR_TRAINING.search(place):
            withheld.append(path)
        elif not (_BACKGROUND.search(place) or _DERIVED.search(place)):
            spare.append(path)
    return tuple(spare), tuple(withheld)


def _leave_out_aliases(draft: Draft) -> None:
    """Through links, one file may have a path in each split and labels under only one."""
    paths: dict[str, str] = {}
    for image in sorted(draft.images, key=lambda image: (not image.labelled, image.split != "train")):
        if image.match:
            first = paths.setdefault(draft.search.folder.real(image.match.path), image.match.path)
            if first != image.match.path and not image.labelled:
                draft.leave_out(image)
