"""Run as a script under the released source, this stores what a user would, and what the release makes of it.

`python tests/released.py FOLDER`, where FOLDER holds `clips`.
Its imports from below `foveal` name the release's modules, not today's.
"""

import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace
from PIL import Image

import foveal

SIZE = 64
IMAGE = "scenes/images/val/val-0001.jpg"
_COMMON = {"seed": 1, "workers": 0, "device": "cpu"}
_QUICK = {"backbone": "test_resnet", "weights": "none", "size": SIZE}
_FP32 = {"precision": "fp32"}
_CACHED_THEN_WHOLE = [
    {"name": "cached", "frozen": ["backbone"], "views": 2},
    {"name": "whole", "share": 0.75, "augment": {"flip": 0.5}},
]
# Runs are interrupted in a stage without a cache, as a cached stage now draws its images in another order.
_BRIEF_TRACKING = {"clip.length": 4, "stages.detector.share": 0.85, "stages.decoder.views": None}
RUNS = {
    "segmenter": {"data": "scenes", "epochs": 4, "set": _FP32 | {"stages": _CACHED_THEN_WHOLE}, **_QUICK},
    "held-out": {"data": "unsplit", "task": "detect", "epochs": 2, "set": _FP32, **_QUICK},
    "tracker": {"data": "clips", "task": "track", "epochs": 6, "set": _FP32 | _BRIEF_TRACKING, **_QUICK},
    "box-tracker": {"data": "clips", "model": "motip-boxes", "epochs": 1, "set": _FP32 | {"clip.length": 4}},
}
FAMILIES = ("yolov8-n", "yolox-nano", "rtmdet-tiny", "rtmdet-ins-tiny", "dfine-n", "dfine-n-masks")
MODELS = (*(f"{name}.safetensors" for name in FAMILIES), "finished/segmenter", "finished/tracker", "segmenter.onnx")
TRACKERS = ("tracker", "box-tracker")


def predictions(folder, model):
    """The columns of what the model finds in one image, from the highest score down."""
    found = foveal.load(folder / model, device="cpu").predict(folder / IMAGE, score=1e-4)
    masks = {} if found.masks is None else {"masks": np.array([mask.to_bitmap() for mask in found.masks])}
    return {"boxes": found.boxes, "scores": found.scores, "classes": found.classes} | masks


def tracks(folder, name, out):
    """The MOT rows that a run's learned tracker gives for one clip."""
    clip = folder / "clips/val/val-001"
    detections = folder / "detections.txt" if name == "box-tracker" else None
    foveal.track(folder / "finished" / name, clip, detections=detections, tracker="learned", out=out, video=False)
    return np.loadtxt(out / "val-001.txt", delimiter=",")


class _Interrupt(foveal.Hook):
    def on_update(self, update):
        if update.step == update.total_steps - 2:
            signal.raise_signal(signal.SIGTERM)


def _write_data(folder):
    from foveal.data.scenes import write_scenes

    write_scenes(folder / "scenes", {"train": 12, "val": 2}, SIZE)
    write_scenes(folder / "unsplit", {"train": 20}, SIZE)
    rows = np.loadtxt(folder / "clips/val/val-001/gt/gt.txt", delimiter=",")[:, :7]
    rows[:, 1] = -1
    np.savetxt(folder / "detections.txt", rows, "%g", ",")


@torch.no_grad()
def _write_random_model(path, name, image):
    """Every tensor is disturbed and the norms are calibrated, as a fresh network gives one output for any image."""
    from foveal.core.card import Architecture, ModelCard
    from foveal.data.scenes import CLASSES
    from foveal.models.catalogue import build_detector
    from foveal.models.storage import write_model

    torch.manual_seed(0)
    architecture = Architecture(name.removesuffix("-masks"), masks="masks" in name or "-ins-" in name)
    detector = build_detector(architecture, len(CLASSES))
    for tensor in detector.parameters():
        tensor += 0.02 * torch.randn_like(tensor)
    for module in detector.eval().modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.train().momentum = 1.0
    preparation = replace(detector.preparation, size=(160, 160))
    pixels = torch.from_numpy(preparation.prepare(image))
    detector(detector.normalise(torch.stack([pixels, pixels.flip(0), pixels.flip(1)])))
    card = ModelCard(task=architecture.task, architecture=architecture, classes=CLASSES, preparation=preparation)
    write_model(path, detector.state_dict(), card)


def main(folder):
    from foveal.engine.loop import Interrupted

    _write_data(folder)
    for name, options in RUNS.items():
        interrupted, data = folder / "interrupted" / name, folder / options["data"]
        with suppress(Interrupted):
            foveal.train(**options | _COMMON | {"data": data}, out=interrupted, hooks=[_Interrupt()])
        foveal.train(resume=shutil.copytree(interrupted, folder / "finished" / name), workers=0, device="cpu")
    for name in FAMILIES:
        _write_random_model(folder / f"{name}.safetensors", name, np.array(Image.open(folder / IMAGE)))
    foveal.export(folder / "finished/segmenter", to="onnx", out=folder / "segmenter.onnx")
    for model in MODELS:
        np.savez(folder / f"{model}.npz", **predictions(folder, model))
    for name in TRACKERS:
        np.save(folder / f"{name}.npy", tracks(folder, name, folder / "tracks" / name))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
