"""Who may ask: with no token, programs on this machine and the server's own page; with one, whoever has it."""

import base64
import hmac
import ipaddress
import os
import re
from contextlib import suppress
from http import HTTPStatus

from starlette.datastructures import Headers

from foveal.core.errors import InputError
from foveal.serving.limits import Refusal

TOKEN_VARIABLE = "FOVEAL_TOKEN"
MAKE_A_TOKEN = f'export {TOKEN_VARIABLE}=$(python -c "import secrets; print(secrets.token_urlsafe())")'
_NEED_NO_TOKEN = ("/", "/health")
"""Neither says anything of the model."""


def token_in(variable: str) -> str | None:
    """Tokens come from the environment, because any user of a machine can list a command's arguments."""
    token = os.environ.get(variable, "").strip()
    if not re.fullmatch("[!-~]*", token):
        raise InputError(f"{variable} holds a blank or a character outside ASCII", "Set it to the token alone.")
    return token or None


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def require_access(path: str, headers: Headers, token: str | None) -> None:
    host = headers.get("host", "").lower()
    # Any site can point a name of its own at 127.0.0.1, and its scripts are then of the server's origin.
    if token is None and not is_loopback(re.sub(r":\d+$", "", host).strip("[]")):
        remedy = f"Ask at localhost, or start the server with {TOKEN_VARIABLE} set."
        raise Refusal(HTTPStatus.FORBIDDEN, f"the Host {host!r} is not this machine's loopback", remedy)
    if (origin := headers.get("origin")) is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        remedy = "Use the server's own page. A proxy must pass on the Host header."
        raise Refusal(HTTPStatus.FORBIDDEN, f"a page of another site, {origin!r}, may not ask", remedy)
    if token and path not in _NEED_NO_TOKEN and not hmac.compare_digest(_offered(headers), token.encode()):
        remedy = "Send `Authorization: Bearer TOKEN`, or the token as the password of basic authentication."
        raise Refusal(HTTPStatus.UNAUTHORIZED, "the token is missing or wrong", remedy)


def _offered(headers: Headers) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":  # Label Studio can send no other kind.
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode() if scheme.lower() == "bearer" else b""
