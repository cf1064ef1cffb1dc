"""On Windows and macOS a loader's worker starts afresh, and is sent all that it needs by pickle."""

from functools import partial

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader

from foveal import Preparation
from foveal.core.seeds import Stream
from foveal.geometry import BOXES, KEYPOINTS, MASKS, ROTATED_BOXES
from foveal.labels.dataset import Split
from foveal.labels.reading import read_dataset
from foveal.loading import loader
from foveal.loading.image_source import ImageSource
from foveal.loading.sampling import BatchRequest, SampleKey
from foveal.training.recipes import built_in
from tests.arrows import CLASSES, arrows


def test_a_spawned_worker_makes_the_same_batches_of_every_geometry(tiny_scenes, tmp_path, monkeypatch):
    image, objects = arrows(np.random.default_rng(0), (64, 64), np.array([[17, 20], [46, 44]]))
    Image.fromarray(image).save(file := tmp_path / "arrows.png")
    bars = Split.from_instances(CLASSES, [str(file)], [(64, 64)], [objects])
    sources = {
        "train": ImageSource(read_dataset(tiny_scenes).splits["train"], (BOXES, MASKS)),
        "pose": ImageSource(bars, (BOXES, KEYPOINTS)),
        "obb": ImageSource(bars, (BOXES, ROTATED_BOXES)),
    }
    dataset, mosaics = (
        loader.BatchDataset(sources, Preparation(size=(64, 64))),
        built_in("yolov8", "n").stages[0].augment,
    )
    keys = [SampleKey(0, Stream.SAMPLE, (0, 0), mosaics, source=name) for name in sources]
    requests = [BatchRequest(0, (key,), (64, 64)) for key in keys]
    monkeypatch.setattr(loader, "DataLoader", partial(DataLoader, multiprocessing_context="spawn"))
    for request, batch, source in zip(
        requests, loader.load_batches(dataset, requests, 1), sources.values(), strict=True
    ):
        expected, size = dataset[request], request.size
        assert torch.equal(batch.pixels, expected.pixels)
        assert len(batch.objects[0]) and batch.objects[0].geometries == source.geometries
        for geometry in source.geometries:
            sent, own = (geometry.to_json(one.objects[0].column(geometry), size) for one in (batch, expected))
            assert sent == own
