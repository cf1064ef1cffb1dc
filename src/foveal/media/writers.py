"""Files that grow frame by frame. Each takes its name when it is closed, so an interruption keeps what came before.

A live source may never be closed, so its files have their names from the start, and can be read as they grow.
"""

import os
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

import numpy as np

from foveal.core.files import PARTIAL_SUFFIX, writing
from foveal.geometry.arrays import Pixels
from foveal.media.video_sources import VideoSource

if TYPE_CHECKING:
    import av

# Browsers play all of these in an MP4. PyAV's wheels have the first.
_ENCODERS = {
    "libx264": {"preset": "veryfast", "crf": "20"},
    "libopenh264": {"b": "6M"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"},
}
# An index for each second makes all but the last second playable after a kill, and none of it stays in memory.
_FRAGMENTS = {"movflags": "empty_moov+default_base_moof+skip_trailer", "frag_duration": "1000000", "flush_packets": "1"}
_TICK = Fraction(1, 90_000)
_LONGEST_PAUSE = round(3600 / _TICK)
"""An MP4 cannot hold a frame for over 6.6 hours, and a camera may be off all night."""
_BT601, _LIMITED_RANGE = 6, 1


class _Growing:
    """Nothing is made before the first write."""

    def __init__(self, path: Path, *, live: bool = False) -> None:
        self.path, self._live = path, live
        self._partial = path.absolute().with_name(path.name + ("" if live else PARTIAL_SUFFIX))


class GrowingText(_Growing):
    """Lines, below a `header`. A live file is added to, if it is there."""

    def __init__(self, path: Path, header: bytes = b"", *, live: bool = False) -> None:
        super().__init__(path, live=live)
        self._header = header
        self._file: BinaryIO | None = None

    def write(self, lines: bytes) -> None:
        with writing(self.path):
            self._file = self._file or self._open()
            self._file.write(lines)
            self._file.flush()

    def close(self) -> None:
        if self._file is not None:
            with writing(self.path):
                self._file.close()
                self._partial.replace(self.path)

    def _open(self) -> BinaryIO:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        file = self._partial.open("a+b" if self._live else "w+b")
        if not file.tell():
            file.write(self._header)
            return file
        file.seek(-1, os.SEEK_END)
        if file.read() != b"\n":  # A power cut or a full disk tore the last line, which must not spoil the next.
            file.write(b"\n")
        return file


class GrowingVideo(_Growing):
    """An MP4 that a browser plays. Frames are scaled to the first one's size."""

    def __init__(self, path: Path, frame_rate: float, *, live: bool = False) -> None:
        super().__init__(path, live=live)
        self._frame_rate = Fraction(frame_rate).limit_denominator(1001)
        self._stream: av.VideoStream | None = None
        self._last_tick, self._ticks_cut = -1, 0

    @classmethod
    def of(cls, source: VideoSource, folder: Path) -> "GrowingVideo":
        """With the source's name and frame rate."""
        return cls(folder / f"{source.name}.mp4", source.frame_rate, live=source.is_live)

    def write(self, pixels: Pixels, seconds: float) -> None:
        import av

        # Colour is stored for blocks of 2 x 2 pixels, so an odd side repeats its last line.
        height, width = pixels.shape[:2]
        if height % 2 or width % 2:
            pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        with writing(self.path):
            self._stream = stream = self._stream or self._open(*pixels.shape[:2])
            frame = av.VideoFrame.from_ndarray(pixels, format="rgb24")
            frame = frame.reformat(stream.width, stream.height, "yuv420p", dst_color_range=_LIMITED_RANGE)
            frame.pts, frame.time_base = self._next_tick(seconds), _TICK
            self._mux(stream, frame)

    def close(self) -> None:
        if self._stream is not None:
            with writing(self.path):
                with self._stream.container:
                    self._mux(self._stream, None)
                self._partial.replace(self.path)

    def _next_tick(self, seconds: float) -> int:
        pause = round(seconds / _TICK) - self._ticks_cut - self._last_tick
        self._ticks_cut += max(0, pause - _LONGEST_PAUSE)
        self._last_tick += min(max(1, pause), _LONGEST_PAUSE)
        return self._last_tick

    def _open(self, height: int, width: int) -> "av.VideoStream":
        import av

        encoder = next((name for name in _ENCODERS if name in av.codecs_available), "mpeg4")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        layout = _FRAGMENTS if self._live else {"movflags": "+faststart"}
        container = av.open(str(self._partial), "w", format="mp4", container_options=layout)
        holds_back = self._live and encoder == "libx264"
        options = _ENCODERS.get(encoder, {}) | ({"tune": "zerolatency"} if holds_back else {})
        stream = cast("av.VideoStream", container.add_stream(encoder, self._frame_rate, options))
        stream.height, stream.width, stream.pix_fmt = height, width, "yuv420p"
        codec = stream.codec_context
        # Untagged, a large picture would be shown with BT.709's matrix, which is not the one that made it.
        codec.time_base, codec.colorspace, codec.color_range = _TICK, _BT601, _LIMITED_RANGE
        return stream

    def _mux(self, stream: "av.VideoStream", frame: "av.VideoFrame | None") -> None:
        for packet in stream.encode(frame):
            packet.duration = packet.duration or round(1 / (self._frame_rate * _TICK))
            cast("av.container.OutputContainer", stream.container).mux(packet)
