"""Takes batches to a GPU while it works on the batch before, and there enlarges those that were kept small."""

from collections.abc import Generator, Iterable
from dataclasses import replace
from itertools import chain, pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from foveal.loading.loader import Batch
from foveal.loading.sampling import BatchRequest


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
