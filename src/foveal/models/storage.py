"""A model is one safetensors file whose metadata explains it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import safetensors.torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from foveal.core.card import MODEL_FORMAT, ModelCard
from foveal.core.errors import InputError, first_line
from foveal.core.files import write_atomically
from foveal.core.versions import decode_versioned

D = TypeVar("D", bound=msgspec.Struct)
CUSTOM = "custom"
"""The architecture name of a user's own class, which a file cannot rebuild."""


def write_tensors(path: Path, tensors: Mapping[str, Tensor], key: str, description: msgspec.Struct) -> None:
    """Tensors with a JSON description in the metadata under `key`."""
    write_atomically(path, _serialised(tensors, key, description), durable=True)


def _serialised(tensors: Mapping[str, Tensor], key: str, description: msgspec.Struct) -> bytes:
    packed, seen = {}, set()
    for name, tensor in tensors.items():
        plain = tensor.detach().cpu().contiguous()
        memory = plain.untyped_storage().data_ptr()
        packed[name] = plain.clone() if memory in seen else plain  # safetensors refuses tensors that share memory
        seen.add(memory)
    metadata = {key: msgspec.json.encode(description).decode()}
    return safetensors.torch.save(packed, metadata)


def read_tensors(
    path: Path, key: str, kind: type[D], newest_format: int, remedy: str, *, tensors: bool = True
) -> tuple[dict[str, Tensor], D]:
    """What `write_tensors` wrote. With `tensors` off, only the description is read."""
    try:
        with safe_open(path, "pt") as file:
            text = (file.metadata() or {}).get(key)
            if text is None:
                raise InputError(f"is a safetensors file, but has no {key!r} description in it", remedy, path)
            description = decode_versioned(text, kind, newest_format, path, remedy)
            # Copied out of the mapped file, so that it can be replaced on Windows.
            names = file.keys() if tensors else []
            return {name: file.get_tensor(name).clone() for name in names}, description
    except (SafetensorError, OSError) as error:
        raise InputError(f"is damaged, or is not Foveal's ({first_line(error)})", remedy, path) from error


def write_model(path: Path, tensors: Mapping[str, Tensor], card: ModelCard) -> None:
    write_copies([path], tensors, card)


def write_copies(paths: Sequence[Path], tensors: Mapping[str, Tensor], card: ModelCard) -> None:
    """Of one model."""
    content = _serialised(tensors, "foveal", card)
    for path in paths:
        write_atomically(path, content, durable=True)


def read_model(path: Path, *, tensors: bool = True) -> tuple[dict[str, Tensor], ModelCard]:
    remedy = "Copy it again, or name another model that `foveal train` wrote."
    return read_tensors(path, "foveal", ModelCard, MODEL_FORMAT, remedy, tensors=tensors)
