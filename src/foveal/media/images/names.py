"""Which files are images, by their names alone."""

from pathlib import Path

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".avif", ".heic", ".heif", ".hif"}
)
UNREADABLE_SUFFIXES = (
    *(".gif", ".jp2", ".j2k", ".jxl", ".jxr", ".mpo", ".psd", ".tga", ".pcx", ".exr", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".orf", ".rw2"),
    *(".dcm", ".dicom", ".nii", ".fits", ".svs", ".ndpi", ".czi", ".nd2", ".lif", ".lsm", ".ecw"),
)
"""Pictures of other kinds. They are named as skipped."""
CONTACT_SHEET = "foveal-sheet.jpg"
"""It lies in a set that Foveal has labelled, and is not one of its images."""
_LEFT_BEHIND = ("__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", CONTACT_SHEET)


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that operating systems and tools leave behind."""
    return name.startswith(".") or name.lower() in _LEFT_BEHIND


def is_image_file(path: str | Path) -> bool:
    path = Path(path)
    return path.suffix.lower() in IMAGE_SUFFIXES and not is_junk(path.name) and "__MACOSX" not in path.parts
