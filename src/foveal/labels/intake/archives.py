"""Sets that are still zip files. They are unpacked once, into the cache."""

import hashlib
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from lzma import LZMAError
from pathlib import Path

from foveal.core.errors import InputError, first_line
from foveal.core.files import PARTIAL_SUFFIX, writing
from foveal.core.messages import counted, note
from foveal.labels.findings import Code, Finding
from foveal.labels.intake.folder import Folder, stem_of, suffix_of
from foveal.media.cache import cache_folder
from foveal.media.images import is_image_file, is_junk
from foveal.media.video import VIDEO_SUFFIXES

MAX_EXPANSION, _ALWAYS_ALLOWED_BYTES = 100, 10**9
_LABEL_SUFFIXES = (".json", ".xml", ".txt", ".csv", ".yaml", ".yml", ".names", ".labels", ".ini")
_ENCRYPTED, _UTF8_NAME = 0x1, 0x800
_BY_HAND = "Unpack it yourself, and name the folder."


def open_folder(source: Path, findings: list[Finding]) -> Folder:
    """The folder of a set, which is in the cache for a zip file and for a folder whose images are all in zip files."""
    folder = Folder(source)
    for _ in ("the archive", "archives inside it"):
        if not (archives := _archives_to_unpack(folder)):
            break
        home = _unpack(folder, archives)
        findings.append(Code.IMAGE_EXTRACTED.at(source, f"{counted(len(archives), 'zip file')}, in {home}"))
        folder = Folder(home / stem_of(folder.chosen) if folder.chosen else home)
    return folder


def _archives_to_unpack(folder: Folder) -> list[str]:
    archives = folder.candidates(".zip")
    if folder.chosen or not archives:
        return archives
    if folder.images() or folder.files(*VIDEO_SUFFIXES):
        return []
    only_archives = not folder.files(".json", ".xml", ".csv", ".txt")
    return archives if only_archives or any(map(_holds_pictures, archives)) else []


def _holds_pictures(file: str) -> bool:
    with _opened(file) as archive:
        return any(is_image_file(name) or suffix_of(name) in VIDEO_SUFFIXES for name in archive.namelist())


def _unpack(folder: Folder, archives: list[str]) -> Path:
    """Each archive into a folder of its name, with copies of the label files that lie around them."""
    loose = [] if folder.chosen else folder.files(*_LABEL_SUFFIXES)
    stamps = [(file, (status := Path(file).stat()).st_size, status.st_mtime_ns) for file in archives + loose]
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
            for file in loose:
                (copy := partial / folder.relative(file)).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, copy)
            try:
                partial.rename(home)
            except OSError:
                if not home.is_dir():  # Another process may have finished first.
                    raise
    return home


def _extract(file: str, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    with _opened(file) as archive:
        listed = ((_path_of(member, file), member) for member in archive.infolist())
        members = [(path, member) for path, member in listed if path[-1] and not any(map(is_junk, path))]
        size = sum(member.file_size for _, member in members)
        if any(member.flag_bits & _ENCRYPTED for _, member in members):
            raise InputError("is encrypted", _BY_HAND, file)
        if size > max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * Path(file).stat().st_size):
            cause = f"would unpack to {size / 1e9:,.1f} GB, over the limit of {MAX_EXPANSION} times its size"
            raise InputError(cause, _BY_HAND, file)
        if size > shutil.disk_usage(target).free:
            raise InputError(f"needs {size / 1e9:,.1f} GB, which {cache_folder('archives')} lacks", _BY_HAND, file)
        note(f"Unpacking {file}")
        # `train.zip` may hold a folder `train`, or what belongs in one.
        start = all(path[0] == target.name and len(path) > 1 for path, _ in members)
        for path, member in members:
            (place := target.joinpath(*path[start:])).parent.mkdir(parents=True, exist_ok=True)
            with archive.open(member) as content, place.open("wb") as copy:
                shutil.copyfileobj(content, copy)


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
