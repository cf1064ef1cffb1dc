"""Turns requests into batches of pixels, in this process or in workers, and takes them to a GPU ahead of time."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, get_worker_info

from foveal.core.errors import FovealError, first_line
from foveal.core.instances import Instances
from foveal.core.memory import return_free_memory
from foveal.core.preprocessing import Preparation
from foveal.core.seeds import generator
from foveal.geometry import MASKS
from foveal.loading.augment.pipeline import Clips, Sample, make_sample
from foveal.loading.augment.settings import Augment
from foveal.loading.clips import Moving, Timeline
from foveal.loading.image_source import Decoded, ImageSource
from foveal.loading.sampling import TRAIN, BatchRequest, SampleKey


@dataclass(frozen=True)
class Batch:
    request: BatchRequest
    pixels: Tensor
    """(B, H, W, 3) 8-bit RGB: the frames of each sample in turn."""
    objects: list[Instances]

    def pin_memory(self) -> "Batch":
        return Batch(self.request, self.pixels.pin_memory(), self.objects)


class BatchDataset(Dataset[Batch | FovealError]):
    def __init__(self, sources: Mapping[str, ImageSource], preparation: Preparation) -> None:
        self.sources, self.preparation, self.timeline = sources, preparation, Timeline(sources[TRAIN].split)

    def sample(self, request: BatchRequest, key: SampleKey) -> Sample:
        augment, stills = key.augment, self.sources[key.source]
        if augment.plain_views and (key.view == 0 or (key.view == 1 and augment.flip)):
            augment = Augment(flip=key.view, min_box=augment.min_box)
        if augment.copy_paste:
            stills = replace(stills, geometries=(*stills.geometries, MASKS))
        # A fixed view is made once, and its features are kept instead.
        clips: Clips = stills if key.view is None else replace(stills, kept=Decoded(room=0))
        random = generator(request.seed, key.stream, *key.counters)
        if request.clip:
            clips = Moving(clips, self.timeline, key.times, random.uniform(-1, 1, 2))
        shape = request.canvas, request.is_window
        return make_sample(clips, key.image, augment, self.preparation, request.size, random, *shape)

    def __getitem__(self, request: BatchRequest) -> Batch | FovealError:
        try:
            samples = [self.sample(request, key) for key in request.keys]
        # Raised in a worker, it would reach the user wrapped in the worker's traceback.
        except FovealError as error:
            return error
        pixels = np.array([frame for sample in samples for frame in sample.frames], np.uint8)
        tensor = torch.from_numpy(pixels.reshape(-1, *(request.canvas or request.size), 3))
        if get_worker_info() and samples:
            try:
                # Left to the worker's queue, a failure here would drop the batch, and the trainer would wait for ever.
                tensor.share_memory_()
            except RuntimeError as error:
                remedy = "Enlarge it (docker run --shm-size), or use fewer --workers."
                return FovealError(f"has no room for a batch ({first_line(error)})", remedy, "shared memory")
        return Batch(request, tensor, [objects for sample in samples for objects in sample.objects])


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # A signal to the whole process group is the trainer's to handle: it saves first, then ends its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_end_with_trainer, daemon=True).start()


def _end_with_trainer() -> None:
    """A killed trainer's workers would hold its sockets open, and the other ranks would not learn of its death."""
    trainer = multiprocessing.parent_process()
    assert trainer is not None
    trainer.join()
    os._exit(0)


def load_batches(
    dataset: BatchDataset, requests: Iterable[BatchRequest], workers: int, pinned: bool = False
) -> Generator[Batch, None, None]:
    """The batches in order. Close the generator to end the workers."""
    loader = DataLoader(
        dataset,
        batch_size=None,
        sampler=requests,
        num_workers=workers,
        pin_memory=pinned,
        worker_init_fn=_start_worker,
        generator=torch.Generator(),
    )
    with ExitStack() as stack:
        if workers:
            # A later collection would write to every object, and so copy the pages that forked workers share.
            gc.collect()
            gc.freeze()
            return_free_memory()
            stack.callback(gc.unfreeze)
        batches = iter(loader)
        if workers:
            # A traceback can keep `batches` alive until Python exits, which would then wait for the workers for ever.
            stack.callback(batches._shutdown_workers)  # type: ignore[attr-defined]
        for batch in batches:
            if isinstance(batch, FovealError):
                raise batch
            yield batch


def painted_within(request: BatchRequest, size: tuple[int, int]) -> BatchRequest:
    """Beside a GPU, the loader is the bottleneck, so it paints no more than the model's own size."""
    is_larger = request.size[0] >= size[0] and request.size[1] >= size[1]
    # Pasting cuts pixels out by masks, so both must be of one size.
    pastes = any(key.augment.copy_paste for key in request.keys)
    return replace(request, canvas=size) if is_larger and not pastes else request


def enlarged(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """(B, H, W, 3) 8-bit pixels at that height and width."""
    if pixels.shape[1:3] == size:
        return pixels
    return F.interpolate(pixels.permute(0, 3, 1, 2).float(), size, mode="bilinear").round_().byte().permute(0, 2, 3, 1)


def prefetch_to_device(batches: Iterable[Batch], device: torch.device) -> Generator[Batch, None, None]:
    """Each batch on a CUDA device, at its request's size. The next one's copy is under way, on a stream of its own."""
    copying = torch.cuda.Stream(device)

    def start(batch: Batch) -> tuple[Batch, torch.cuda.Event]:
        with torch.cuda.stream(copying):
            return replace(batch, pixels=batch.pixels.to(device, non_blocking=True)), copying.record_event()

    for sent, _ in pairwise(chain(map(start, batches), [None])):
        assert sent is not None
        (batch, arrival), working = sent, torch.cuda.current_stream(device)
        working.wait_event(arrival)
        # Otherwise its memory could go to a later copy while the network still reads it.
        batch.pixels.record_stream(working)
        yield replace(batch, pixels=enlarged(batch.pixels, batch.request.size))
