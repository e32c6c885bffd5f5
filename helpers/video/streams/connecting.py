"""Opening a source, and finding out whether it is live."""

import shutil
import socket
import ssl
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from tempfile import TemporaryFile
from typing import Any
from urllib.parse import urlsplit

import av

from helpers.errors import InputError
from helpers.video.reading import DECODER_LIMIT, VideoReader
from helpers.video.streams.downloads import SILENCE_SECONDS, Client, Download, FetchError
from helpers.video.streams.hls import Playlist, is_playlist
from helpers.video.streams.sources import Source
from helpers.video.streams.tls import refusal

_OPTIONS = DECODER_LIMIT | {"analyzeduration": str(av.time_base)}
_TLS_PORTS = {"rtsps": 322, "rtmps": 443}


class Connector:
    """What the first connection shows holds for all. `lose` hears of what could not be fetched."""

    def __init__(self, source: Source, closed: threading.Event, lose: Callable[[str], None]) -> None:
        self._source, self._lose = source, lose
        self.is_live = False
        self.states_its_end = False
        """With neither, it looks like a file, but nothing proves that it could be read again."""
        self.is_segmented = False
        self._is_known = False
        self._last_cause = "its playlist is empty"
        self._client = Client(source.url, source.tls, closed)
        self._playlist = Playlist(self._client, self._lose_segment)

    @property
    def goes_on(self) -> bool:
        """Whether the end of a connection is only a break."""
        return self.is_live and self._playlist.is_live

    def connect(self) -> Generator[VideoReader, None, None]:
        """One video, or for HLS one between each two discontinuities. Each is closed before the next."""
        try:
            if self._source.address.startswith(("http://", "https://")):
                yield from self._over_http()
            else:
                yield from self._through_ffmpeg()
        except (FetchError, av.FFmpegError) as error:
            cause = error.strerror if isinstance(error, av.FFmpegError) else error
        else:
            return
        # Raised out here, so that it carries no trace of FFmpeg's error, which quotes the whole URL.
        raise InputError(f"{self._source.name} cannot be opened: {cause}.")

    def close(self) -> None:
        self._client.close()

    def _through_ffmpeg(self) -> Iterator[VideoReader]:
        source, start = self._source, time.monotonic()
        url = urlsplit(source.url)
        if url.scheme == "rtmps" and "@" in url.netloc and source.tls.verify:
            raise FetchError(
                "FFmpeg sends an RTMPS login over a second connection, whose certificate it does not check. "
                "Give the login in the query, if the server takes that, or turn the check off with --insecure"
            )
        # Plain RTSP gets these too, since it may redirect to RTSPS.
        options = _OPTIONS | source.options | (source.tls.ffmpeg_options() if url.scheme else {})
        try:
            container = av.open(
                source.address,
                "r",
                source.format,
                options,
                timeout=SILENCE_SECONDS,
                metadata_errors="replace",
            )
        except av.FFmpegError:
            if time.monotonic() - start > SILENCE_SECONDS:  # RTSP reports a silence as invalid data.
                raise FetchError(f"it gave no video in {SILENCE_SECONDS} s") from None
            if url.scheme in _TLS_PORTS:
                self._explain_certificate()
            raise
        with container:
            has_end = not source.format and bool(container.duration)
            yield self._settled(VideoReader(container, source.name), live=not has_end, has_end=has_end)

    def _explain_certificate(self) -> None:
        """FFmpeg calls a refused certificate an I/O error. A handshake of our own gives the reason."""
        url, tls = urlsplit(self._source.url), self._source.tls
        address = url.hostname, url.port or _TLS_PORTS[url.scheme]
        with suppress(OSError), socket.create_connection(address, SILENCE_SECONDS) as plain:
            try:
                tls.context().wrap_socket(plain, server_hostname=tls.hostname or url.hostname).close()
            except ssl.SSLCertVerificationError as error:
                raise FetchError(refusal(error)) from None

    def _over_http(self) -> Iterator[VideoReader]:
        with ExitStack() as stack:
            download = Download(self._client, self._source.url, retry=not self.is_live)
            stack.callback(download.close)
            if is_playlist(download):
                yield from self._from_playlist(download)
                return
            file: Any = download
            is_multipart = download.content_type.startswith("multipart/")
            if _is_mp4_with_index_last(download.head) and not download.seekable():
                shutil.copyfileobj(download, file := stack.enter_context(TemporaryFile()))
                file.seek(0)
            download.retry &= not is_multipart
            try:
                container = stack.enter_context(_open(file, "mpjpeg" if is_multipart else None))
            except av.FFmpegError as error:
                raise download.error or error from None
            video = VideoReader(container, self._source.name, download.extent)
            is_live = container.format.name == "mpjpeg"
            has_end = not is_live and (download.size is not None or _states_length(video, download.head))
            is_live = is_live or not (self._is_known or has_end or self._starts_alike_again(video))
            self._settled(video, live=is_live, has_end=has_end)
            download.retry = not self.is_live
            yield video
            if download.error and not self.is_live and not self._client.closed.is_set():
                whole = f" of {download.size:,}" if download.size else ""
                self._lose(
                    f"{self._source.name} broke off after {download.tell():,}{whole} bytes, "
                    f"and the rest was lost: {download.error}."
                )

    def _starts_alike_again(self, video: VideoReader) -> bool:
        """A file starts with the same frame at each request, and a live stream has moved on."""
        first = video.peek()
        with (
            suppress(FetchError, InputError, av.FFmpegError),
            closing(Download(self._client, self._source.url, retry=False)) as download,
            _open(download) as container,
        ):
            again = VideoReader(container, self._source.name).peek()
            return not (first and again) or (first.pts, bytes(first)) == (again.pts, bytes(again))
        return True  # In doubt, no frame is dropped.

    def _from_playlist(self, download: Download) -> Iterator[VideoReader]:
        self.is_segmented = True
        for part in self._playlist.parts(download):
            with ExitStack() as stack:
                try:
                    container = stack.enter_context(_open(part))
                    video = VideoReader(container, self._source.name, part.extent)
                except (av.FFmpegError, InputError):
                    self._lose_segment("a part", "it holds no video")
                    continue
                yield self._settled(video, live=self._playlist.is_live, has_end=not self._playlist.is_live)
        if not self._is_known:
            raise FetchError(self._last_cause)

    def _lose_segment(self, which: str, cause: str) -> None:
        self._last_cause = cause
        self._lose(f"{self._source.name} lost {which}: {cause}.")

    def _settled(self, video: VideoReader, *, live: bool, has_end: bool) -> VideoReader:
        if not self._is_known:
            self._is_known, self.is_live, self.states_its_end = True, live, has_end
        if self.is_segmented or not self.states_its_end:
            video.expected_frames = None
        if self.is_live:
            video.reports_damage = False  # It starts between two keyframes, and ends with a break.
            video.stream.thread_count = 2  # Each thread delays the picture by a frame.
        if not (self.states_its_end or 1 <= video.rate <= 240):  # RTP's clock can pass for a frame rate.
            video.rate = Fraction(25)
        return video


def _open(file: Any, format: str | None = None) -> av.container.InputContainer:
    # What the file refers to, FFmpeg must not fetch by itself.
    return av.open(file, "r", format, _OPTIONS | {"protocol_whitelist": "none"}, metadata_errors="replace")


def _is_mp4_with_index_last(head: bytes) -> bool:
    return head[4:8] in (b"ftyp", b"free", b"wide", b"mdat") and b"moov" not in head.partition(b"mdat")[0]


def _states_length(video: VideoReader, head: bytes) -> bool:
    """A fragmented MP4, which has an `mvex` box, gives its first fragment's length."""
    container = video.stream.container
    assert isinstance(container, av.container.InputContainer)
    if container.format.name.startswith("mov"):
        return bool(video.stream.frames) and b"mvex" not in head
    return container.format.name.startswith(("matroska", "flv")) and bool(container.duration)
