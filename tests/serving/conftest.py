from contextlib import ExitStack

import httpx
import pytest

import foveal
from tests.browser import browser  # noqa: F401
from tests.serving.blobs import blob_model


@pytest.fixture
def served(monkeypatch):
    """Starts a server on a free port, and gives a client of it, whose `server` it is."""
    for variable in ("FOVEAL_TOKEN", "LABEL_STUDIO_API_KEY"):
        monkeypatch.delenv(variable, raising=False)

    def start(model=None, **options):
        server = stack.enter_context(foveal.serve(model or blob_model(), port=0, background=True, **options))
        client = stack.enter_context(httpx.Client(base_url=server.url, trust_env=False, verify=False, timeout=60))
        client.server = server
        return client

    with ExitStack() as stack:
        yield start
