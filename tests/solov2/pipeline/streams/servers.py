"""Real servers on loopback: MediaMTX, and an HTTP server that can be told to misbehave."""

import io
import json
import socket
import ssl
import subprocess
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from itertools import count
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from PIL import Image

from helpers.base.children import child_process
from helpers.video import read_video
from helpers.video.streams.sources import stream_source

PASSWORD = "hunter2"
RATE = 20


def length_of(path):
    with read_video(path) as video:
        return sum(1 for _ in video.pictures())


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def numbered_frame(number, width=96):
    """Its brightness is its number, modulo 200, plus 20."""
    planes = np.full((96, width), 128, np.uint8)
    planes[:64] = number % 200 + 20
    frame = av.VideoFrame.from_ndarray(planes, "yuv420p")
    frame.pts = number
    return frame


def encode(file, numbers, format=None, **muxing):
    with av.open(file, "w", format, container_options=muxing) as output:
        if output.format.name == "webm":
            stream = output.add_stream("libvpx-vp9", RATE, {"lossless": "1"}, width=96, height=64)
        else:
            stream = output.add_stream("libx264", RATE, {"g": "10", "qp": "0"}, width=96, height=64)
        for number in numbers:
            output.mux(stream.encode(numbered_frame(number)))
        output.mux(stream.encode(None))


class Certificate(NamedTuple):
    file: Path
    key: Path

    @classmethod
    def make(cls, folder, name):
        """Self-signed, as a camera's is."""
        key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        host = x509.IPAddress(ip_address(name)) if name[0].isdigit() else x509.DNSName(name)
        day = timedelta(1)
        builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
        signed = builder.add_extension(x509.SubjectAlternativeName([host]), False).sign(key, hashes.SHA256())
        made, pem = cls(folder / f"{name}.pem", folder / f"{name}.key"), serialization.Encoding.PEM
        made.file.write_bytes(signed.public_bytes(pem))
        made.key.write_bytes(
            key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        )
        return made

    def context(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.file, self.key)
        return context


class Camera:
    """MediaMTX with a password, and one stream of `numbered_frame`s."""

    def __init__(self, folder, certificate):
        with ExitStack() as stack:
            self.ports = {
                scheme: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for scheme in ("rtsp", "rtsps", "rtmp", "rtmps", "http")
            }
        self.port, self.url = self.ports["rtsp"], self.url_of("rtsp")
        self.name = stream_source(self.url).name
        user = {"user": "admin", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
        settings = dict.fromkeys(("webrtc", "srt"), False) | {
            "rtspTransports": ["tcp"],
            "authInternalUsers": [user],
            "paths": {"live/door": {}},
        }
        for scheme, port in self.ports.items():
            settings[f"{scheme.replace('http', 'hls')}Address"] = f"127.0.0.1:{port}"
        for scheme in ("rtsp", "rtmp"):
            settings[f"{scheme}Encryption"] = "optional"
            settings[f"{scheme}ServerCert"], settings[f"{scheme}ServerKey"] = map(str, certificate)
        self._settings = folder / "mediamtx.yml"
        self._settings.write_text(json.dumps(settings))
        self._running = ExitStack()

    def url_of(self, scheme):
        place = f"127.0.0.1:{self.ports[scheme]}/live/door"
        if scheme.startswith("rtmp"):
            return f"{scheme}://{place}?user=admin&pass={PASSWORD}"
        return f"{scheme}://admin:{PASSWORD}@{place}{'/index.m3u8' * (scheme == 'http')}"

    def switch_on(self, width=96):
        options = {"stdout": subprocess.PIPE, "text": True}
        server = self._running.enter_context(child_process(["mediamtx", self._settings], **options))
        assert any("[HLS] listener opened" in line for line in server.stdout)
        sending, off = threading.Event(), threading.Event()
        sender = threading.Thread(target=self._send, args=(width, sending, off))
        sender.start()
        self._running.callback(sender.join)
        self._running.callback(off.set)
        assert sending.wait(60)

    def switch_off(self):
        self._running.close()

    def _send(self, width, sending, off):
        with av.open(self.url, "w", "rtsp", options={"rtsp_transport": "tcp"}) as output:
            settings = {"tune": "zerolatency", "g": "5", "qp": "0", "preset": "ultrafast"}
            stream = output.add_stream("libx264", RATE, settings, width=width, height=64)
            for number in count():
                output.mux(stream.encode(numbered_frame(number, width)))
                sending.set()
                if off.wait(1 / RATE):
                    return


class Files(BaseHTTPRequestHandler):
    """The current folder, and /mjpeg, which breaks off after six frames."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        name, web = self.path.partition("?")[0][1:], self.server
        web.requests[name] += 1
        web.authorizations.append(given := self.headers.get("Authorization"))
        fault = next(web.faults.get(name, iter(())), None)
        with suppress(OSError):
            if web.challenge and not given:
                self.answer(401, {"WWW-Authenticate": web.challenge, "Content-Length": 0})
            elif name in web.redirects:
                self.answer(302, {"Location": web.redirects[name], "Content-Length": 0})
            elif name == "mjpeg":
                self.send_pictures()
            elif isinstance(fault, int) or not Path(name).exists():
                self.answer(fault or 404, {"Content-Length": 0})
            else:
                self.send_file(fault if isinstance(fault, bytes) else Path(name).read_bytes(), fault)

    def answer(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, content, fault):
        size, start, end = len(content), 0, len(content)
        if self.server.style == "ranges":
            first, last = self.headers["Range"].removeprefix("bytes=").split("-")
            start, end = int(first), int(last or size - 1) + 1
            self.answer(
                206, {"Content-Range": f"bytes {start}-{end - 1}/{size}", "Content-Length": end - start}
            )
        elif self.server.style == "chunked":
            self.answer(200, {"Transfer-Encoding": "chunked"})
        else:
            self.answer(200, {"Content-Length": size})
        breaks = isinstance(fault, float)
        body = content[start : int(size * fault) if breaks else end]
        if self.server.style == "chunked":
            body = b"%x\r\n%s\r\n%s" % (len(body), body, b"" if breaks else b"0\r\n\r\n")
        self.wfile.write(body)

    def send_pictures(self):
        self.answer(200, {"Content-Type": "multipart/x-mixed-replace; boundary=next"})
        Image.fromarray(self.server.picture).save(picture := io.BytesIO(), "jpeg")
        head = f"--next\r\nContent-Type: image/jpeg\r\nContent-Length: {picture.tell()}\r\n\r\n"
        for _ in range(6):
            self.wfile.write(head.encode() + picture.getvalue() + b"\r\n")
            time.sleep(0.1)

    def log_message(self, *_):
        pass


@contextmanager
def serving(picture=None, certificate=None):
    """`faults` has an iterator for a file, an item a request: a status, the share to send, or other bytes."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Files) as web:
        if certificate:
            web.socket = certificate.context().wrap_socket(web.socket, server_side=True)
        web.url = f"{'https' if certificate else 'http'}://127.0.0.1:{web.server_port}"
        web.style, web.challenge, web.picture = "plain", None, picture
        web.faults, web.redirects, web.requests, web.authorizations = {}, {}, Counter(), []
        threading.Thread(target=web.serve_forever, args=(0.02,)).start()
        try:
            yield web
        finally:
            web.shutdown()
