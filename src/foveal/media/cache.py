"""Where images that exist only inside another file are unpacked, since users' folders are never written to."""

import os
from pathlib import Path


def cache_folder(kind: str) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    return Path(home).absolute() / "foveal" / kind
