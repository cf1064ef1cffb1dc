"""Cameras on the loopback address: MJPEG and MPEG-TS over HTTP, and H.264 over RTSP."""

import base64
import io
import socketserver
import struct
import threading
import time
from contextlib import suppress
from itertools import count

import av
import cv2

PASSWORD, TOKEN = "s3cr3t#pw/!", "t0k3n-value"
_AUTHORIZATION = "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
_SDP = "v=0\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=control:video\r\n"


class Camera(socketserver.ThreadingTCPServer):
    """Films `scene(frame)` from the first request on, `speed` times as fast as life, and wants a password.

    `kind` is mjpeg, ts or rtsp. `connections` has the frames that each connection gets before it is cut; the one after
    the last is never cut. With `content`, it serves those bytes as a file.
    """

    daemon_threads = True

    def __init__(self, kind, scene=None, rate=25, connections=(), speed=1, content=None):
        super().__init__(("127.0.0.1", 0), _Rtsp if kind == "rtsp" else _Http)
        self.kind, self.scene, self.rate, self.speed, self.content = kind, scene, rate, speed, content
        self.lengths, self.frame, self.closed = iter(connections), 0, threading.Event()
        self.shown = f"{'rtsp' if kind == 'rtsp' else 'http'}://127.0.0.1:{self.server_address[1]}"
        self.name = f"127.0.0.1-{self.server_address[1]}"
        self.url = self.shown.replace("://", f"://admin:{PASSWORD}@") + f"/live/{TOKEN}?key={TOKEN}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def server_close(self):
        self.closed.set()
        self.shutdown()
        super().server_close()

    def pictures(self):
        """Those of one connection, each at its time. The scene waits during a break."""
        started, length = time.monotonic(), next(self.lengths, None)
        for index in count() if length is None else range(length):
            if self.closed.wait(max(0, started + index / self.rate / self.speed - time.monotonic())):
                return
            self.frame += 1
            if (pixels := self.scene(self.frame)) is None:  # It falls silent, but keeps the line open.
                self.closed.wait()
                return
            yield pixels

    def packets(self, container):
        """H.264, with timestamps that start anew."""
        stream = container.add_stream("libx264", self.rate, {"tune": "zerolatency", "preset": "ultrafast", "qp": "12"})
        for index, pixels in enumerate(self.pictures()):
            if not index:
                stream.height, stream.width = pixels.shape[:2]
            yield from stream.encode(av.VideoFrame.from_ndarray(pixels))


class _Handler(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, av.FFmpegError):
            self.serve()

    def request_read(self):
        """The method and the headers."""
        method = self.rfile.readline().decode().partition(" ")[0]
        lines = iter(lambda: self.rfile.readline().decode().strip(), "")
        return method, {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}

    def say(self, *lines):
        self.wfile.write("".join(f"{line}\r\n" for line in (*lines, "")).encode())


class _Http(_Handler):
    def serve(self):
        if self.request_read()[1].get("authorization") != _AUTHORIZATION:
            self.say("HTTP/1.0 401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"', "Content-Length: 0")
        elif self.server.content is not None:
            self.say("HTTP/1.0 200 OK", f"Content-Length: {len(self.server.content)}")
            self.wfile.write(self.server.content)
        elif self.server.kind == "mjpeg":
            self.say("HTTP/1.0 200 OK", "Content-Type: multipart/x-mixed-replace; boundary=frame")
            for pixels in self.server.pictures():
                jpeg = cv2.imencode(".jpg", pixels[..., ::-1])[1].tobytes()
                self.say("--frame", "Content-Type: image/jpeg", f"Content-Length: {len(jpeg)}")
                self.wfile.write(jpeg + b"\r\n")
        else:
            self.say("HTTP/1.0 200 OK", "Content-Type: video/mp2t")
            with av.open(self.wfile, "w", format="mpegts", container_options={"flush_packets": "1"}) as container:
                for packet in self.server.packets(container):
                    container.mux(packet)


class _Rtsp(_Handler):
    """H.264 over the connection itself (RFC 2326 and 6184), with each NAL unit in one packet."""

    def serve(self):
        method = None
        while method not in ("PLAY", ""):
            method, headers = self.request_read()
            common = f"CSeq: {headers.get('cseq')}", "Session: 1"
            if headers.get("authorization") != _AUTHORIZATION:
                self.say("RTSP/1.0 401 Unauthorized", common[0], 'WWW-Authenticate: Basic realm="camera"')
                method = method and None
            elif method == "DESCRIBE":
                self.say("RTSP/1.0 200 OK", *common, "Content-Type: application/sdp", f"Content-Length: {len(_SDP)}")
                self.wfile.write(_SDP.encode())
            else:
                self.say("RTSP/1.0 200 OK", *common, "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
        numbers = count()
        for packet in self.server.packets(av.open(io.BytesIO(), "w", format="h264")) if method else ():
            units = [unit.rstrip(b"\0") for unit in bytes(packet).split(b"\0\0\1")[1:]]
            for left, unit in zip(reversed(range(len(units))), units, strict=True):
                stamp = round(packet.pts * packet.time_base * 90_000)
                header = struct.pack(">BBHII", 0x80, 96 | (not left) << 7, next(numbers) % 65536, stamp, 1)
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(header + unit)) + header + unit)
