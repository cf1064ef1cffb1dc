"""Importing the checkpoint files of the official YOLOX trainer."""

import pickle
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor

from foveal.core.card import Architecture, ModelCard, Origin
from foveal.core.classes import ClassMap
from foveal.core.errors import InputError, first_few, first_line
from foveal.core.messages import counted, note
from foveal.core.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from foveal.models.coco_classes import COCO_CLASSES
from foveal.models.detector import Detector
from foveal.models.weights import load_exactly, renamed
from foveal.models.yolox.network import SIZES, YOLOX, Yolox

_STEM, _CLASS_BIAS = "backbone.backbone.stem.conv.conv.weight", "head.cls_preds.0.bias"
_STEM_NORM = "backbone.backbone.stem.conv.bn"
_MOST_NORMALISED_POWER = 50
"""The mean square of normalised pixels is about 1, and that of pixels from 0 to 255 is in the thousands."""
_REMEDY = "Use a .pth file that YOLOX released or that its trainer saved."
# From Foveal's names to the file's, applied in this order.
_RENAMES = {
    r"^backbone\.stem\.1": "backbone.backbone.stem.conv",
    **{rf"^backbone\.stages\.{stage}": f"backbone.backbone.dark{stage + 2}" for stage in range(4)},
    r"^neck\.narrow_coarse": "backbone.lateral_conv0",
    r"^neck\.down_to_middle": "backbone.C3_p4",
    r"^neck\.narrow_middle": "backbone.reduce_conv1",
    r"^neck\.down_to_fine": "backbone.C3_p3",
    r"^neck\.shrink_fine": "backbone.bu_conv2",
    r"^neck\.up_to_middle": "backbone.C3_n3",
    r"^neck\.shrink_middle": "backbone.bu_conv1",
    r"^neck\.up_to_coarse": "backbone.C3_n4",
    r"^stems": "head.stems",
    r"^class_towers": "head.cls_convs",
    r"^box_towers": "head.reg_convs",
    r"^class_layers": "head.cls_preds",
    r"^box_layers": "head.reg_preds",
    r"^objectness_layers": "head.obj_preds",
    r"dark5\.1\.merge": "dark5.1.conv2",
    r"\.(main|first|reduce)\.": ".conv1.",
    r"\.(bypass|second)\.": ".conv2.",
    r"\.merge\.": ".conv3.",
    r"\.blocks\.": ".m.",
    r"\.depthwise\.": ".dconv.",
    r"\.pointwise\.": ".pconv.",
    r"\.norm\.": ".bn.",
}


def import_yolox(path: Path) -> tuple[Detector, ModelCard]:
    """The model in a checkpoint, ready to predict. Its size and number of classes are read off the tensors."""
    tensors = _read_tensors(path)
    size, class_count = _size_and_class_count(tensors, path)
    detector = Yolox(class_count, SIZES[size])
    load_exactly(detector, tensors, path, {name: renamed(name, _RENAMES) for name in detector.state_dict()})
    if _saw_normalised_input(tensors):
        detector.preparation = replace(detector.preparation, channels="rgb", mean=IMAGENET_MEAN, std=IMAGENET_STD)
        note(f"{path.name} holds legacy weights, which take RGB with ImageNet's mean and deviation.")
    if class_count == len(COCO_CLASSES):
        classes, licence = COCO_CLASSES, "Apache-2.0"
    else:
        classes, licence = ClassMap.numbered(map(str, range(class_count))), None
        note(f"{path.name} holds no names for its {counted(class_count, 'class', 'classes')}: they go by number.")
    detector.origin = Origin(f"YOLOX checkpoint {path.name}", licence)
    architecture, preparation = Architecture(f"{YOLOX.name}-{size}"), detector.preparation
    card = ModelCard(architecture=architecture, classes=classes, preparation=preparation, origin=detector.origin)
    return detector.eval(), card


def _size_and_class_count(tensors: dict[str, Tensor], path: Path) -> tuple[str, int]:
    if lacking := [name for name in (_STEM, _CLASS_BIAS) if name not in tensors or not tensors[name].numel()]:
        holds = f"holds {first_few(tensors, 3)}" if tensors else "holds no tensors"
        raise InputError(f"is not a whole YOLOX checkpoint: it lacks {first_few(lacking)}, and {holds}", _REMEDY, path)
    sizes = {(size.width, 12, 3, 3): name for name, size in SIZES.items()}
    if (stem := tuple(tensors[_STEM].shape)) not in sizes:
        raise InputError(f"is none of YOLOX {', '.join(SIZES)}: {_STEM} is {stem}", _REMEDY, path)
    return sizes[stem], tensors[_CLASS_BIAS].numel()


def _saw_normalised_input(tensors: dict[str, Tensor]) -> bool:
    """Files do not say which input they take, but the first batch norm has recorded how large it was."""
    filters = tensors[_STEM].double().flatten(1)
    mean, variance = (tensors[f"{_STEM_NORM}.running_{name}"].double() for name in ("mean", "var"))
    # Neighbouring pixels are nearly equal, so a filter mostly passes their common value, times the sum of its weights.
    gain = filters.sum(dim=1).square() + 0.1 * filters.square().sum(dim=1)
    return bool(mean.any() and (mean.square() + variance).sum() < _MOST_NORMALISED_POWER * gain.sum())


def _read_tensors(path: Path) -> dict[str, Tensor]:
    content = _unpickle(path)
    state = content.get("model", content) if isinstance(content, dict) else None
    if not isinstance(state, dict):
        raise InputError("is not a YOLOX checkpoint: it holds no named tensors", _REMEDY, path)
    tensors = {str(name).removeprefix("module."): value for name, value in state.items() if isinstance(value, Tensor)}
    if spoilt := [name for name, tensor in tensors.items() if not tensor.isfinite().all()]:
        cause = f"has values that are not finite in {counted(len(spoilt), 'tensor')} ({first_few(spoilt)})"
        raise InputError(cause, "Use an earlier checkpoint, or download the file again.", path)
    return tensors


def _unpickle(path: Path) -> object:
    # The trainer saves its best AP as a NumPy number, which PyTorch's weights-only reader does not know.
    scalar = np.float64(0).__reduce__()[0]
    numbers: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror})", "Check the path.", path) from error
    try:
        with file, torch.serialization.safe_globals([*numbers, np.dtype, np.dtypes.Float64DType]):
            if zipfile.is_zipfile(file):
                _verify_checksums(zipfile.ZipFile(file))
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
    # A damaged pickle can fail in any way.
    except Exception as error:
        if needed := re.search(r"GLOBAL (\S+)", str(error)):
            cause = f"holds a Python object ({needed[1]}), and Foveal runs no code from a file"
            remedy = "Save the model's state_dict() alone, and use that file."
            if needed[1].startswith("ultralytics."):
                remedy = "Ultralytics' weights cannot be imported: train on the same data with `foveal train`."
            raise InputError(cause, remedy, path) from error
        detail = "" if isinstance(error, pickle.UnpicklingError) else f" ({first_line(error).split('. ')[0]})"
        raise InputError(f"is damaged, or is not a PyTorch file{detail}", "Download it again.", path) from error


def _verify_checksums(archive: zipfile.ZipFile) -> None:
    """PyTorch does not, so it would load changed bytes in silence. Reading an entry checks it."""
    for entry in archive.infolist():
        if entry.CRC:
            archive.read(entry)
