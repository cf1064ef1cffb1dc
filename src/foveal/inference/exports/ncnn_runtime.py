"""ncnn, which can neither rank nor index. Its network gives candidates, and then each head's output for one object."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from foveal.core.errors import FovealError, InputError
from foveal.geometry import GEOMETRIES
from foveal.geometry.arrays import Floats, Ints, Pixels
from foveal.inference.exports.description import AGAIN, KEY, Description, read_description
from foveal.inference.exports.runtime import Outputs, Runtime, thread_count
from foveal.inference.exports.suppression import REVISIONS, ranked, survivors
from foveal.models.heads.decoders import kept_rows

INPUTS, OUTPUTS = ("image", "source", "box"), ("boxes", "scores")
"""Each head adds an output, named as its geometry's column. Only those depend on the last two inputs."""
SHARED = "shared"
"""How the names begin of the blobs that an image's objects have in common."""


class NcnnDescription(Description, frozen=True, kw_only=True):
    max_iou: float | None
    thinned: bool
    """Whether a head is `Head.costly`."""
    shapes: dict[str, tuple[int, ...]]
    """Of each head's output for one object."""
    crc32: tuple[int, ...] = ()
    """Of the weights and the layers. ncnn does not check what it reads, and may crash on a damaged file."""


class Ncnn(Runtime):
    name, module, title, suffix = "ncnn", "ncnn", "ncnn", ".param"
    converters = ("pnnx",)

    def __init__(self, path: Path, device: str | None) -> None:
        self._ncnn, self.on_cpu = self.library(), True
        if device not in (None, "auto", "cpu"):
            raise InputError(f"ncnn cannot use device {device!r} here", "Use cpu.")
        card, weights, _ = self.files(path)
        if missing := [file.name for file in (card, weights) if not file.is_file()]:
            raise InputError(f"lacks {' and '.join(missing)}", "Copy all three files into one folder.", path)
        self.metadata = {KEY: card.read_text("utf-8", "replace")}
        self._description = read_description(self.metadata, card, NcnnDescription)
        if self._description.crc32 != _checksums(path):
            raise InputError(f"is damaged, or does not belong with {weights.name} and {card.name}", AGAIN, path)
        self._net = self._ncnn.Net()
        options = self._net.opt
        options.num_threads = thread_count() or options.num_threads
        # Left to itself, it computes in half precision where the hardware has that, and no parity would be proved.
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        if self._net.load_param(str(path)) or self._net.load_model(str(weights)):
            raise InputError("cannot be opened by this release of ncnn", "Upgrade it: pip install -U ncnn", path)
        self._shared = [blob.name for blob in self._net.blobs() if blob.name.startswith(SHARED)]

    def objects(self, pixels: Pixels, min_score: float) -> list[Outputs]:
        return [self._objects(image, max(min_score, 0), int(-min_score) if min_score < 0 else None) for image in pixels]

    def _objects(self, image: Pixels, min_score: float, limit: int | None) -> Outputs:
        described, extractor = self._description, self._extractor({"image": self._mat(image.transpose(2, 0, 1))})
        boxes = _array(extractor, "boxes").reshape(-1, 4)
        scores = _array(extractor, "scores").reshape(len(boxes), -1)
        if described.max_iou is None:
            pairs = ranked(boxes, scores, min_score, None).take(slice(described.max_objects or limit))
        else:
            pairs = ranked(boxes, scores, min_score, limit)
            most = min(filter(None, (limit, described.max_objects)), default=None)
            pairs = pairs.take(survivors(boxes[pairs.sources], pairs.classes, described.max_iou, most))
        if described.thinned:
            pairs = pairs.thinned(limit)
        found: Outputs = {"boxes": boxes[pairs.sources], "classes": pairs.classes, "scores": pairs.scores}
        shared = {name: extractor.extract(name, type=1)[1] for name in self._shared}  # 1 keeps ncnn's own layout.
        for geometry in (geometry for geometry in GEOMETRIES if geometry.field in described.shapes):
            values = found[geometry.field] = self._head(geometry.field, shared, pairs.sources, found["boxes"])
            if geometry in REVISIONS:
                values, boxes, scores = REVISIONS[geometry](values, pairs.classes, pairs.scores)
                found |= {geometry.field: values, "boxes": boxes, "scores": scores}
                found = {name: column[kept_rows(scores, min_score)] for name, column in found.items()}
        return found

    def _head(self, field: str, shared: Mapping[str, Any], sources: Ints, boxes: Floats) -> Floats:
        """(N, ...) for N objects. ncnn computes only the layers between the blobs given and the one asked for."""
        values = np.empty((len(sources), *self._description.shapes[field]), np.float32)
        for row, (source, box) in enumerate(zip(sources[:, None], boxes, strict=True)):
            extractor = self._extractor({**shared, "source": self._mat(source), "box": self._mat(box)})
            values[row] = _array(extractor, field).reshape(values.shape[1:])
        return values

    def _extractor(self, blobs: Mapping[str, Any]) -> Any:
        extractor = self._net.create_extractor()
        for name, blob in blobs.items():
            extractor.input(name, blob)
        return extractor

    def _mat(self, values: Any) -> Any:
        """A copy, because a `Mat` only points into an array."""
        array = np.ascontiguousarray(values, np.float32)
        return self._ncnn.Mat(array).clone()

    @classmethod
    def files(cls, path: Path) -> list[Path]:
        return [path.with_suffix(".json"), path.with_suffix(".bin"), path]

    @classmethod
    def describe(cls, description: NcnnDescription, path: Path) -> None:
        """Completes an export whose layers and weights are written."""
        text = msgspec.structs.replace(description, crc32=_checksums(path)).to_text()
        cls.files(path)[0].write_text(text, "utf-8")


def _array(extractor: Any, name: str) -> Floats:
    failed, blob = extractor.extract(name)
    if failed or blob.empty():
        raise FovealError(f"ncnn cannot compute this network's {name}", "Free some memory, or export with --to onnx.")
    return np.array(blob)


def _checksums(path: Path) -> tuple[int, ...]:
    """Git may give the layers, which are text, other line ends."""
    return zlib.crc32(path.with_suffix(".bin").read_bytes()), zlib.crc32(b" ".join(path.read_bytes().split()))
