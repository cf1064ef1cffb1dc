import copy
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING

from foveal.core.errors import InputError, install_extra
from foveal.core.files import PathLike
from foveal.core.messages import note
from foveal.inference.model import Model, load
from foveal.inference.selection import chosen_thresholds, require_score
from foveal.serving.limits import Limits

if TYPE_CHECKING:
    from foveal.serving.server import Server


def serve(
    model: PathLike | Model,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    score: float | None = None,
    tile: int | None = None,
    label_studio: str | None = None,
    max_mb: float = 50,
    max_megapixels: float = 100,
    queue: int = 64,
    device: str | None = None,
    background: bool = False,
) -> "Server":
    """Answer requests for predictions until interrupted. The options are those of `foveal serve`.

    With `background`, it returns as soon as the server answers at its `url`. End it with `stop()`, or a `with` block.
    """
    for library in ("fastapi", "uvicorn", "python_multipart", "prometheus_client"):
        if find_spec(library) is None:
            raise InputError(f"serving needs {library}, which is not installed", install_extra("serve"))
    from foveal.serving.access import TOKEN_VARIABLE, token_in
    from foveal.serving.label_studio.client import KEY_VARIABLE, LabelStudio
    from foveal.serving.server import Server, listen

    require_score(score)
    limits, token = Limits(max_mb, max_megapixels, queue), token_in(TOKEN_VARIABLE)
    studio = None if label_studio is None else LabelStudio(label_studio, token_in(KEY_VARIABLE))
    with ExitStack() as unless_started:
        listener = unless_started.enter_context(listen(host, port, token))
        served = copy.copy(load(model, device=device, tile=tile))
        served.card = served.card.with_thresholds(chosen_thresholds(served.card, score))
        server = Server(served, listener, limits, token, studio)
        unless_started.pop_all()
    note(f"Serving {served.card.architecture.name} at {server.url}{', to those with the token' if token else ''}.")
    if not background:
        run_until_interrupted(server)
    return server


def run_until_interrupted(server: "Server") -> None:
    with server:
        with suppress(KeyboardInterrupt):
            server.wait()
        note("Stopping, once the requests in the queue are answered.")
