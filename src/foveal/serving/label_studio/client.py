"""Fetches a task's image from the Label Studio that was named at the start, and from nowhere else."""

import base64
import re
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import SplitResult, quote, unquote, urlsplit

import msgspec

from foveal.core.errors import InputError, first_line
from foveal.serving.limits import Limits, Refusal

KEY_VARIABLE = "LABEL_STUDIO_API_KEY"
_PORTS = {"http": 80, "https": 443}
_CLOUD_SCHEMES = ("s3", "gs", "azure-blob")
_FILE_ROUTES = re.compile(r"/(data|storage-data|static)/")
"""The token opens all of Label Studio's API, so a task may name only these."""
_SECONDS = 30


class _Access(msgspec.Struct):
    access: str


class LabelStudio:
    """It speaks through `http.client`, which connects to one host, follows no redirect and knows no proxy."""

    def __init__(self, url: str, key: str | None) -> None:
        try:
            self._base = urlsplit(url)
            self._scheme, self._host, self._port = _origin(self._base)
        except ValueError:
            remedy = "Give one such as http://localhost:8080, with no user name or password."
            raise InputError("--label-studio is not an address", remedy) from None
        # What users copy from the address bar is a page within Label Studio.
        self._root = re.sub(r"/(projects|user|organization)(/.*)?$", "", self._base.path).rstrip("/")
        self._key = key
        self.offered_key: str | None = None
        """The legacy token that Label Studio sends when it connects. New installations do not accept it."""
        self._access: str | None = None

    def image(self, address: str, task: int, limits: Limits) -> bytes:
        target = self._target(address, task)
        status, content = self._get(target, limits)
        if status == HTTPStatus.UNAUTHORIZED and self._has_personal_token:
            self._refresh(limits)
            status, content = self._get(target, limits)
        if status != HTTPStatus.OK:
            raise self._refusal(status)
        limits.require_bytes(len(content), "the image")
        return content

    def _target(self, address: str, task: int) -> str:
        """The path and query to ask for. They are decoded, checked and encoded again, so that both sides read alike."""
        try:
            parts = urlsplit(address)
            if parts.scheme in _CLOUD_SCHEMES:
                uri = base64.urlsafe_b64encode(address.encode()).decode()
                return f"{self._root}/tasks/{task}/presign/?fileuri={quote(uri)}"
            is_own = not (parts.scheme or parts.netloc) or _origin(parts) == _origin(self._base)
        except ValueError:
            is_own = False
        if not is_own:
            remedy = "Upload it there or add it as a source storage. Foveal fetches from no other address."
            raise InputError(f"the image is not at {self._scheme}://{self._base.netloc}", remedy)
        path = unquote(parts.path).removeprefix(self._root)
        path = f"/data/{path}" if path.startswith("upload/") else path
        if not _FILE_ROUTES.match(path) or ".." in re.split(r"[/\\=&;]", f"{path}/{unquote(parts.query)}"):
            raise InputError("the image is not among Label Studio's files", "Its path must lie within /data/.")
        return f"{self._root}{quote(path)}?{quote(parts.query, safe='=&%+/')}".removesuffix("?")

    @property
    def _has_personal_token(self) -> bool:
        """That is a JSON web token, which is exchanged for one that lasts a few minutes."""
        return self._key is not None and self._key.count(".") == 2

    def _get(self, target: str, limits: Limits) -> tuple[int, bytes]:
        scheme, token = (
            ("Bearer", self._access) if self._has_personal_token else ("Token", self._key or self.offered_key)
        )
        return self._ask("GET", target, {"Authorization": f"{scheme} {token}"} if token else {}, None, limits)

    def _refresh(self, limits: Limits) -> None:
        body, headers = msgspec.json.encode({"refresh": self._key}), {"Content-Type": "application/json"}
        _, content = self._ask("POST", f"{self._root}/api/token/refresh/", headers, body, limits)
        try:
            self._access = msgspec.json.decode(content, type=_Access).access
        except msgspec.DecodeError:
            raise self._refusal(HTTPStatus.UNAUTHORIZED) from None

    def _ask(
        self, method: str, target: str, headers: dict[str, str], body: bytes | None, limits: Limits
    ) -> tuple[int, bytes]:
        kind = HTTPSConnection if self._scheme == "https" else HTTPConnection
        try:
            with closing(kind(self._host, self._port, timeout=_SECONDS)) as connection:
                connection.request(method, target, body, headers)
                with connection.getresponse() as response:
                    return response.status, response.read(limits.max_bytes + 1)
        except (OSError, HTTPException) as error:
            cause = f"Label Studio does not answer at {self._base.netloc} ({first_line(error)})"
            raise Refusal(HTTPStatus.FAILED_DEPENDENCY, cause, "Check --label-studio.") from error

    def _refusal(self, status: int) -> Refusal:
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            remedy = f"Start Foveal with {KEY_VARIABLE} set to an access token, from Account & Settings."
        elif 300 <= status < 400:
            remedy = "Foveal follows no redirect. Check --label-studio, and turn off a storage's pre-signed URLs."
        else:
            remedy = "Check that the task's image shows there."
        return Refusal(HTTPStatus.FAILED_DEPENDENCY, f"Label Studio answered {status} for the image", remedy)


def _origin(url: SplitResult) -> tuple[str, str, int]:
    if url.scheme not in _PORTS or not url.hostname or "@" in url.netloc:
        raise ValueError("not a plain HTTP address")
    return url.scheme, url.hostname, url.port or _PORTS[url.scheme]
