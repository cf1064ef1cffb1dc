"""Turns requests into batches of pixels, in this process or in workers."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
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
        return make_sample(clips, key.image, augment, self.preparation, request.size, random, request.canvas)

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
