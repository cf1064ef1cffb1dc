"""The one way in for labelled data: detect the format, read it, repair it, and say what was done."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from foveal.core.errors import InputError, first_few, suggest
from foveal.core.messages import counted
from foveal.labels.checks.labels import check_labels
from foveal.labels.dataset import Dataset, Split
from foveal.labels.findings import Code, Finding
from foveal.labels.formats import READERS
from foveal.labels.intake.archives import OTHER_ARCHIVES, PICTURE_SUFFIXES, open_folder
from foveal.labels.intake.assembly import assemble
from foveal.labels.intake.draft import Draft
from foveal.labels.intake.folder import MAX_LEVELS, Folder, name_of
from foveal.labels.intake.joining import join
from foveal.labels.intake.pairing import ExifRule


def read_dataset(
    source: str | Path,
    *,
    format: str | None = None,
    images: str | Path | None = None,
    exif: ExifRule = "auto",
    crowds_as_objects: bool = False,
    require_images: bool = True,
    require_sizes: bool = True,
    legacy_shapes: bool = False,
) -> Dataset:
    """`source` is a folder, a zip file or a label file.

    With `require_images`, missing and broken images are skipped, and it is an error if most are. Without it they keep
    their labels. YOLO's are then fractions of an unknown size, which is an error unless `require_sizes` is off too.
    `legacy_shapes` is as in `Draft`.
    """
    if format is not None and format not in READERS:
        raise InputError(f"there is no format {format!r}", suggest(format, READERS))
    if exif not in ("auto", "apply", "ignore"):
        raise InputError(f"there is no EXIF rule {exif!r}", "Choose from: auto, apply, ignore.")
    if not str(source):
        raise InputError("the data's path is empty", "Name the data set's folder or label file.")
    unpacked: list[Finding] = []
    image_folder = None if images is None else open_folder(Path(images).expanduser(), unpacked, bool)
    if image_folder and image_folder.chosen:
        raise InputError("is not a folder", "Give --images the folder that holds the images.", images)
    folder = open_folder(path := Path(source).expanduser(), unpacked, _has_labels)
    if path.is_file() and not (folder.chosen or image_folder or folder.files(*PICTURE_SUFFIXES)):
        image_folder = Folder(path)  # A zip file of labels alone lies beside its images, as a label file does.
    draft = Draft(folder, image_folder, exif != "ignore", legacy_shapes)
    draft.findings += unpacked
    for inner in () if folder.chosen else folder.unreadable:
        draft.report(Code.FOLDER_UNREADABLE, inner, "left out")
    dataset = assemble(draft, _read_labels(draft, format), exif, crowds_as_objects, require_images)
    if require_sizes and not require_images and draft.records()["fractions"].any():
        require_known_sizes(dataset.splits.values())
    return replace(dataset, findings=(*dataset.findings, *check_labels(dataset)))


def require_known_sizes(splits: Iterable[Split]) -> None:
    for split in splits:
        if len(unknown := (split.sizes[:, 0] == 0).nonzero()[0]):
            names = first_few((split.path(index).name for index in unknown), 2)
            cause = f"the size of {counted(len(unknown), 'missing or broken image')} is not in the labels: {names}"
            raise InputError(cause, "Restore the images, or name their folder with --images.")


def _has_labels(folder: Folder) -> bool:
    draft = Draft(folder)
    return any(reader.find(draft) for reader in READERS.values())


def _read_labels(draft: Draft, wanted: str | None) -> str:
    """Returns the names of the formats that were read."""
    found: dict[str, list[str]] = {}
    claimed: set[str] = set()
    for name in [wanted] if wanted else READERS:
        if files := [file for file in READERS[name].find(draft) if file not in claimed]:
            found[name] = files
            claimed.update(files)
    if not found:
        raise _nothing_found(draft, wanted)
    (taken, files), *others = found.items()
    READERS[taken].read(draft, files)
    passed_over = []
    for name, files in others:
        if join(draft, taken, name, files, READERS[name].read):
            taken += f"+{name}"
        elif name != "csv":  # Scripts leave tables of the same labels beside many sets.
            passed_over.append(f"{name} ({draft.folder.relative(files[0])})")
    if passed_over or taken not in found:
        also = f"; also found {', '.join(passed_over)}" if passed_over else ", joined by class name"
        draft.findings.insert(0, Code.SEVERAL_FORMATS.at(None, f"took {taken}{also}"))
    return taken


def _nothing_found(draft: Draft, wanted: str | None) -> InputError:
    folder, kind = draft.folder, f"{wanted} labels" if wanted else "labels in a known format"
    remedy = "Leave --format out to have it detected." if wanted else f"Foveal reads {', '.join(READERS)}."
    if archives := folder.candidates(*OTHER_ARCHIVES):
        remedy = f"Unpack {name_of(archives[0])} first."
    if folder.chosen:
        return InputError(f"does not hold {kind}", remedy, folder.chosen)
    if strangers := folder.files(".json", ".xml", ".csv"):
        remedy = f"In another format, or damaged: {first_few(map(folder.relative, strangers), 3)}. {remedy}"
    seen = f"{counted(len(folder.images()), 'image')} but " if folder.images() else ""
    return InputError(f"holds {seen}no {kind}, down to {MAX_LEVELS} folders deep", remedy, folder.root)
