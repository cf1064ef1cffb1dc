"""Images that have no label file, in any format: a few are background, but many are still to be labelled."""

from collections import Counter

from foveal.labels.findings import Code
from foveal.labels.intake.draft import Draft, DraftImage
from foveal.labels.intake.folder import parent_of


def settle_unlabelled(draft: Draft) -> None:
    """They are left out where they are most of their split, of a partly labelled folder, or of the labelled splits."""
    if all(image.labelled for image in draft.images):
        return
    _leave_out_aliases(draft)
    present = [(image, image.match.path) for image in draft.images if image.match]
    started = {image.split for image, _ in present if image.labelled}

    def groups(image: DraftImage, path: str) -> list[object]:
        return [image.split, ("folder", parent_of(path)), ("set", image.split in started)]

    counts = Counter((group, image.labelled) for image, path in present for group in groups(image, path))
    for image, path in present:
        if image.labelled:
            continue
        # A folder with no label file at all, in a split that is labelled, is how background is often added.
        outnumbered = (counts[group, False] > counts[group, True] > 0 for group in groups(image, path))
        if image.split not in started or any(outnumbered):
            draft.report(Code.IMAGE_UNLABELLED, path, "left out, as most images beside it have no labels either")
            draft.leave_out(image)
        else:
            draft.report(Code.IMAGE_UNLABELLED, path, "kept as background")


def _leave_out_aliases(draft: Draft) -> None:
    """Through links, one file may have a path in each split and labels under only one."""
    paths: dict[str, str] = {}
    for image in sorted(draft.images, key=lambda image: (not image.labelled, image.split != "train")):
        if image.match:
            first = paths.setdefault(draft.search.folder.real(image.match.path), image.match.path)
            if first != image.match.path and not image.labelled:
                draft.leave_out(image)
