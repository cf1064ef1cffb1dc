"""How much a server takes on, and its refusals."""

from dataclasses import dataclass, fields
from http import HTTPStatus
from numbers import Real

from foveal.core.errors import FovealError, InputError
from foveal.media.images import ImageTooLargeError, read_extent

_LONGEST_SIDE = 65_535
_BYTES_PER_PIXEL = 8
"""Of four 16-bit channels. A TIFF can hold thousands."""


class Refusal(FovealError):
    """A request that is answered with a status other than 400, which is that of an `InputError`."""

    def __init__(self, status: HTTPStatus, cause: str, remedy: str = "", file: str | None = None) -> None:
        super().__init__(cause, remedy, file)
        self.status = status


def status_of(error: FovealError) -> HTTPStatus:
    if isinstance(error, Refusal):
        return error.status
    if isinstance(error, ImageTooLargeError):
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
    return HTTPStatus.BAD_REQUEST if isinstance(error, InputError) else HTTPStatus.INTERNAL_SERVER_ERROR


@dataclass(frozen=True)
class Limits:
    max_mb: float
    max_megapixels: float
    queue: int
    """Requests that are being received, are waiting or are being answered."""

    def __post_init__(self) -> None:
        for field in fields(self):
            if not (isinstance(value := getattr(self, field.name), Real) and 0 < float(value) < float("inf")):
                raise InputError(f"--{field.name.replace('_', '-')} cannot be {value!r}", "Give a number above 0.")

    @property
    def max_bytes(self) -> int:
        return round(self.max_mb * 1e6)

    def require_bytes(self, count: int, name: str) -> None:
        if count > self.max_bytes:
            remedy = "Send less, or start the server with a higher --max-mb."
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"is over the limit of {self.max_mb:g} MB", remedy, name)

    def require_pixels(self, content: bytes, name: str) -> None:
        """Goes by the image's header, so that a small file which unpacks to a huge picture costs nothing."""
        height, width, nbytes = read_extent(name, content)
        most, remedy = self.max_megapixels * 1e6, "Scale it down, or start the server with a higher --max-megapixels."
        if height * width > most:
            cause = f"has {width:,} x {height:,} pixels, over the limit of {self.max_megapixels:g} megapixels"
        elif nbytes > _BYTES_PER_PIXEL * most:
            cause = f"unpacks to {nbytes / 1e6:,.0f} MB, over the limit of {_BYTES_PER_PIXEL * most / 1e6:,.0f} MB"
        elif max(height, width) > _LONGEST_SIDE:
            cause, remedy = f"has a side of over {_LONGEST_SIDE:,} pixels", "Cut it into parts."
        else:
            return
        raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, cause, remedy, name)
