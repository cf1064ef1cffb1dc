"""The file that a model's path stands for."""

from pathlib import Path

EXPORT_STEM = "model"
"""Of an export's files, where it was given a folder."""
_EXPORT_SUFFIXES = (".onnx", ".xml", ".param")


def model_file(path: Path) -> Path:
    """A run folder's best model, or else the path itself."""
    return path / "best.safetensors" if path.is_dir() else path


def find_export(path: Path) -> Path | None:
    """The main file of the export that `path` names, if it names one. A folder with a model does not."""
    if path.is_dir() and any(path.glob("*.safetensors")):
        return None
    files = [path / f"{EXPORT_STEM}{suffix}" for suffix in _EXPORT_SUFFIXES] if path.is_dir() else [path]
    return next((file for file in files if file.suffix.lower() in _EXPORT_SUFFIXES and file.is_file()), None)
