"""Settles a draft's images: which are there, how they decode, and how large they are."""

from collections import defaultdict
from typing import Literal

import numpy as np

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.messages import counted
from foveal.geometry.arrays import Ints
from foveal.labels.findings import Code
from foveal.labels.groups import grouped
from foveal.labels.intake.draft import Draft, DraftImage
from foveal.labels.intake.folder import folded, parent_of, stem_of
from foveal.media.images import DEEP_IMAGES_SAMPLED, UNREADABLE_SUFFIXES, read_range

ExifRule = Literal["auto", "apply", "ignore"]


def settle_claims(draft: Draft) -> None:
    """Where labels of different images found the same file by its base name, only the best fit keeps it."""
    claims = ((image, image.match) for image in draft.images if image.match)
    for rivals in (rivals for rivals in grouped(claims, lambda claim: claim[1].path).values() if len(rivals) > 1):
        fits = [(match.rank, not image.renamed) for image, match in rivals]
        best = max(fits)
        for (image, _), fit in zip(rivals, fits, strict=True):
            if fit < best:
                image.match = image.header = image.problem = None


def report_images(draft: Draft, require_images: bool) -> None:
    fate = "; skipped" if require_images else ""
    unreadable = {folded(stem_of(file)): file for file in draft.search.folder.files(*UNREADABLE_SUFFIXES)}

    def absence(image: DraftImage) -> str:
        if file := unreadable and unreadable.get(folded(stem_of(image.written.replace("\\", "/")))):
            return f"{image.written!r} is only there as {file}: save it as JPEG, PNG or TIFF"
        if image.sequence >= 0:
            return f"{image.written!r} is not among its sequence's frames"
        return f"{image.written!r} is nowhere in {draft.search.folder.root}, by that path or by its base name"

    images = [image for image in draft.images if not image.left_out]
    for image in images:
        if not image.match:
            draft.report(Code.IMAGE_MISSING, image.label_file, absence(image) + fate)
        elif not image.header:
            draft.report(Code.IMAGE_BROKEN, image.match.path, f"{image.problem}{fate}")
        else:
            if image.header.cut_short:
                draft.report(Code.IMAGE_CUT_SHORT, image.match.path, "its last few pixels may be grey")
            if image.header.left_out:
                draft.report(Code.BANDS_LEFT_OUT, image.match.path, image.header.left_out)
            if image.renamed:
                draft.report(Code.IMAGE_RENAMED, image.match.path, f"the labels call it {image.written!r}")
    used = {image.match.path for image in images if image.match} | draft.set_aside
    folders, real = {parent_of(path) for path in used}, draft.search.folder.real
    others = [file for file in draft.search.files if file not in used and parent_of(file) in folders]
    videos = {parent_of(image.match.path) for image in images if image.match and image.sequence >= 0}
    aliased = set(map(real, used)) if others else set()
    for file in () if draft.folder.chosen else others:
        if real(file) not in aliased:
            draft.report(Code.IMAGE_UNLABELLED, file, "left out")
            if parent_of(file) not in videos:
                draft.unlabelled[file] = None
    if not (draft.folder.chosen or draft.has_found(Code.SEVERAL_FORMATS)):
        _report_unlabelled_folders(draft, used)
    named = {folded(stem_of(image.written.replace("\\", "/"))) for image in images if not image.match}
    for stem, file in unreadable.items():
        if parent_of(file) in folders and stem not in named and not draft.search.has_stem(stem):
            draft.report(Code.IMAGE_SKIPPED, file, "left out")
    lost = [image for image in images if not image.header]
    if require_images and 2 * len(lost) > len(images):
        first = lost[0]
        example = f"{first.match.path} {first.problem}" if first.match else absence(first)
        cause = f"most images are missing or broken ({len(lost):,} of {len(images):,}): {example}"
        remedy = "Name the folder that holds both labels and images, or add --images. `foveal check` lists every one."
        raise InputError(cause, remedy, draft.folder.chosen or draft.folder.root)


def _report_unlabelled_folders(draft: Draft, used: set[str]) -> None:
    """But for those in trainers' `runs`, and those of masks or previews, which are named after the set's images."""
    stems = set(map(stem_of, used))
    for folder, files in draft.search.folders.items():
        is_output = "runs" in draft.search.folder.relative(folder).split("/")
        if len(files) > 1 and not is_output and stems.isdisjoint(map(stem_of, files)):
            draft.report(Code.IMAGE_UNLABELLED, folder, f"{counted(len(files), 'image')}, left out", len(files))
            draft.unlabelled |= dict.fromkeys(files)


def settle_sizes(draft: Draft, decoding: Decoding) -> Ints:
    """(I, 2) heights and widths: the image's own, else the declared ones, else its sequence's, else 0."""
    frames = _frame_sizes(draft, decoding)
    sizes = []
    for index, image in enumerate(draft.images):
        size = image.header.size(decoding.apply_exif) if image.header else image.declared or frames.get(image.sequence)
        mask_size = draft.mask_sizes.get(index)
        if size and mask_size not in (None, size):
            raise draft.wrong_mask_size(index, mask_size or size, size)
        if size and image.declared and size != image.declared:
            stated, actual = (f"{width} x {height}" for height, width in (image.declared, size))
            message = f"{image.written!r} is {actual}, not {stated}; coordinates are taken as written"
            draft.report(Code.SIZE_MISMATCH, image.label_file, message)
        sizes.append(size or mask_size or (0, 0))
    return np.array(sizes, np.int64).reshape(-1, 2)


def _frame_sizes(draft: Draft, decoding: Decoding) -> dict[int, tuple[int, int]]:
    """By sequence, where all its frames that are there have one size."""
    seen = defaultdict(set)
    for image in draft.images:
        if image.header and image.sequence >= 0:
            seen[image.sequence].add(image.header.size(decoding.apply_exif))
    return {sequence: sizes.pop() for sequence, sizes in seen.items() if len(sizes) == 1}


def _choose_exif(draft: Draft, exif: ExifRule) -> bool:
    tagged = [image for image in draft.images if image.header and image.header.orientation != 1]
    fits: dict[bool, DraftImage] = {}
    for image in tagged:
        if image.header and image.header.size(True) != image.header.size(False):
            fits |= {rule: image for rule in (True, False) if image.declared == image.header.size(rule)}
    if exif == "auto" and len(fits) == 2:
        raise InputError(
            f"{fits[True].written!r} was labelled after its EXIF rotation, but {fits[False].written!r} before",
            "Choose with --exif apply or --exif ignore, and correct the labels that `foveal check` then lists.",
            fits[False].label_file,
        )
    apply = False not in fits if exif == "auto" else exif == "apply"
    if tagged:
        reason = "as asked" if exif != "auto" else "as the stated sizes show" if fits else "as most tools do"
        message = f"{counted(len(tagged), 'image')}, such as {tagged[0].written!r}"
        outcome = f"the rotation is {'applied' if apply else 'ignored'}, {reason}"
        draft.report(Code.EXIF_ROTATION, None, f"{message}: {outcome}", len(tagged))
    return apply


def choose_decoding(draft: Draft, exif: ExifRule) -> Decoding:
    decoding = Decoding(apply_exif=_choose_exif(draft, exif))
    deep = [image for image in draft.images if image.header and image.header.deep and image.match]
    if not deep:
        return decoding
    training = [image for image in deep if image.split in ("train", None)] or deep
    ranges = []
    for image in training[:: -(-len(training) // DEEP_IMAGES_SAMPLED)]:
        try:
            ranges.append(read_range(image.match.path if image.match else ""))
        except InputError as error:
            image.header, image.problem = None, error.cause
    decoding = decoding.holding(ranges)
    draft.report(Code.DEEP_IMAGES, None, f"{counted(len(deep), 'image')}: {decoding.scaling()}", len(deep))
    return decoding
