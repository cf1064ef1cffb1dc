"""Label Studio's requests, and the answers to them."""

import asyncio
import hashlib
from functools import lru_cache
from typing import Annotated, Any, TypeVar

import msgspec

from foveal.core.card import ModelCard
from foveal.core.errors import FovealError, InputError, first_few, first_line
from foveal.core.messages import warn
from foveal.inference.selection import chosen_classes
from foveal.serving.label_studio.client import LabelStudio
from foveal.serving.label_studio.config import Config, read_config
from foveal.serving.label_studio.regions import results_of
from foveal.serving.limits import Limits, Refusal
from foveal.serving.worker import Job, Worker

T = TypeVar("T")
_MOST_TASKS = 16
"""Label Studio gives a request 100 s, however many tasks it holds. Given one answer, it asks for each task in turn."""


class Setup(msgspec.Struct):
    label_config: str = msgspec.field(name="schema")
    access_token: Annotated[str, msgspec.Meta(pattern=r"^[!-~]*$")] | None = None


class Task(msgspec.Struct):
    data: dict[str, Any]
    id: int = 0


class Tasks(msgspec.Struct):
    tasks: list[Task]
    label_config: str


class PreLabel(msgspec.Struct):
    result: list[dict[str, Any]]
    score: float
    """The mean of its regions', by which tasks can be sorted."""
    model_version: str


class PreLabels(msgspec.Struct):
    results: list[PreLabel | tuple[()]]
    """Nothing for a task that failed: an empty prediction would be kept, and say that the image has no objects."""


def decode_request(body: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        remedy = "JSON is for Label Studio alone. Send an image as the body, or as the form field `image`."
        raise InputError(f"the request is not one of Label Studio's ({first_line(error)})", remedy) from error


class Backend:
    """Label Studio shows no more of a failure than its status, so each is also a warning here."""

    def __init__(self, card: ModelCard, worker: Worker, limits: Limits, studio: LabelStudio | None) -> None:
        self._card, self._worker, self._limits, self._studio = card, worker, limits, studio
        # Regions lie on the image as a browser shows it.
        self._decoding = msgspec.structs.replace(card.decoding, apply_exif=True)
        self._connected = lru_cache(maxsize=8)(self._connect)
        self.version = f"{card.architecture.name}-{hashlib.sha256(msgspec.json.encode(card)).hexdigest()[:8]}"
        """Label Studio asks again for a task only if this has changed."""

    def set_up(self, request: Setup) -> str:
        studio, _ = self._connected(request.label_config)
        studio.offered_key = (request.access_token or "").strip()
        return self.version

    async def predict(self, request: Tasks) -> PreLabels:
        studio, config = self._connected(request.label_config)
        tasks = request.tasks if len(request.tasks) <= _MOST_TASKS else request.tasks[:1]
        results: list[PreLabel | tuple[()]] = []
        for task in tasks:
            try:
                results.append(await self._pre_label(task, studio, config))
            except (InputError, Refusal) as error:
                warn(f"Label Studio's task {task.id} gets no pre-labels: {error}")
                if len(request.tasks) == 1:
                    raise
                results.append(())
        return PreLabels(results)

    def _connect(self, label_config: str) -> tuple[LabelStudio, Config]:
        try:
            if self._studio is None:
                raise InputError("the server does not know Label Studio's address", "Start it with --label-studio URL.")
            config = read_config(label_config, self._card)
        except FovealError as error:
            warn(f"Label Studio cannot connect: {error}")
            raise
        if config.missing:
            warn(f"Label Studio's project has no label for {first_few(config.missing)}, which will be left out.")
        return self._studio, config

    async def _pre_label(self, task: Task, studio: LabelStudio, config: Config) -> PreLabel:
        # A project that had no config when its files were uploaded keeps them under `$undefined$`.
        if not isinstance(address := task.data.get(config.data_key, task.data.get("$undefined$")), str):
            raise InputError(f"its data has no image under {config.data_key!r}", "Check the value of <Image>.")
        content = await asyncio.to_thread(studio.image, address, task.id, self._limits)
        await asyncio.to_thread(self._limits.require_pixels, content, "the image")
        classes = chosen_classes(self._card.classes, list(config.tools))
        objects = await self._worker.predict(Job("the image", content, self._decoding, None, classes))
        score = round(float(objects.confidence.mean()), 4) if len(objects) else 0.0
        return PreLabel(await asyncio.to_thread(results_of, objects, config), score, self.version)
