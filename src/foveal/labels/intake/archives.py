"""Sets that are still zip files. They are unpacked once, into the cache."""

import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from lzma import LZMAError
from pathlib import Path

from foveal.core.errors import InputError, first_line
from foveal.core.files import PARTIAL_SUFFIX, writing
from foveal.core.messages import counted, note
from foveal.labels.findings import Code, Finding
from foveal.labels.intake.folder import Folder, name_of, stem_of, suffix_of
from foveal.media.cache import cache_folder
from foveal.media.images import IMAGE_SUFFIXES, is_junk
from foveal.media.video import VIDEO_SUFFIXES

MAX_EXPANSION, _ALWAYS_ALLOWED_BYTES = 100, 10**9
OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".7z", ".rar")
PICTURE_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
_STRAY_PICTURES = 6
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_BY_HAND = "Unpack it yourself, and name the folder."


def open_folder(source: Path, findings: list[Finding], has_labels: Callable[[Folder], bool]) -> Folder:
    """The folder of a set, with what its zip files add. That of a zip file is in the cache."""
    folder, seen = Folder(source), set[str]()
    for _ in ("the archives", "archives inside them"):
        archives = [file for file in folder.candidates(".zip") if file not in seen]
        seen.update(archives)
        if archives and not folder.chosen and folder.files(*PICTURE_SUFFIXES) and has_labels(folder):
            archives = [file for file in archives if _adds_pictures(folder, file, findings)]
        if not archives:
            break
        home = _unpack(folder, archives)
        findings.append(Code.IMAGE_EXTRACTED.at(source, f"{counted(len(archives), 'zip file')}, in {home}"))
        if folder.chosen:
            folder = Folder(home / stem_of(folder.chosen))
        else:
            folder.overlay(home)
    findings += [Code.ARCHIVE_UNUSED.at(file, "is no zip file") for file in folder.candidates(*OTHER_ARCHIVES)]
    return folder


def _adds_pictures(folder: Folder, file: str, findings: list[Finding]) -> bool:
    """A set often lies beside the zip file that it came from, and may since have been edited or renamed."""
    try:
        with _opened(file) as archive:
            members = [(path[-1], member.file_size) for path, member in _members(archive, file)]
    except InputError as error:
        findings.append(Code.ARCHIVE_UNUSED.at(file, error.cause))
        return False
    loose = {(name_of(path), os.path.getsize(path)) for path in folder.files(*PICTURE_SUFFIXES)}  # noqa: PTH202 (a Path is slow)
    stems = {stem_of(name) for name, _ in loose}
    sizes = {size for name, size in loose if suffix_of(name) not in (".bmp", ".tif", ".tiff")}
    pictures = [(name, size) for name, size in members if suffix_of(name) in PICTURE_SUFFIXES]
    shared = sum(stem_of(name) in stems for name, _ in pictures)
    if pictures and 2 * shared <= min(len(pictures), max(len(loose), _STRAY_PICTURES)):
        if not all(size in sizes for _, size in pictures) or len(pictures) < _STRAY_PICTURES:
            return True
        findings.append(Code.ARCHIVE_UNUSED.at(file, "its images seem to be the folder's, under other names"))
    elif not pictures:
        findings.append(Code.ARCHIVE_UNUSED.at(file, "holds no images, and the folder has labels"))
    elif not loose.issuperset(pictures):
        findings.append(Code.ARCHIVE_UNUSED.at(file, f"{shared:,} of its {len(pictures):,} images have namesakes here"))
    return False


def _unpack(folder: Folder, archives: list[str]) -> Path:
    """Each archive into a folder of its name."""
    stamps = [(file, (status := Path(file).stat()).st_size, status.st_mtime_ns) for file in archives]
    home = cache_folder("archives") / hashlib.sha256(ascii((folder.root, stamps)).encode()).hexdigest()[:16]
    if home.is_dir():
        return home
    with writing(home):
        home.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", home.parent) as scratch:
            partial = Path(scratch, "set")
            for file in archives:
                name = stem_of(file) if folder.chosen else os.path.splitext(folder.relative(file))[0]  # noqa: PTH122
                _extract(file, partial / name)
            try:
                partial.rename(home)
            except OSError:
                if not home.is_dir():  # Another process may have finished first.
                    raise
    return home


def _extract(file: str, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    with _opened(file) as archive:
        members = _members(archive, file)
        size = sum(member.file_size for _, member in members)
        if size > shutil.disk_usage(target).free:
            raise InputError(f"needs {size / 1e9:,.1f} GB, which {cache_folder('archives')} lacks", _BY_HAND, file)
        note(f"Unpacking {file}")
        # `train.zip` may hold a folder `train`, or what belongs in one.
        start = all(path[0] == target.name and len(path) > 1 for path, _ in members)
        for path, member in members:
            (place := target.joinpath(*path[start:])).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as content, place.open("wb") as copy:
                shutil.copyfileobj(content, copy)


def _members(archive: zipfile.ZipFile, file: str) -> list[tuple[list[str], zipfile.ZipInfo]]:
    """Its files with their paths, if they can be unpacked."""
    listed = ((_path_of(member, file), member) for member in archive.infolist())
    members = [(path, member) for path, member in listed if path[-1] and not any(map(is_junk, path))]
    size = sum(member.file_size for _, member in members)
    if any(member.flag_bits & _ENCRYPTED for _, member in members):
        raise InputError("is encrypted", _BY_HAND, file)
    if size > max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * Path(file).stat().st_size):
        cause = f"would unpack to {size / 1e9:,.1f} GB, over the limit of {MAX_EXPANSION} times its size"
        raise InputError(cause, _BY_HAND, file)
    return members


def _path_of(member: zipfile.ZipInfo, file: str) -> list[str]:
    """Its folders and its name, which is empty for a folder."""
    written = member.filename
    if not member.flag_bits & _UTF8_NAME:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so.
            written = written.encode("cp437").decode()
    *folders, name = written.replace("\\", "/").split("/")
    path = [*(folder for folder in folders if folder not in ("", ".")), name]
    if any(part == ".." or Path(part).drive for part in path):
        raise InputError(f"holds {written!r}, which leads outside the archive", "Make the archive again.", file)
    return path


@contextmanager
def _opened(file: str) -> Iterator[zipfile.ZipFile]:
    if not os.access(file, os.R_OK):
        raise InputError("cannot be read", "Allow reading it.", file)
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except NotImplementedError as error:
        raise InputError("is compressed in a way that cannot be unpacked here", _BY_HAND, file) from error
    except (zipfile.BadZipFile, zlib.error, LZMAError, EOFError, UnicodeError) as error:
        raise InputError(f"is a damaged zip file ({first_line(error)})", "Download it again.", file) from error
