"""Following an HLS playlist, and joining its segments into byte streams for FFmpeg."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from functools import lru_cache
from itertools import chain, groupby
from typing import Any
from urllib.parse import urljoin

import m3u8
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from helpers.video.streams.downloads import Client, Download, FetchError

_LIVE_START_SEGMENTS = 3  # From the end, as the standard asks.
_SILENCE_SECONDS = 30
_AUDIO_CODECS = ("mp4a", "ac-3", "ec-3", "opus", "flac")


def is_playlist(download: Download) -> bool:
    return b"#EXTM3U" in download.head[:16]


class Part:
    """The segments between two discontinuities, as a file."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._unread = filter(None, chunks), memoryview(b"")
        self._head, self._position = b"", 0

    def read(self, count: int) -> bytes:
        self._unread = self._unread or memoryview(next(self._chunks, b""))
        data, self._unread = bytes(self._unread[:count]), self._unread[count:]
        self._head, self._position = self._head or data, self._position + len(data)
        return data

    def extent(self) -> tuple[bytes, int]:
        return self._head, self._position


class Playlist:
    """It keeps its place, so that no segment is played twice after a break.

    `lose` hears of each segment that could not be had, and of the cause.
    """

    def __init__(self, client: Client, lose: Callable[[str, str], None]) -> None:
        self._client, self._lose = client, lose
        self.is_live = True
        """False from the moment that the playlist states its end."""
        self._next_number: int | None = None
        self._discontinuities = 0
        self._cached = lru_cache(8)(self._fetch)  # For keys and initialization sections.

    def parts(self, download: Download) -> Iterator[Part]:
        """Until the playlist ends, stands still, or can no longer be loaded."""
        playlist, url = _parse(download), download.url
        if playlist.playlists:
            variant = next(filter(_has_video, playlist.playlists), playlist.playlists[0])
            playlist = _parse(Download(self._client, url := variant.absolute_uri))
        for (_, start), alike in groupby(self._contents(playlist, url), lambda content: content[:2]):
            yield Part(chain([start], (data for *_, data in alike)))

    def _contents(self, playlist: m3u8.M3U8, url: str) -> Iterator[tuple[int, bytes, bytes]]:
        """For each segment: the discontinuities so far, its initialization section and its own bytes."""
        failures = 0
        for segment, span in self._segments(playlist, url):
            if segment.discontinuity:
                self._start_anew()
            if segment.gap_tag:
                continue
            try:
                # A server that has gone is not waited for at each of a thousand segments.
                data = self._decrypted(self._fetch(segment.absolute_uri, span, failures < 2), segment)
                start = b""
                if section := segment.init_section:
                    start = self._cached(section.absolute_uri, _span(section.byterange, 0))
                    start = start if b"moov" in start else self._decrypted(start, segment)
                _check_segment(data, is_mp4=b"moov" in start)
            except (FetchError, ValueError) as error:
                if self._client.closed.is_set():
                    return
                failures += 1
                cause = str(error) if isinstance(error, FetchError) else "the segment is malformed"
                if self.is_live and failures > _LIVE_START_SEGMENTS:
                    return
                self._lose(f"segment {segment.media_sequence} ({segment.duration or 0:.2f} s)", cause)
            else:
                failures = 0
                yield self._discontinuities, start, data

    def _segments(self, playlist: m3u8.M3U8, url: str) -> Iterator[tuple[Any, range | None]]:
        with suppress(FetchError, ValueError):
            last_news = time.monotonic()
            while True:
                self.is_live = not (playlist.is_endlist or playlist.playlist_type == "vod")
                first = playlist.media_sequence or 0
                segments = [entry for entry in playlist.segments if entry.uri]  # Not the unfinished one.
                end = first + len(segments)
                # A cache may serve a playlist that is a little old. Further back, the server has restarted.
                if self._next_number is None or self._next_number > end + 2:
                    self._next_number = max(first, end - _LIVE_START_SEGMENTS) if self.is_live else first
                    self._start_anew()
                span = None
                for segment in segments:
                    span = _span(segment.byterange, span.stop if span else 0)
                    if segment.media_sequence >= self._next_number:
                        self._next_number = segment.media_sequence + 1
                        yield segment, span
                        last_news = time.monotonic()
                pause = max(playlist.target_duration or 0, 1) / 2
                is_stalled = time.monotonic() - last_news > max(_SILENCE_SECONDS, 6 * pause)
                if not self.is_live or is_stalled or self._client.closed.wait(pause):
                    return
                playlist = _parse(Download(self._client, url, retry=False))
                if (missed := (playlist.media_sequence or 0) - self._next_number) > 0:
                    self._lose(f"{missed} of its segments", "they left the playlist before they were read")

    def _start_anew(self) -> None:
        self._discontinuities += 1
        self._cached.cache_clear()

    def _fetch(self, url: str, span: range | None = None, retry: bool = True) -> bytes:
        with closing(Download(self._client, url, span, retry=retry)) as download:
            return download.read_all()

    def _decrypted(self, data: bytes, segment: Any) -> bytes:
        if not (key := segment.key) or key.method == "NONE":
            return data
        if key.method != "AES-128" or not key.uri:
            raise FetchError("of HLS's kinds of encryption, only AES-128 is read")
        vector = (int(key.iv, 16) if key.iv else segment.media_sequence).to_bytes(16)
        cipher = Cipher(algorithms.AES(self._cached(key.absolute_uri)), modes.CBC(vector)).decryptor()
        padded = cipher.update(data) + cipher.finalize()
        return padded and padded[: -padded[-1]]


def _parse(download: Download) -> m3u8.M3U8:
    with closing(download):
        text = download.read_all().decode("utf-8-sig", errors="replace")
    with suppress(ValueError, LookupError, TypeError):
        if is_playlist(download):
            return m3u8.M3U8(text, base_uri=urljoin(download.url, "."))
    raise FetchError("its playlist is malformed")


def _check_segment(data: bytes, *, is_mp4: bool) -> None:
    """FFmpeg would step over such a segment in silence, and in MP4 over all that follow it."""
    if not data or (not is_mp4 and data.lstrip().startswith((b"<", b"{"))):
        raise FetchError("the server sent no video for it")
    end = 0
    # Each box starts with its size. The sizes 0 and 1 say that it is not stated there.
    while is_mp4 and end < len(data) and (size := int.from_bytes(data[end : end + 4])) > 1:
        end += size
    if end > len(data):
        raise FetchError("it is cut short, or is not video")


def _has_video(variant: Any) -> bool:
    codecs = (variant.stream_info.codecs or "").lower().split(",")
    return not all(codec.strip().startswith(_AUDIO_CODECS) for codec in codecs)


def _span(byterange: str | None, following: int) -> range | None:
    """From `length@offset`. With no offset, it follows the segment before."""
    if not byterange:
        return None
    length, _, offset = byterange.partition("@")
    start = int(offset or following)
    return range(start, start + int(length))
