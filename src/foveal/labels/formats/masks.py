"""Folders of PNG or TIFF masks, one for each image, in which each integer but 0 is an instance."""

import re
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageSequence

from foveal.core.errors import InputError
from foveal.geometry.arrays import Ints
from foveal.geometry.masks import Rle
from foveal.labels.findings import Code, Finding
from foveal.labels.intake.draft import Draft, DraftImage
from foveal.labels.intake.folder import name_of, parent_of, split_in_name, stem_of
from foveal.media.images import open_image

_MASK_FOLDER = re.compile(r"masks?$|^masks?[_ -]|^(labels?|instances?|segmentationobject|annotations)$", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[_.-](masks?|labels?|instances?|seg)$", re.IGNORECASE)
_VOID = 255
_MAX_COLOURS = 2000
_LEAST_SHADES = 16


def find(draft: Draft) -> list[str]:
    return [file for file in draft.folder.candidates(".png", ".tif", ".tiff") if _is_mask(draft, file)]


def read(draft: Draft, files: list[str]) -> None:
    draft.row_noun = "value"
    draft.search.exclude(files)
    label = draft.label("object", files[0])
    images = [_add_image(draft, file) for file in files]
    binary = all(_has_one_value(values) for image in images for values in _pages(draft.images[image], []))
    for file, image in zip(files, images, strict=True):
        for values in _pages(draft.images[image], draft.findings):
            if binary or (values.max() == _VOID and _has_one_value(values)):
                values = _regions(draft, file, values)
            for value, rle in _instances(values):
                draft.add_object(image, label, value, rle=rle)


def _add_image(draft: Draft, file: str) -> int:
    name = stem_of(file) if draft.search.has_stem(stem_of(file)) else _image_name(draft, file)
    with open_image(file) as mask:
        size = mask.height, mask.width
    return draft.add_image(file, name, draft.folder.split_of(file), size)


def _pages(image: DraftImage, findings: list[Finding]) -> Iterator[Ints]:
    """Every full-size page of an image's mask, or only the first where the image too is a stack."""
    with open_image(image.label_file) as mask:
        for page in ImageSequence.Iterator(mask):
            if (page.height, page.width) == image.declared:
                yield _values(page, image.label_file, findings)
            if image.header and image.header.pages > 1:
                break


def _is_mask(draft: Draft, file: str) -> bool:
    if _MASK_ENDING.search(stem_of(file)) and draft.search.has_stem(_image_name(draft, file)):
        return True
    # The innermost folder decides, unless it only names a split: `masks/train`.
    folders = [name_of(draft.folder.root), *filter(None, draft.folder.relative(parent_of(file)).split("/"))]
    return bool(_MASK_FOLDER.search(next((name for name in reversed(folders) if not _only_split(name)), "")))


def _only_split(name: str) -> bool:
    return bool(split_in_name(name)) and not _MASK_FOLDER.search(name)


def _image_name(draft: Draft, file: str) -> str:
    """`7_masks` belongs to `7`, or to `7_img`."""
    name = _MASK_ENDING.sub("", stem_of(file))
    return next(filter(draft.search.has_stem, (name, f"{name}_img", f"{name}_image")), name)


def _values(page: Image.Image, file: str, findings: list[Finding]) -> Ints:
    """(H, W). A palette's indices are the values: as grey, different colours would merge."""
    mode, values = page.mode, np.array(page.getchannel(0) if page.mode in ("LA", "PA") else page)
    if values.ndim == 3:
        grey = (values[..., :3] == values[..., :1]).all()
        values = values[..., 0] if grey else values[..., :3] @ np.array([1 << 16, 1 << 8, 1], np.int32)
        if len(np.unique(values)) > _MAX_COLOURS:
            raise InputError("has too many colours to be a mask", "Save masks with one integer for each object.", file)
    if values.dtype.kind == "f" and not np.array_equal(values, values.round()):
        raise InputError("holds fractions, not instances", "Save masks with one integer for each object.", file)
    values = values.astype(np.int32) * (_VOID if mode == "1" else 1)
    if values.max() != _VOID or values.min() < 0:
        return values
    counts = np.bincount(values.ravel())
    others = np.flatnonzero(counts[1:_VOID]) + 1
    numbered = 0 < len(others) < _VOID - 1 and others[-1] == len(others)
    if mode != "P" and len(others) >= _LEAST_SHADES and not numbered and counts[_VOID] > counts[1:_VOID].sum() / 2:
        findings.append(Code.ROWS_REINTERPRETED.at(file, "black and white with soft edges, parted at middle grey"))
        return np.where(values > _VOID / 2, _VOID, 0)
    if numbered or (mode == "P" and not counts[_VOID - 1]):
        findings.append(Code.SHAPE_SKIPPED.at(file, "the value 255, which marks borders and unlabelled areas"))
        values[values == _VOID] = 0
    return values


def _has_one_value(values: Ints) -> bool:
    return bool(((values == 0) | (values == values.max())).all())


def _regions(draft: Draft, file: str, values: Ints) -> Ints:
    import cv2

    count, parts = cv2.connectedComponents((values > 0).astype(np.uint8))
    if count > 2:
        draft.report(Code.ROWS_REINTERPRETED, file, f"has one value, so each of its {count - 1} regions is an object")
    return np.asarray(parts, np.int32)


def _instances(values: Ints) -> Iterator[tuple[int, Rle]]:
    """In one pass over the pixels, however many instances there are."""
    flat = values.T.ravel()
    edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
    owners = flat[edges[:-1]]
    order = np.argsort(owners, kind="stable")
    for runs in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
        if value := int(owners[runs[0]]):
            yield value, Rle.from_edges(np.stack([edges[runs], edges[runs + 1]], axis=1).ravel(), *values.shape)
