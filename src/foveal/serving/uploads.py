"""What a request holds: its body, within the limit, and the image and options in it."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from http import HTTPStatus
from typing import NamedTuple

from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from foveal.core.errors import InputError, first_line, suggest
from foveal.inference.selection import require_score
from foveal.serving.limits import Limits, Refusal

_STALL_SECONDS = 30.0
_OPTIONS = ("score", "classes")
_HOW = "Send the file itself as the body, or as the form field `image`. With curl, that is -F image=@photo.jpg."


class Upload(NamedTuple):
    name: str
    content: bytes
    score: float | None
    classes: list[str]


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def read_body(request: Request, limits: Limits) -> bytes:
    return b"".join([chunk async for chunk in _chunks(request, limits)])


async def read_upload(request: Request, limits: Limits, known: Sequence[str]) -> Upload:
    """Options may be in the query or in the form. `known` are the model's classes."""
    options = request.query_params.multi_items()
    if media_type(request) == "multipart/form-data":
        name, content, fields = await _read_form(request, limits)
        options += fields
    else:
        name, content = "image", await read_body(request, limits)
    if not content:
        raise InputError("the request holds no image", _HOW)
    if unknown := [key for key, _ in options if key not in _OPTIONS]:
        raise InputError(f"there is no option {unknown[0]!r}", suggest(unknown[0], _OPTIONS))
    scores, lists = ([value for key, value in options if key == option and value] for option in _OPTIONS)
    classes = [part for names in lists for part in ([names] if names in known else map(str.strip, names.split(",")))]
    await asyncio.to_thread(limits.require_pixels, content, name)
    return Upload(name, content, _score(scores[-1]) if scores else None, classes)


async def _chunks(request: Request, limits: Limits) -> AsyncGenerator[bytes, None]:
    """A chunked body states no length, so what arrives is counted too."""
    limits.require_bytes(int(request.headers.get("content-length", 0)), "the request")
    stream, received = request.stream(), 0
    while True:
        try:
            async with asyncio.timeout(_STALL_SECONDS):
                chunk = await anext(stream, None)
        except (TimeoutError, ClientDisconnect):
            raise Refusal(HTTPStatus.REQUEST_TIMEOUT, "the body stopped arriving", "Send it again.") from None
        if chunk is None:
            return
        received += len(chunk)
        limits.require_bytes(received, "the request")
        yield chunk


async def _read_form(request: Request, limits: Limits) -> tuple[str, bytes, list[tuple[str, str]]]:
    """The image's name and content, and the other fields."""
    parser = MultiPartParser(request.headers, _chunks(request, limits), max_files=1)
    parser.spool_max_size = limits.max_bytes  # Users' pictures never reach the disk.
    try:
        form = await parser.parse()
    except (MultiPartException, ValueError) as error:
        raise InputError(f"the form cannot be read ({first_line(error)})", _HOW) from error
    try:
        if not isinstance(image := form.get("image"), UploadFile):
            raise InputError("the form has no file in a field named `image`", _HOW)
        fields = [(key, value) for key, value in form.multi_items() if isinstance(value, str)]
        return image.filename or "image", await image.read(), fields
    finally:
        await form.close()


def _score(text: str) -> float:
    try:
        score = float(text)
    except ValueError:
        raise InputError(f"a score of {text!r} is not a number", "Give one from 0 to 1, such as 0.3.") from None
    require_score(score)
    return score
