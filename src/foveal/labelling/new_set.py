"""The folder that `label` and `pick` fill: first with their work in progress, and then with a model-labelled set."""

import hashlib
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np
from filelock import FileLock, Timeout

from foveal.core.card import Origin
from foveal.core.errors import FovealError, InputError
from foveal.core.files import require_unused, write_atomically, writing
from foveal.core.messages import counted, note, printable, progress_of, warn
from foveal.geometry import MASKS
from foveal.geometry.arrays import Pixels
from foveal.labelling.journal import E, Journal
from foveal.labelling.sheets import drawn_small, spread, write_sheet
from foveal.labels.dataset import Dataset
from foveal.labels.findings import Finding, announce
from foveal.labels.model_labelled import SUMMARY_FILE
from foveal.labels.writing import require_writable, write_dataset
from foveal.media.images.names import CONTACT_SHEET

SUMMARY_FORMAT = 1
_UNFINISHED = ".foveal-unfinished"
_SHOWN_IMAGES, _COLUMNS = 30, 6


class ClassCounts(msgspec.Struct, frozen=True):
    objects: int
    masks: int
    ignore_regions: int


class LabelledSet(msgspec.Struct, frozen=True, kw_only=True):
    """A model-labelled set. Pass it wherever data is wanted."""

    out: str
    sheet: str
    format: str
    description: str
    images: int
    classes: dict[str, ClassCounts]
    thresholds: dict[str, float | None]
    """From which score a box became an object. None for a name that found nothing to trust."""
    picked: list[str]
    """The files that `pick` chose, the most useful first."""
    skipped: list[str]
    findings: list[Finding]
    """What the format could not hold."""

    def __fspath__(self) -> str:
        return self.out


class _Summary(msgspec.Struct, kw_only=True):
    format: int = SUMMARY_FORMAT
    description: str
    models: Sequence[Origin]
    thresholds: dict[str, float | None]


class NewSet:
    def __init__(self, path: Path, format: str) -> None:
        require_writable(format)
        self.path, self.format, self._unfinished = path, format, path / _UNFINISHED
        self._require_unused()
        self._skipped: list[str] = []

    def _require_unused(self) -> None:
        with writing(self.path):
            if not (self.path.is_dir() and list(self.path.iterdir()) == [self._unfinished]):
                require_unused(self.path)

    def _journals(self) -> list[Path]:
        return list(self._unfinished.glob("*.jsonl"))

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Keeps other processes out. After a failure the journals stay, and if there are none, nothing does."""
        lock = FileLock(self._unfinished / "lock", timeout=0)
        with writing(self.path):
            is_new = not self.path.exists()
            self._unfinished.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout as error:
                raise InputError("is being filled by another process", "Wait for it, or stop it.", self.path) from error
        try:
            yield
        except KeyboardInterrupt as error:
            if not self._journals():
                raise
            raise FovealError("stopped, with the work so far kept", "Give the same command again to go on.") from error
        finally:
            lock.release()
            if not self._journals():
                shutil.rmtree(self._unfinished, ignore_errors=True)
                if is_new:
                    with suppress(OSError):
                        self.path.rmdir()

    def skip(self, file: Path, error: InputError) -> None:
        warn(f"Skipped {file}: {error.cause}.")
        self._skipped.append(printable(str(file)))

    def work_through(
        self,
        doing: str,
        kind: type[E],
        jobs: Sequence[tuple[Path, object]],
        read: Callable[[int], Pixels],
        work: Callable[[str, int, Pixels], E],
    ) -> dict[int, E]:
        """The result of each job, by its index, but for images that cannot be read.

        A job is an image's file and all else that its result depends on. The journal names it by a digest of both,
        which `work` is given, so a later command takes over exactly what still holds, whatever has changed or moved.
        """
        journal = Journal(self._unfinished / f"{kind.__name__.lower()}-{SUMMARY_FORMAT}.jsonl", kind)
        if journal.entries:
            note(f"Going on from {counted(len(journal.entries), 'image')} that an earlier command got through.")
        results = {}
        for index in progress_of(range(len(jobs)), doing, log=True):
            file, settings = jobs[index]
            try:
                key = _digest(file, settings)
                image = None if key in journal.entries else read(index)
            except InputError as error:
                self.skip(file, error)
                continue
            if image is not None:
                journal.add(work(key, index, image))
            results[index] = journal.entries[key]
        return results

    def publish(
        self,
        dataset: Dataset,
        models: Sequence[Origin],
        thresholds: dict[str, float | None],
        picked: Sequence[Path] = (),
    ) -> LabelledSet:
        """Writes the set, with its contact sheet and a file that says what made it, and ends the work."""
        staged = self._unfinished / "set"
        shutil.rmtree(staged, ignore_errors=True)
        written, losses = write_dataset(dataset, staged, self.format)
        write_sheet(staged / CONTACT_SHEET, list(_pictures(written)), _COLUMNS)
        summary = _Summary(description=dataset.description, models=models, thresholds=thresholds)
        write_atomically(staged / SUMMARY_FILE, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")
        self._require_unused()
        with writing(self.path):
            for part in list(staged.iterdir()):
                part.rename(self.path / part.name)
            for journal in self._journals():
                journal.unlink()
        announce(losses)
        return LabelledSet(
            out=str(self.path),
            sheet=str(self.path / CONTACT_SHEET),
            format=self.format,
            description=dataset.description,
            images=sum(map(len, written.splits.values())),
            classes=_class_counts(written),
            thresholds=thresholds,
            picked=[printable(str(file)) for file in picked],
            skipped=self._skipped,
            findings=losses,
        )


def _digest(file: Path, settings: object) -> str:
    try:
        with file.open("rb") as content:
            digest = hashlib.file_digest(content, "sha256")
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})", file=file) from error
    digest.update(msgspec.json.encode(settings))
    return digest.hexdigest()[:32]


def _pictures(dataset: Dataset) -> Iterator[Pixels]:
    images = [(split, index) for split in dataset.splits.values() for index in range(len(split))]
    for split, index in map(images.__getitem__, spread(len(images), _SHOWN_IMAGES)):
        with suppress(InputError):
            objects = split.objects(index).replace(scores=None)
            yield drawn_small(split.labelled_image(index), objects)


def _class_counts(dataset: Dataset) -> dict[str, ClassCounts]:
    names = dataset.class_map.names
    counts = np.zeros((len(names), 3), np.int64)
    for split in dataset.splits.values():
        np.add.at(counts, split.classes, np.stack([~split.crowd, split.present(MASKS) & ~split.crowd, split.crowd], 1))
    return {name: ClassCounts(*row) for name, row in zip(names, counts.tolist(), strict=True)}
