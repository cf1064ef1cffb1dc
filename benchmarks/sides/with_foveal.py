"""Foveal's side of each row."""

from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
import torch
import work
from torch.utils.flop_counter import FlopCounterMode

import foveal
from foveal.cli.process import tune_for_prediction, tune_for_training
from foveal.core.card import ModelCard
from foveal.core.classes import ClassMap
from foveal.core.seeds import Stream
from foveal.engine.learner import Learner
from foveal.engine.plan import Plan
from foveal.engine.ranks import Ranks
from foveal.engine.recipe import Optimizer
from foveal.engine.scheduler import Scheduler
from foveal.geometry import BOXES, MASKS
from foveal.geometry.boxes import xywh_to_xyxy
from foveal.labels.dataset import Split
from foveal.labels.reading import read_dataset
from foveal.loading.augment.colour import HsvGain
from foveal.loading.augment.settings import Augment
from foveal.loading.augment.spatial import Affine
from foveal.loading.image_source import ImageSource
from foveal.loading.loader import BatchDataset
from foveal.loading.sampling import BatchRequest, SampleKey, draw_images
from foveal.metrics.coco import coco_scores
from foveal.metrics.matching import match
from foveal.models.catalogue import build_detector, name_architecture
from foveal.models.detector import Targets
from foveal.models.heads.masks import MaskHead
from foveal.models.storage import write_model
from foveal.training.data import TrainingData
from foveal.training.detection import DetectionTask, ImageBatch
from foveal.training.recipe import Recipe, Stage

CLASSES = ClassMap.numbered(map(str, range(work.CLASSES)))
AUGMENT = Augment(mosaic=1.0, affine=Affine(scale=(0.5, 1.5), translate=0.1), colour=HsvGain(), min_box=2)


def training(job):
    tune_for_training()
    size, timer, hook = work.TRAINING.size, work.StepTimer(job), foveal.Hook()
    hook.on_update = timer
    # Foveal would pad less than a square, and so do less work than its peer.
    changes = {"sizes": {"choices": [[size, size]]}, "augment.mixup": None, "augment.min_box": AUGMENT.min_box}
    changes |= {"optimizer.accumulate": 1}
    options = {"model": "yolov8-n", "weights": "none", "size": size, "batch": work.TRAINING.batch, "epochs": 100}
    with suppress(work.EnoughSteps):
        foveal.train(job.data, out=Path(job.scratch) / "run", set=changes, hooks=[hook], device=job.device, **options)
    return {"figure": timer.images_per_second}


def loading(job):
    tune_for_training()
    cv2.setNumThreads(0)
    split, size, batch = read_dataset(job.data).splits["train"], (work.LOADING.size,) * 2, work.LOADING.batch
    geometries = (BOXES, MASKS) if job.masks else (BOXES,)
    dataset = BatchDataset({"train": ImageSource(split, geometries)}, foveal.Preparation(size=size))

    def load(step):
        images = draw_images(0, step, len(split), batch, batch, cached=False)
        keys = tuple(SampleKey(image, Stream.SAMPLE, (step, slot), AUGMENT) for slot, image in enumerate(images))
        loaded = dataset[BatchRequest(0, keys, size)]
        Targets.pad(loaded.objects)
        if job.masks:
            MaskHead.targets(loaded.objects, size, torch.device("cpu")).on_grid(4)

    return {"figure": batch / job.mean_seconds(load, warm_up=len(split) // batch)}


def loss(job):
    tune_for_training()
    detector, batch = _detector("yolov8-n", work.LOSS.size, job.device), _batch(work.LOSS)
    with torch.no_grad():
        outputs = detector(detector.normalise(batch.inputs.to(job.device)))
    leaves = [outputs.logits.requires_grad_(), outputs.bins.requires_grad_()]

    def step(_):
        terms = detector.losses(outputs, Targets.pad(batch.objects, job.device)).values()
        torch.autograd.grad(sum(term.total / term.count.clamp(min=1) for term in terms), leaves)

    return {"figure": 1000 * job.mean_seconds(step)}


def dfine_step(job):
    tune_for_training()
    return {"figure": 1000 * _step_seconds(job, _detector("dfine-n", work.DFINE.size, job.device), _batch(work.DFINE))}


def prediction(job):
    tune_for_prediction()
    files = work.images_in(job.data, "val")
    # Like its peer, it pads only to the next multiple of 32.
    sides = np.array(cv2.imread(files[0]).shape[:2])
    size = tuple((32 * np.ceil(sides * work.PREDICTION.size / sides.max() / 32)).astype(int).tolist())
    detector, path = _detector("yolov8-n", 0, "cpu"), Path(job.scratch) / "model.safetensors"
    write_model(path, detector.state_dict(), _card("yolov8-n", foveal.Preparation(size=size)))
    model = foveal.load(path, device=job.device)
    seconds = job.mean_seconds(lambda number: model.predict(files[number % len(files)], score=work.PREDICTION.score))
    return {"figure": 1000 * seconds}


def scoring(job):
    boxes, classes, *detections = work.random_detections(job.count)
    started = job.now()
    truth = [foveal.Instances(xywh_to_xyxy(own), kinds) for own, kinds in zip(boxes, classes, strict=True)]
    found = [foveal.Instances(xywh_to_xyxy(own), *rest) for own, *rest in zip(*detections, strict=True)]
    ap = coco_scores(match(truth, found), CLASSES)["AP"]
    return {"figure": job.now() - started, "AP": ap}


def detections(job):
    model = foveal.load(job.model, device=job.device)
    model.max_objects = min(300, model.max_objects or 300)  # As the peer keeps.
    found = model.predict(work.images_in(job.data, "val"), score=work.SCORING_THRESHOLD)
    return [[own.boxes.tolist(), own.classes.tolist(), own.scores.tolist()] for own in found]


def arithmetic(job):
    """GFLOP/s of a matrix product, and of each model's training step, taken as three times its forward pass."""
    tune_for_training()
    matrix = torch.rand(2048, 2048, device=job.device)
    rates = {"matrix": 2 * len(matrix) ** 3 / job.mean_seconds(lambda _: matrix @ matrix) / 1e9}
    sizes = work.Job(size=work.TRAINING.size, batch=8, objects=10)
    for name in job.models:
        detector, batch = _detector(name, sizes.size, job.device), _batch(sizes)
        with FlopCounterMode(display=False) as counter:
            detector(detector.normalise(batch.inputs.to(job.device)), Targets.pad(batch.objects, job.device))
        rates[name] = 3 * counter.get_total_flops() / _step_seconds(job, detector, batch) / 1e9
    return rates


def _card(name, preparation):
    return ModelCard(architecture=name_architecture(name), classes=CLASSES, preparation=preparation)


def _detector(name, size, device):
    torch.manual_seed(0)
    detector = build_detector(name_architecture(name), work.CLASSES)
    detector.preparation = foveal.Preparation(size=(size, size))
    return detector.to(device, memory_format=torch.channels_last)


def _batch(sizes):
    pixels, boxes, classes = work.random_batch(sizes)
    centres, halves = sizes.size * boxes[..., :2], sizes.size * boxes[..., 2:] / 2
    objects = map(foveal.Instances, np.concatenate([centres - halves, centres + halves], axis=2), classes)
    return ImageBatch(torch.from_numpy(pixels), list(objects), (sizes.size, sizes.size))


def _step_seconds(job, detector, batch):
    """The engine's own update, in fp32, with AdamW, clipping and the average of the weights."""
    stage, split = Stage(name="all"), Split.from_instances(CLASSES, [], [], [])
    recipe = Recipe(name="step", batch=len(batch), optimizer=Optimizer(lr=1e-4, max_grad_norm=0.1), stages=(stage,))
    task = DetectionTask(detector, None, TrainingData(split, None, ()), Ranks(), torch.float32, 0, Path(job.scratch))
    learner, scheduler = Learner(task, recipe, 0, Ranks(), torch.float32), Scheduler(recipe, Plan(1000, (1000,)))
    learner.enter(stage)

    def step(number):
        if not learner.update([batch], scheduler, number, number + 1, []).applied:
            raise ArithmeticError("an update was skipped")

    return job.mean_seconds(step, warm_up=1)


if __name__ == "__main__":
    work.serve(training, loading, loss, dfine_step, prediction, scoring, detections, arithmetic)
