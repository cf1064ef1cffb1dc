"""Where images that exist only inside another file are unpacked, since users' folders are never written to."""

from pathlib import Path

from platformdirs import user_cache_path


def cache_folder(kind: str) -> Path:
    return user_cache_path("foveal", appauthor=False, opinion=False).absolute() / kind
