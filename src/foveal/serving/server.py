"""A server's start and stop."""

import os
import socket
import threading
from types import TracebackType
from typing import Any, Self

import numpy as np
import uvicorn

from foveal.core.errors import FovealError, InputError
from foveal.inference.model import Model
from foveal.serving.access import MAKE_A_TOKEN, TOKEN_VARIABLE, is_loopback
from foveal.serving.app import build_app
from foveal.serving.label_studio.client import LabelStudio
from foveal.serving.limits import Limits
from foveal.serving.metrics import Metrics
from foveal.serving.worker import Worker


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if not isinstance(port, int) or not 0 <= port <= 65_535:
        raise InputError(f"there is no port {port!r}", "Give one from 1 to 65535, or 0 for any that is free.")
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        if token is None and not is_loopback(str(address[0])):
            cause = f"other machines can reach {host}, so the server needs a token in {TOKEN_VARIABLE}"
            raise InputError(cause, f"Make one with: {MAKE_A_TOKEN}")
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "no such address"
        raise InputError(f"cannot listen on {host!r}, port {port} ({reason})", "Change --host or --port.") from error
    # Connections inherit it. Otherwise an answer's body waits 40 ms for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


class Server:
    """A model that is being served, from threads of its own. It stops at the end of a `with` block."""

    def __init__(
        self, model: Model, listener: socket.socket, limits: Limits, token: str | None, studio: LabelStudio | None
    ) -> None:
        host, port, *_ = listener.getsockname()
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        model.predict(np.zeros((*model.card.preparation.size, 3), np.uint8), score=1)  # The first call is slow.
        metrics = Metrics()
        self._worker = Worker(model, metrics)
        app = build_app(model, self._worker, metrics, limits, token, studio)
        protocols: dict[str, Any] = {"http": "h11", "ws": "none", "lifespan": "off"}  # h11 bounds the size of headers.
        self._http = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, **protocols))
        self._stopped = threading.Event()
        self._worker.start()
        threading.Thread(target=self._run, args=[listener], name="foveal-http", daemon=True).start()
        while not self._http.started:
            if self._stopped.wait(0.01):
                raise FovealError("the server did not start")

    def _run(self, listener: socket.socket) -> None:
        try:
            self._http.run([listener])
        finally:
            self._worker.stop()
            self._stopped.set()

    def wait(self) -> None:
        while not self._stopped.wait(1):  # On Windows, Ctrl-C does not end a wait that has no limit.
            pass

    def stop(self) -> None:
        """Takes no more requests, and returns when those that it has are answered."""
        self._http.should_exit = True
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Server: {self.url}>"
