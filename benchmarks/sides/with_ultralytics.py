"""Ultralytics' side of each row, through its Python interface. It runs in the peers' environment, with no network."""

import json
from contextlib import suppress
from pathlib import Path

import cv2
import torch
import work
from torch.utils._pytree import tree_leaves, tree_map_only
from ultralytics import YOLO, settings
from ultralytics.cfg import get_cfg
from ultralytics.data import build_yolo_dataset
from ultralytics.data.utils import check_det_dataset
from ultralytics.nn.tasks import DetectionModel

NANO = "yolov8n.yaml"
SHORT_RUN = {
    "batch": 8,
    "nbs": 8,
    "optimizer": "AdamW",
    "lr0": 0.003,
    "warmup_epochs": 0.5,
    "warmup_bias_lr": 0.0,
    "mosaic": 0.0,
}
SETUPS = {"default": {}, "tuned": SHORT_RUN, "resnet18-tuned": SHORT_RUN | {"freeze": 1}}


def training(job):
    model, timer, batch = YOLO(NANO), work.StepTimer(job), work.TRAINING.batch
    model.add_callback("on_train_batch_end", timer)
    with suppress(work.EnoughSteps):
        _train(job, model, epochs=100, batch=batch, nbs=batch, optimizer="SGD", cache="ram")
    return {"figure": timer.images_per_second}


def timed_training(job):
    model = _on_resnet(job) if job.setup == "resnet18-tuned" else YOLO(NANO)
    _train(job, model, time=job.budget / 3600, seed=job.seed, cache="ram", **SETUPS[job.setup])
    return {"model": str(Path(job.scratch) / "run" / "weights" / "last.pt")}


def detections(job):
    model, options = YOLO(job.model), {"imgsz": work.TRAINING.size, "conf": work.SCORING_THRESHOLD}
    found = (model.predict(file, device=job.device, **options)[0].boxes for file in work.images_in(job.data, "val"))
    return [[own.xyxy.tolist(), own.cls.int().tolist(), own.conf.tolist()] for own in found]


def timed_shapes(job):
    """The same as `timed_training`, with the head of `job.task`. It gives the validation images' objects as well."""
    heads = {"pose": ["Pose", ["nc", "kpt_shape"]], "obb": ["OBB", ["nc", 1]]}
    model = _on_resnet(job, heads[job.task]) if job.setup == "resnet18-tuned" else YOLO(f"yolov8n-{job.task}.yaml")
    _train(job, model, time=job.budget / 3600, cache="ram", imgsz=job.size, **SETUPS[job.setup])
    model, images = YOLO(Path(job.scratch) / "run" / "weights" / "last.pt"), {}
    for file in work.images_in(job.data, "val"):
        [found] = model.predict(file, device=job.device, imgsz=job.size, conf=work.SCORING_THRESHOLD)
        boxes = found.obb if job.task == "obb" else found.boxes
        columns = {"box": boxes.xyxy, "class_id": boxes.cls.int(), "score": boxes.conf}
        columns |= {"corners": boxes.xyxyxyxy} if job.task == "obb" else {"keypoints": found.keypoints.data}
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        objects = [dict(zip(columns, row, strict=True)) for row in rows]
        images[str(file)] = [own | {"class": found.names[own["class_id"]]} for own in objects]
    return {"images": images}


def loading(job):
    cv2.setNumThreads(0)
    data, batch = check_det_dataset(str(Path(job.data) / "data.yaml")), work.LOADING.batch
    changes = {"imgsz": work.LOADING.size, "task": "segment" if job.masks else "detect", "cache": "ram"}
    samples = build_yolo_dataset(get_cfg(overrides=changes), data["train"], batch, data, mode="train")

    def load(step):
        samples.collate_fn([samples[(step * batch + slot) % len(samples)] for slot in range(batch)])

    return {"figure": batch / job.mean_seconds(load, warm_up=len(samples) // batch)}


def loss(job):
    network = DetectionModel(NANO, nc=work.CLASSES, verbose=False).train().to(job.device)
    network.args = get_cfg()
    pixels, boxes, classes = (torch.from_numpy(array).to(job.device) for array in work.random_batch(work.LOSS))
    batch = {
        "img": pixels.permute(0, 3, 1, 2).contiguous() / 255,
        "batch_idx": torch.arange(len(boxes), device=job.device).repeat_interleave(work.LOSS.objects).float(),
        "cls": classes.reshape(-1, 1).float(),
        "bboxes": boxes.reshape(-1, 4),
    }
    outputs = tree_map_only(torch.Tensor, lambda tensor: tensor.detach().requires_grad_(), network(batch["img"]))

    def step(_):
        torch.autograd.grad(network.loss(batch, outputs)[0].sum(), tree_leaves(outputs), allow_unused=True)

    return {"figure": 1000 * job.mean_seconds(step)}


def prediction(job):
    model, files = YOLO(NANO), work.images_in(job.data, "val")
    options = {"imgsz": work.PREDICTION.size, "conf": work.PREDICTION.score, "device": job.device}
    model.predict(files[0], **options)
    torch.set_num_threads(job.threads)
    return {"figure": 1000 * job.mean_seconds(lambda number: model.predict(files[number % len(files)], **options))}


def _train(job, model, **options):
    # Left alone, it keeps one core free.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(job.threads))
    options = {"imgsz": work.TRAINING.size} | options
    options |= {"device": job.device, "amp": job.device != "cpu", "pretrained": False}
    model.train(data=Path(job.data) / "data.yaml", project=job.scratch, name="run", plots=False, val=False, **options)


def _on_resnet(job, last=("Detect", ["nc"])):
    """YOLOv8n's neck and head on the ImageNet ResNet-18 that Foveal's default model starts from."""
    import timm

    backbone = [[-1, 1, "TorchVision", [512, "resnet18", None, True, 2, True]]]
    backbone += [[0, 1, "Index", [64 << level, 5 + level]] for level in (1, 2, 3)]
    head, enlarge = [], [-1, 1, "nn.Upsample", [None, 2, "nearest"]]
    for joined, width in ((2, 128), (1, 64), (6, 128), (3, 256)):
        head.append(enlarge if len(head) < 6 else [-1, 1, "Conv", [width // 2, 3, 2]])
        head += [[[-1, joined], 1, "Concat", [1]], [-1, 1, "C2f", [width]]]
    head.append([[9, 12, 15], 1, *last])
    file = Path(job.scratch) / "resnet18.yaml"
    file.write_text(json.dumps({"nc": work.CLASSES, "kpt_shape": [17, 3], "backbone": backbone, "head": head}))

    def load_weights(trainer):
        published = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).state_dict().values()
        for network in (trainer.model, trainer.ema.ema):
            front = network.model[0]
            front.load_state_dict(dict(zip(front.state_dict(), published, strict=True)))

    model = YOLO(file)
    model.add_callback("on_train_start", load_weights)
    return model


if __name__ == "__main__":
    settings.update(sync=False)
    work.serve(training, timed_training, timed_shapes, detections, loading, loss, prediction)
