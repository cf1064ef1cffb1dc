"""A detector as one ncnn network: from an image to its candidates, and from one of those to each head's output."""

import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, NoReturn

import torch
from msgspec.structs import asdict
from torch import Tensor, nn

from foveal.core.errors import FovealError, InputError, first_few, first_line
from foveal.core.files import writing
from foveal.deploy.ncnn_lowering import Lowered
from foveal.deploy.tracing import for_tracing, quietly
from foveal.inference.exports.description import Description
from foveal.inference.exports.ncnn_runtime import INPUTS, OUTPUTS, SHARED, Ncnn, NcnnDescription
from foveal.inference.exports.runtime import require
from foveal.models.detector import Detector

_RANKING = {"topk", "sort", "argsort", "nonzero"}
_OTHER_FORMATS = "Export it with --to onnx or --to openvino, or train a quick, YOLOX, YOLOv8 or RTMDet model."


class _OneObject(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Tensor, source: Tensor, box: Tensor) -> tuple[Tensor, ...]:
        """A (1, 3, H, W) RGB image gives its candidates. One's (1,) index and (4,) box give each head's output."""
        detector, preparation = self.detector, self.detector.preparation
        mean, std = torch.tensor([preparation.mean, preparation.std])[..., None, None]
        outputs = detector(((image.flip(1) if preparation.channels == "bgr" else image) - mean) / std)
        chosen = source.reshape(1, 1).long(), box.reshape(1, 1, 4)
        return *detector.candidates(outputs), *(head.predict(outputs, slice(None), *chosen) for head in detector.heads)


class _Layer(NamedTuple):
    """A line of a `.param` file."""

    kind: str
    name: str
    inputs: list[str]
    outputs: list[str]
    settings: list[str]

    @classmethod
    def parse(cls, line: str) -> "_Layer":
        kind, name, inputs, outputs, *rest = line.split()
        first, second = int(inputs), int(inputs) + int(outputs)
        return cls(kind, name, rest[:first], rest[first:second], rest[second:])

    def line(self, names: Mapping[str, str]) -> str:
        blobs = (names.get(blob, blob) for blob in (*self.inputs, *self.outputs))
        return " ".join([self.kind, self.name, f"{len(self.inputs)} {len(self.outputs)}", *blobs, *self.settings])


def convert(detector: Detector, description: Description, path: Path) -> NcnnDescription:
    """Writes the layers and weights of a detector on the CPU, which is left as it is."""
    name, fields = description.card.architecture.name, [head.geometry.field for head in detector.heads]
    with writing(path), TemporaryDirectory(dir=path.parent) as scratch:
        folder = Path(scratch)
        shapes = _trace(detector, name, folder / "model.pt")
        _run_pnnx(detector.preparation.size, folder / "model.pt")
        magic, counts, *lines = (folder / "model.ncnn.param").read_text("utf-8").splitlines()
        layers = list(map(_Layer.parse, lines))
        if unknown := {layer.kind for layer in layers if Ncnn.library().layer_to_index(layer.kind) < 0}:
            _refuse(name, unknown)
        names = {f"in{place}": own for place, own in enumerate(INPUTS)}
        names |= {f"out{place}": own for place, own in enumerate([*OUTPUTS, *fields])}
        names |= {blob: f"{SHARED}{place}" for place, blob in enumerate(_shared_blobs(layers))}
        path.write_text("\n".join([magic, counts, *(layer.line(names) for layer in layers), ""]), "utf-8")
        (folder / "model.ncnn.bin").replace(path.with_suffix(".bin"))
    return NcnnDescription(
        **asdict(description),
        max_iou=detector.max_iou,
        thinned=any(head.costly for head in detector.heads),
        shapes=dict(zip(fields, shapes, strict=True)),
    )


def _refuse(name: str, operators: Iterable[str]) -> NoReturn:
    raise InputError(f"ncnn cannot run {name}, as it has no layer for {first_few(sorted(operators))}", _OTHER_FORMATS)


def _trace(detector: Detector, name: str, path: Path) -> list[tuple[int, ...]]:
    """Saves the TorchScript that pnnx reads. Returns the shape of each head's output for one object."""
    example = torch.zeros(1, 3, *detector.preparation.size), torch.zeros(1), torch.tensor([0.0, 0, 8, 8])
    with quietly(), torch.no_grad():
        try:
            program = torch.export.export(_OneObject(for_tracing(detector)).eval(), example)
        except RuntimeError as error:
            raise FovealError(f"PyTorch cannot trace {name} for ncnn ({first_line(error)})", _OTHER_FORMATS) from error
        operators = {getattr(node.target, "_opname", "") for node in program.graph.nodes}
        if ranking := operators & _RANKING:
            _refuse(name, ranking)
        network = Lowered(program.module(check_guards=False))
        torch.jit.trace(network, example, check_trace=False).save(path)
    (results,) = program.graph.output_node().args
    assert isinstance(results, tuple)
    return [tuple(result.meta["val"].shape[2:]) for result in results[len(OUTPUTS) :]]


def _run_pnnx(size: tuple[int, int], path: Path) -> None:
    """It writes its files beside `path`."""
    shapes = f"inputshape=[1,3,{size[0]},{size[1]}],[1],[4]"
    command = [require("pnnx", Ncnn.name).EXEC_PATH, path.name, shapes, "fp16=0"]
    ended = subprocess.run(command, cwd=path.parent, capture_output=True, text=True, errors="replace", check=False)
    if ended.returncode or not path.with_suffix(".ncnn.param").is_file():
        last_line = ended.stderr.strip().rpartition("\n")[2][:200]
        cause = f"pnnx, ncnn's converter, stopped with status {ended.returncode} ({last_line})"
        raise FovealError(cause, "Check that memory and disk have room, or export with --to onnx.")


def _shared_blobs(layers: list[_Layer]) -> list[str]:
    """Those that follow from the image alone, and feed a layer that also follows from the object."""
    of_image, of_object, shared = {"in0"}, {"in1", "in2"}, []
    for layer in layers:
        if of_object.intersection(layer.inputs):
            of_object.update(layer.outputs)
            shared += [blob for blob in layer.inputs if blob in of_image]
        elif of_image.intersection(layer.inputs):
            of_image.update(layer.outputs)
    return shared
