import pytest
import torch

from foveal import Preparation
from foveal.core.seeds import Stream
from foveal.labels.reading import read_dataset
from foveal.loading.augment.settings import Augment, CopyPaste
from foveal.loading.image_source import ImageSource
from foveal.loading.loader import Batch, BatchDataset, enlarged, load_batches, painted_within, prefetch_to_device
from foveal.loading.sampling import BatchRequest, SampleKey, draw_images
from foveal.training.recipes import built_in

BASE = (64, 64)
MOSAICS = built_in("yolov8", "n").stages[0].augment


@pytest.fixture
def sampler(tiny_scenes):
    return BatchDataset({"train": ImageSource(read_dataset(tiny_scenes).splits["train"])}, Preparation(size=BASE))


def request(step, size=(96, 128), augment=MOSAICS):
    keys = tuple(
        SampleKey(image, Stream.SAMPLE, (step, image), augment) for image in draw_images(0, step, 16, 4, 4, False)
    )
    return BatchRequest(0, keys, size)


def test_a_batch_painted_small_and_enlarged_is_the_same_batch(sampler):
    whole, small = sampler[request(0)], sampler[painted_within(request(0), BASE)]
    assert small.pixels.shape == (4, *BASE, 3)
    assert [own.boxes.tolist() for own in small.objects] == [own.boxes.tolist() for own in whole.objects]
    pixels = enlarged(small.pixels, (96, 128))
    assert pixels.dtype == torch.uint8
    errors = [(pixels.roll(shift, (1, 2)).float() - whole.pixels).abs().mean() for shift in ((0, 0), (1, 0), (0, -1))]
    assert errors[0] < min(4, *errors[1:])


def test_smaller_inputs_and_pasting_are_painted_as_they_are():
    for asked in (request(0, (32, 96)), request(0, augment=Augment(copy_paste=CopyPaste()))):
        assert painted_within(asked, BASE).canvas is None


def test_each_copy_starts_a_batch_ahead_and_is_waited_for(monkeypatch):
    log = []

    class Stream:
        def record_event(self):
            log.append(event := f"copy {sum(entry.startswith('copy') for entry in log)}")
            return event

        def wait_event(self, event):
            log.append(f"wait for {event}")

    monkeypatch.setattr(torch.cuda, "Stream", lambda _: Stream())
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: Stream())
    monkeypatch.setattr(torch.cuda, "stream", lambda _: torch.no_grad())
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda *_: None)
    batches = [Batch(request(0), torch.full((1, *BASE, 3), value, dtype=torch.uint8), []) for value in (7, 8)]
    for loaded in prefetch_to_device(batches, torch.device("cpu")):
        assert loaded.pixels.shape == (1, 96, 128, 3)
        log.append(f"use {loaded.pixels.unique().item()}")
    assert log == ["copy 0", "copy 1", "wait for copy 0", "use 7", "wait for copy 1", "use 8"]


@pytest.mark.gpu
def test_batches_reach_a_busy_gpu_whole_and_in_order(sampler):
    requests, busy = [painted_within(request(step), BASE) for step in range(8)], torch.rand(4096, 4096, device="cuda")
    arrived = []
    for loaded in prefetch_to_device(load_batches(sampler, requests, 2, pinned=True), torch.device("cuda")):
        busy @ busy
        arrived.append(loaded.pixels.clone())
    for asked, pixels in zip(requests, arrived, strict=True):
        assert (pixels.cpu().int() - enlarged(sampler[asked].pixels, asked.size)).abs().max() <= 1
