"""Tiny generated stand-ins for a reader's files, for downloads and for long training."""

import shutil
from functools import cached_property
from importlib import import_module

import cv2
import numpy as np
import pytest
import timm
import torch
from msgspec.structs import replace

import foveal
from foveal.core.decoding import Decoding
from foveal.geometry.rotated import corners_of
from foveal.labels.scenes import CLASSES, write_scenes
from foveal.media.images import read_image
from foveal.models import backbones
from foveal.models.catalogue import family_of, model_names
from foveal.models.hub import repository
from foveal.tracking.training import comparison
from foveal.training.options import Options
from tests.arrows import arrows
from tests.clips import write_clip
from tests.engine.runs import After
from tests.labelling.networks import Detector, Segmenter
from tests.scenes import write_clips

SIDE = 64
_DINOV2 = "vit_small_patch14_dinov2"
# What a page calls a file that its reader has, and the property of `StandIns` that makes one.
NAMES = {
    **dict.fromkeys(["DATA", "my-export", "cells", "vehicles", "thermal-dogs"], "scenes"),
    **dict.fromkeys(["photos", "new-photos"], "photos"),
    **dict.fromkeys(["photo.jpg", "cell.jpg", "survey.jpg"], "photo"),
    **dict.fromkeys(["MODEL", "run", "runs/cells"], "run"),
    **dict.fromkeys(["RUN", "OLD"], "stopped_run"),
    **dict.fromkeys(["SEQUENCE", "TUD-Campus"], "sequence"),
    **dict.fromkeys(["VIDEOS", "LABELS"], "sequences"),
    "BCCD_Dataset": "bccd",
    "yolo-set": "yolo_set",
    "box-set": "box_set",
    "tubes": "tubes",
    "bars": "bars",
    "PREDICTIONS": "predictions",
    "clip.mp4": "video",
    "det.txt": "detections",
    "yolox_s.pth": "yolox_checkpoint",
}


class StandIns:
    """Each is made when it is first asked for, which must be under `cut_down`."""

    def __init__(self, folder):
        self._folder = folder

    def copy(self, name, place):
        source = getattr(self, NAMES[name])
        place.parent.mkdir(parents=True, exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, place)

    @cached_property
    def scenes(self):
        write_scenes(folder := self._folder / "scenes", {"train": 4, "val": 2, "test": 2}, SIDE)
        for file in folder.glob("annotations/*.json"):
            text = file.read_text()
            for shape, cell in zip(CLASSES.names, ("RBC", "WBC", "Platelets"), strict=True):
                text = text.replace(f'"{shape}"', f'"{cell}"')
            file.write_text(text)
        return folder

    @cached_property
    def photos(self):
        """A bright disc in each, which even a random network's tokens set apart."""
        (folder := self._folder / "photos").mkdir()
        for number in range(4):
            image = np.random.default_rng(number).integers(20, 40, (SIDE, SIDE, 3), np.uint8)
            cv2.circle(image, (26 + 4 * number, 32), 14, (230, 60 * number, 20), -1)
            cv2.imwrite(str(folder / f"{number}.jpg"), image)
        return folder

    @property
    def photo(self):
        return min(self.photos.iterdir())

    @cached_property
    def bccd(self):
        foveal.convert(self.scenes, voc := self._folder / "bccd" / "BCCD", to="voc")
        shutil.copy(self.photo, voc / "JPEGImages" / "BloodImage_00007.jpg")
        return voc.parent

    @cached_property
    def yolo_set(self):
        foveal.convert(self.scenes, folder := self._folder / "yolo", to="yolo")
        return folder

    @cached_property
    def box_set(self):
        foveal.convert(self.scenes, folder := self._folder / "boxes", to="voc")
        return folder

    @cached_property
    def tubes(self):
        def row(objects):
            ((x1, y1, x2, y2),) = objects.boxes
            return (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, *objects.keypoints[0, :, :2].flat

        return self._arrows("tube", row, "kpt_shape: [2, 2]\nkpt_names: {0: [head, tail]}")

    @cached_property
    def bars(self):
        return self._arrows("bar", lambda objects: corners_of(objects.rotated_boxes).flat, "task: obb")

    def _arrows(self, name, row, keys):
        """A YOLO set with one object in each image, whose numbers `row` gives in pixels."""
        folder, random = self._folder / name, np.random.default_rng(0)
        for split in ("train", "val"):
            (images := folder / "images" / split).mkdir(parents=True)
            (labels := folder / "labels" / split).mkdir(parents=True)
            for number in range(4):
                image, objects = arrows(random, (SIDE, SIDE), np.full((1, 2), SIDE / 2))
                cv2.imwrite(str(images / f"{number}.png"), image)
                (labels / f"{number}.txt").write_text("0 " + " ".join(f"{value / SIDE:.5f}" for value in row(objects)))
        (folder / "data.yaml").write_text(f"train: images/train\nval: images/val\nnames: [{name}]\n{keys}\n")
        return folder

    @cached_property
    def run(self):
        return foveal.train(self.scenes, out=self._folder / "run", task="segment").path

    @cached_property
    def stopped_run(self):
        with pytest.raises(ZeroDivisionError):
            foveal.train(self.scenes, out=self._folder / "stopped", batch=1, hooks=[After(2, lambda: 1 / 0)])
        return self._folder / "stopped"

    @cached_property
    def predictions(self):
        foveal.predict(self.run, self.scenes / "images" / "val", score=0.001, out=self._folder / "predicted")
        return self._folder / "predicted" / "predictions.jsonl"

    @cached_property
    def sequences(self):
        write_clips(folder := self._folder / "sequences", {"train": 1, "val": 1}, SIDE, frames=6)
        return folder

    @property
    def sequence(self):
        return self.sequences / "val" / "val-001"

    @cached_property
    def video(self):
        frames = [read_image(file, Decoding()) for file in sorted(self.sequence.glob("img1/*.jpg"))]
        return write_clip(self._folder / "clip.mp4", frames)

    @cached_property
    def detections(self):
        rows = (line.split(",") for line in (self.sequence / "gt" / "gt.txt").read_text().splitlines())
        (file := self._folder / "det.txt").write_text("".join(f"{r[0]},-1,{','.join(r[2:6])},0.9\n" for r in rows))
        return file

    @cached_property
    def yolox_checkpoint(self):
        from yolox.config import YoloxConfig

        network = type(YoloxConfig.get_named_config("yolox_nano"))().get_model()
        torch.save({"model": network.state_dict()}, file := self._folder / "yolox.pth")
        return file

    @cached_property
    def hub_model(self):
        from tests.models.hub import tiny

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(tiny, "LABELS", {0: "N/A", 1: "person", 2: "dog"})
            tiny.save_tiny("detr", folder := self._folder / "hub", randomise=False)
        return folder


def cut_down(patch, stand_ins):
    """Every run is one epoch of a small model on small inputs, and every download a small random network."""
    checked, create_model = Options.of, timm.create_model

    def small_network(name, pretrained=False, **options):
        if name.startswith("vit_"):
            return create_model(name, embed_dim=32, depth=3, num_heads=2, **options)
        assert timm.is_model(name)
        return create_model("test_resnet", **options)

    patch.setattr(Options, "of", lambda given: _short(checked(given)))
    patch.setattr(timm, "create_model", small_network)
    patch.setattr(backbones, "_dinov2_weights", lambda _: small_network(_DINOV2, num_classes=0).state_dict())
    patch.setattr(repository, "_download", lambda _: stand_ins.hub_model)
    patch.setattr(import_module("foveal.api.demo"), "_SCENES", {"train": 4, "val": 2, "test": 2})
    patch.setattr("foveal.labelling.naming.running.ZeroShot", Detector)
    patch.setattr("foveal.models.sam.Sam", Segmenter)
    patch.setattr(comparison, "_FITTING_FRAMES", 4)


def _short(request):
    """The request has been checked as the page gave it."""
    if request.model in model_names():
        family = family_of(request.model)
        backbone = request.backbone or ("test_resnet" if family.published and not family.start else None)
        request = replace(request, model=f"{family.name}-{family.sizes[0]}", backbone=backbone)
    return replace(request, epochs=1, time=None, size=SIDE, set={"precision": "fp32"} | (request.set or {}))
