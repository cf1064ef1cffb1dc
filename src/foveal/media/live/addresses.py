"""Which camera or stream a user's SOURCE names."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import quote

from foveal.core.errors import InputError

_SCHEMES = ("rtsp", "rtsps", "http", "https")
_CAMERA = re.compile(r"(?:/dev/video)?([0-9]{1,2})")
# With the scheme left out, it is known by a login, or by an IP address with a port or with options.
_LIKE_ADDRESS = re.compile(r"\s*(\w{2,}:[/\\]|[^/\\:]{2,}:.*@|(\d{1,3}\.){3}\d{1,3}(:\d|[/?][^*]*=[^*]*$))")
_HOST = r"(?P<host>(?:[\w.-]+|\[[0-9a-fA-F:.]+\])(?::[0-9]{1,5})?)"
# By the standard, the first of / ? # ends the host. As people type, a password may hold them, and ends at the last @.
_STANDARD = re.compile(rf"(?:(?P<login>[^/?#]*)@)?{_HOST}(?P<rest>[/?#].*)?")
_AS_TYPED = re.compile(rf"(?P<login>[^:/?#]*:.*)@{_HOST}(?P<rest>[/?#][^@]*)?")
_EXAMPLE = "An address has the form rtsp://USER:PASSWORD@HOST:PORT/PATH, in quotes."


@dataclass(frozen=True)
class Address:
    name: str
    """What its files are called."""
    shown: str
    """All that may be printed or stored. Cameras also take passwords in the path and the query, so it has neither."""
    target: str | int = field(repr=False)
    """The whole URL, or a camera's number."""


def is_live(source: object) -> bool:
    """Whether it is meant as a camera or a stream. A file or folder of that name comes first."""
    if not isinstance(source, str | os.PathLike):
        return type(source) is int
    text = os.fspath(source)
    is_file = os.path.isfile(text) or os.path.isdir(text)  # noqa: PTH112, PTH113 (these never raise)
    return not is_file and bool(_CAMERA.fullmatch(text) or _LIKE_ADDRESS.match(text))


def parse_address(source: str | os.PathLike[str] | int) -> Address:
    """No message quotes `source`."""
    text = (str(source) if isinstance(source, int) else os.fspath(source)).strip()
    if camera := _CAMERA.fullmatch(text):
        number = int(camera[1])
        return Address(f"camera-{number}", f"camera {number}", number)
    scheme, _, rest = text.partition("://")
    if (scheme := scheme.lower()) not in _SCHEMES:
        raise InputError(f"the source's address starts with none of {', '.join(_SCHEMES)} and ://", _EXAMPLE)
    readings = [match for pattern in (_STANDARD, _AS_TYPED) if (match := pattern.fullmatch(rest))]
    if not readings:
        raise InputError("the source's address has no host, or a wrong port", _EXAMPLE)
    if len({reading["login"] for reading in readings}) > 1:
        remedy = "Write each @ but the one before the host as %40, and a password's / ? and # as %2F, %3F and %23."
        raise InputError("it is not clear where the password in the source's address ends", remedy)
    login, host, rest = readings[0].group("login", "host", "rest")
    credentials = f"{quote(login, safe=':%', errors='surrogateescape')}@" if login else ""
    name = re.sub(r"[^\w.]+", "-", host).strip("-")
    return Address(name, f"{scheme}://{host}", f"{scheme}://{credentials}{host}{rest or ''}")
