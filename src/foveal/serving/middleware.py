"""What happens around every request: the check of its access, its place in the queue, its errors and its count."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from http import HTTPStatus

import msgspec
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from foveal.core.errors import FovealError
from foveal.core.messages import printable
from foveal.serving.access import require_access
from foveal.serving.limits import Refusal, status_of
from foveal.serving.metrics import Metrics

_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


class Failure(msgspec.Struct):
    detail: str
    """The cause, and what to do."""


def json_response(value: object, status: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(msgspec.json.encode(value), status, _HEADERS.get(status), "application/json")


class Gate:
    def __init__(self, app: ASGIApp, token: str | None, queue: int, metrics: Metrics) -> None:
        self._app, self._token, self._places, self._metrics = app, token, queue, metrics
        self._queued = 0
        metrics.queued.set_function(lambda: self._queued)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = int(message.get("status", status))
            await send(message)

        try:
            require_access(scope["path"], Headers(scope=scope), self._token)
            with self._place_in_queue() if scope["method"] == "POST" else nullcontext():
                await self._app(scope, receive, noting_status)
        except FovealError as error:
            await json_response(Failure(printable(str(error))), status_of(error))(scope, receive, noting_status)
        finally:
            route = getattr(scope.get("route"), "path", "none")
            self._metrics.requests.labels(route, status).inc()
            self._metrics.seconds.labels(route).observe(time.perf_counter() - started)

    @contextmanager
    def _place_in_queue(self) -> Iterator[None]:
        """It is taken before the body is read, which bounds the memory that requests hold."""
        if self._queued >= self._places:
            remedy = "Try again, or start the server with a longer --queue."
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the server's queue is full", remedy)
        self._queued += 1
        try:
            yield
        finally:
            self._queued -= 1
