"""One unbroken connection to a camera or a stream."""

import ssl
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from foveal.core.errors import InputError
from foveal.geometry.arrays import Pixels
from foveal.media.images import MAX_PIXELS
from foveal.media.live.addresses import Address
from foveal.media.video import CONTAINERS, decode_around_damage, pixel_stretch, shown_pixels

if TYPE_CHECKING:
    import av

TIMEOUT_SECONDS = 10.0
_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg")
"""FFmpeg makes theirs up, as if they had 25 frames a second."""


class Picture(NamedTuple):
    timestamp: float | None
    pixels: Callable[[], Pixels]
    """Converts it to RGB, which a frame that is dropped is spared."""


class Connection(Protocol):
    frame_rate: float | None
    is_recording: bool
    """Whether it has an end, and waits for its reader, as a file on a web server does."""

    def pictures(self) -> Iterator[Picture | None]:
        """Until the connection ends or breaks. None stands for damage."""

    def close(self) -> None: ...


def connect(address: Address) -> Connection:
    return _Camera(address) if isinstance(address.target, int) else _Stream(address)


class _Stream:
    def __init__(self, address: Address) -> None:
        import av

        refusal = None
        try:
            with av.logging.Capture():  # FFmpeg's log quotes the address.
                self._container = av.open(
                    str(address.target), "r", options=_options(), metadata_errors="replace", timeout=TIMEOUT_SECONDS
                )
        except av.FFmpegError as error:
            refusal = _explained(error, address)
        if refusal:  # PyAV's error holds the address too, so it must not become this one's context.
            raise InputError(*refusal, address.shown)
        container = self._container
        if not container.streams.video or container.streams.video[0].codec_context is None:
            container.close()
            raise InputError("has no picture that can be decoded here", "Set the camera to H.264.", address.shown)
        self._stream = container.streams.video[0]
        self._stream.codec_context.options = {"max_pixels": str(MAX_PIXELS)}
        self._is_timed = container.format.name not in _WITHOUT_TIMESTAMPS
        self.frame_rate = float(self._stream.average_rate or self._stream.guessed_rate or 0) or None
        extent = container.duration if container.format.name == "rtsp" else container.size
        self.is_recording = self._is_timed and (extent or 0) > 0

    def pictures(self) -> Iterator[Picture | None]:
        import av

        with av.logging.Capture() as log:
            for frame in decode_around_damage(self._container, self._stream, [0.0]):
                log.clear()
                yield None if frame is None else self._picture(frame)

    def close(self) -> None:
        import av

        with av.logging.Capture():
            self._container.close()

    def _picture(self, frame: "av.VideoFrame") -> Picture:
        return Picture(
            frame.time if self._is_timed else None, partial(shown_pixels, frame, pixel_stretch(self._stream))
        )


class _Camera:
    """Through OpenCV, because PyAV's wheels have no camera drivers."""

    is_recording = False

    def __init__(self, address: Address) -> None:
        import cv2

        self._capture = cv2.VideoCapture(address.target)
        if not self._capture.isOpened():
            remedy = "Check that it is plugged in, that no other program has it, and that this one may use it."
            raise InputError("cannot be opened", remedy, address.shown)
        self.frame_rate = self._capture.get(cv2.CAP_PROP_FPS) or None

    def pictures(self) -> Iterator[Picture | None]:
        while (bgr := self._capture.read()[1]) is not None:
            yield Picture(None, partial(np.ascontiguousarray, bgr[..., ::-1], np.uint8))

    def close(self) -> None:
        self._capture.release()


def _options() -> dict[str, str]:
    options = {
        # A playlist would make the decoder open other addresses and files.
        "format_whitelist": ",".join((CONTAINERS, "rtsp", "flv", *_WITHOUT_TIMESTAMPS)),
        "protocol_whitelist": "http,https,httpproxy,tcp,tls,rtp,udp",
        "rtsp_flags": "prefer_tcp",  # Over UDP, a busy machine loses packets, which smears the picture.
        "allowed_media_types": "video",
        "analyzeduration": "500000",  # Microseconds. The frames that FFmpeg studies are late, and so are dropped.
        "tls_verify": "1",
    }
    authorities = ssl.get_default_verify_paths().cafile
    return options | ({"ca_file": authorities} if authorities else {})


def _explained(error: Exception, address: Address) -> tuple[str, str]:
    """The cause and the remedy, from the error's code alone."""
    import av

    if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
        return "refused the user name or the password", "Check them, and put the address in quotes."
    if isinstance(error, av.ExitError):
        return f"sent no video for {TIMEOUT_SECONDS:g} s", "Check the address, and that the camera is on."
    if isinstance(error, av.InvalidDataError | av.ArgumentError):
        return "is not a stream that can be read", "Name the address of the video itself, not of a page or a playlist."
    remedy = "Check the address, and that the camera is on."
    if address.shown.startswith(("https", "rtsps")):
        remedy += " If it signed its own certificate, name that file in the environment variable SSL_CERT_FILE."
    return f"cannot be opened ({getattr(error, 'strerror', '')})", remedy
