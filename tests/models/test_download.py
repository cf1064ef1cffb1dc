import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from huggingface_hub import constants, hf_hub_download, hf_hub_url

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


def test_a_download_tells_the_hub_nothing_more_and_leaves_its_flags_alone(tmp_path, monkeypatch):
    asked = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append((self.path, self.headers["User-Agent"]))
            self.send_response(200)
            xet = {"X-Xet-Hash": "0" * 64, "X-Xet-Refresh-Route": f"{constants.ENDPOINT}/xet"}
            for name, value in {"X-Repo-Commit": "0" * 40, "ETag": "1", "Content-Length": "7", **xet}.items():
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"weights")

    flags = ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_XET")
    for flag in flags:
        monkeypatch.setattr(constants, flag, False)
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        template = constants.ENDPOINT + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        assert hf_hub_url("a/b", "c").startswith("http://127.0.0.1:")
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with downloading("a/b", ""):
            file = hf_hub_download("a/b", "model.safetensors", cache_dir=tmp_path)
        server.shutdown()
    assert Path(file).read_bytes() == b"weights"
    assert {path for path, _ in asked} == {"/", "/a/b/resolve/main/model.safetensors"}
    assert not any("torch/" in agent or "agent/" in agent for _, agent in asked)
    assert not any(getattr(constants, flag) for flag in flags)
