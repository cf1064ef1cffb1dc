"""The one thread that decodes images and runs the model."""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field

from foveal.core.decoding import Decoding
from foveal.core.errors import InputError
from foveal.core.instances import Frame, Instances
from foveal.geometry.arrays import Bools, Pixels
from foveal.inference.model import Model
from foveal.inference.selection import chosen_thresholds
from foveal.media.images import read_image
from foveal.serving.metrics import Metrics


@dataclass(eq=False)
class Job:
    """An image waits as its file's bytes, so that only one is ever held at full size."""

    name: str
    content: bytes
    decoding: Decoding
    score: float | None
    classes: Bools
    """For each of the model's classes, whether it is reported."""
    result: Future[Instances] = field(default_factory=Future)


class Worker:
    """It never waits for a batch to fill: a batch is what arrived during the last one, up to the runner's size."""

    def __init__(self, model: Model, metrics: Metrics) -> None:
        self._model, self._metrics = model, metrics
        self._jobs: list[Job] = []
        self._changed = threading.Condition()
        self._stopping = False
        self._thread = threading.Thread(target=self._work, name="foveal-model", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Returns when every job has its result."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        self._thread.join()

    async def predict(self, job: Job) -> Instances:
        with self._changed:
            self._jobs.append(job)
            self._changed.notify()
        return await asyncio.wrap_future(job.result)

    def _work(self) -> None:
        while batch := self._next_batch():
            self._run([job for job in batch if job.result.set_running_or_notify_cancel()])

    def _next_batch(self) -> list[Job]:
        """The oldest job, and those with its score: how tiles are merged depends on that."""
        with self._changed:
            self._changed.wait_for(lambda: self._jobs or self._stopping)
            batch = [job for job in self._jobs if job.score == self._jobs[0].score][: self._model.runner.batch]
            self._jobs = [job for job in self._jobs if job not in batch]
            return batch

    def _run(self, batch: list[Job]) -> None:
        try:
            thresholds = chosen_thresholds(self._model.card, batch[0].score)
            self._metrics.batches.observe(len(batch))
            for (job, frame), found in self._model.detect(_decoded(batch), thresholds):
                objects = found[job.classes[found.classes]].replace(frame=frame)
                for name, count in Counter(objects.names.tolist()).items():
                    self._metrics.objects.labels(name).inc(count)
                job.result.set_result(objects)
        except Exception as error:
            for job in (job for job in batch if not job.result.done()):
                if len(batch) == 1:
                    job.result.set_exception(error)
                else:  # One image must not fail the requests that came with it.
                    self._run([job])


def _decoded(batch: list[Job]) -> Iterator[tuple[tuple[Job, Frame], Pixels]]:
    for job in batch:
        try:
            pixels = read_image(job.name, job.decoding, job.content)
        except InputError as error:
            job.result.set_exception(error)
        else:
            yield (job, Frame(pixels.shape[1], pixels.shape[0], None, name=job.name)), pixels
            del pixels
