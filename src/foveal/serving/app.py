"""The routes."""

import asyncio
from importlib.metadata import version

import msgspec
from fastapi import FastAPI, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from foveal.core.decoding import Decoding
from foveal.core.preprocessing import resize
from foveal.inference.model import Model
from foveal.inference.selection import chosen_classes
from foveal.media.images import encode_image, read_image
from foveal.serving.label_studio.backend import Backend, Setup, Tasks, decode_request
from foveal.serving.label_studio.client import LabelStudio
from foveal.serving.limits import Limits
from foveal.serving.metrics import Metrics
from foveal.serving.middleware import Gate, json_response
from foveal.serving.openapi import describe
from foveal.serving.page import page_response
from foveal.serving.uploads import Upload, media_type, read_body, read_upload
from foveal.serving.worker import Job, Worker

_PREVIEW_SIDE = 2048


def build_app(
    model: Model, worker: Worker, metrics: Metrics, limits: Limits, token: str | None, studio: LabelStudio | None
) -> FastAPI:
    # FastAPI's own pages of documentation load their scripts from another site.
    app = FastAPI(title="Foveal", version=version("foveal"), docs_url=None, redoc_url=None)
    app.add_middleware(Gate, token, limits.queue, metrics)
    card, one_preview = msgspec.structs.replace(model.card, tile=model.tile), asyncio.Lock()
    backend = Backend(card, worker, limits, studio)

    @app.post("/predict")
    async def predict(request: Request) -> Response:
        """The objects in an image, as a line of `foveal predict --json`. A JSON body holds Label Studio's tasks."""
        if media_type(request) == "application/json":
            return json_response(await backend.predict(decode_request(await read_body(request, limits), Tasks)))
        upload = await read_upload(request, limits, card.classes.names)
        classes = chosen_classes(card.classes, upload.classes)
        objects = await worker.predict(Job(upload.name, upload.content, card.decoding, upload.score, classes))
        return Response(await asyncio.to_thread(objects.to_json), media_type="application/json")

    @app.get("/health")
    async def health() -> Response:
        """It answers once the model is ready, however full the queue is."""
        return json_response({"status": "UP"})

    @app.get("/model")
    async def model_card() -> Response:
        """The model's card, with the thresholds and the tile that it is served with."""
        return json_response(card)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def prometheus_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.post("/setup")
    async def setup(request: Request) -> Response:
        """Label Studio calls it to connect a project."""
        return json_response({"model_version": backend.set_up(decode_request(await read_body(request, limits), Setup))})

    @app.get("/versions")
    async def versions() -> Response:
        """The name under which Label Studio keeps this model's predictions."""
        return json_response({"versions": [backend.version]})

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return page_response()

    @app.post("/preview", include_in_schema=False)
    async def preview(request: Request) -> Response:
        upload = await read_upload(request, limits, card.classes.names)
        async with one_preview:
            return Response(await asyncio.to_thread(_preview, upload, card.decoding), media_type="image/jpeg")

    describe(app, card.classes.names, token is not None)
    return app


def _preview(upload: Upload, decoding: Decoding) -> bytes:
    """The image as the model sees it. A browser shows no TIFF or HEIC, and turns a photo whether or not Foveal does."""
    pixels = read_image(upload.name, decoding, upload.content)
    scale = min(1, _PREVIEW_SIDE / max(pixels.shape[:2]))
    return encode_image(resize(pixels, *(max(1, round(scale * side)) for side in pixels.shape[:2])))
