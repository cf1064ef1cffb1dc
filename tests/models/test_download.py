import socket
import time

import pytest
from huggingface_hub import constants, hf_hub_download

from foveal.models.download import DownloadError, downloading


def test_an_unreachable_hub_is_named_without_retries(tmp_path, monkeypatch):
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("the client waited to try again"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(DownloadError, match=r"a/b cannot be .* cannot be reached"), downloading("a/b", ""):
            hf_hub_download("a/b", "model.safetensors", cache_dir=tmp_path, endpoint=constants.ENDPOINT)
    assert not constants.HF_HUB_OFFLINE
