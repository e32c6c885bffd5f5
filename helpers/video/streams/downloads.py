"""Reading a URL over HTTP as a file that resumes where it broke off."""

import os
import ssl
import threading
import warnings
from http.client import responses
from urllib.parse import unquote_to_bytes, urlsplit

import requests
from requests.auth import AuthBase, HTTPBasicAuth, HTTPDigestAuth
from urllib3.exceptions import HTTPError, InsecureRequestWarning

from helpers.video.streams.tls import Tls, refusal

SILENCE_SECONDS = 10
RETRY_PAUSES = (0.25, 0.5, 1, 2, 4, 8)
_BUSY_STATUSES = (408, 425, 429, 500, 502, 503, 504)
_CHUNK_BYTES = 2**16
_SAMPLE_BYTES = 4096


class FetchError(Exception):
    """Its message is a cause, and never holds the URL."""

    def __init__(self, cause: str, *, may_pass: bool = False) -> None:
        super().__init__(cause)
        self.may_pass = may_pass


class Client:
    """One source's requests. Its password goes only to its own server, and only once that asks for one."""

    def __init__(self, url: str, tls: Tls, closed: threading.Event) -> None:
        self._given, self._tls, self.closed = urlsplit(url), tls, closed
        self._auth: AuthBase | None = None
        self._has_connected = False
        self._session = requests.Session()
        self._session.headers["Accept-Encoding"] = "identity"
        adapter = requests.adapters.HTTPAdapter()
        adapter.poolmanager.connection_pool_kw.update(ssl_context=tls.context(), server_hostname=tls.hostname)
        self._session.mount("https://", adapter)
        if not tls.verify:
            warnings.simplefilter("ignore", InsecureRequestWarning)

    def get(self, url: str, first_byte: int, last_byte: int | None) -> requests.Response:
        headers = {"Range": f"bytes={first_byte}-{'' if last_byte is None else last_byte}"}
        try:
            response = self._request(url, headers)
            if response.status_code == 401 and "@" in self._given.netloc and self._is_own(response.url):
                response.close()
                user, password = (
                    unquote_to_bytes(p or "") for p in (self._given.username, self._given.password)
                )
                if "digest" in response.headers.get("WWW-Authenticate", "").lower():
                    self._auth = HTTPDigestAuth(*(part.decode(errors="replace") for part in (user, password)))
                else:
                    self._auth = HTTPBasicAuth(user, password)
                response = self._request(response.url, headers)
        except (OSError, ValueError, HTTPError) as error:
            raise _fetch_error(error, may_pass=self._has_connected) from None
        self._has_connected = True
        if not response.ok:
            response.close()
            status = response.status_code
            cause = f"the server answered {status} {responses.get(status, '')}".strip()
            raise FetchError(cause, may_pass=status in _BUSY_STATUSES)
        return response

    def _request(self, url: str, headers: dict[str, str]) -> requests.Response:
        """By itself, requests would send the password unasked, and answer any server's challenge."""
        for _ in range(self._session.max_redirects):
            parts, is_own = urlsplit(url), self._is_own(url)
            response = self._session.get(
                parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl() if is_own else url,
                headers=headers,
                auth=self._auth if is_own else None,
                verify=self._tls.verify and self._tls.bundle,
                timeout=SILENCE_SECONDS,
                stream=True,
                allow_redirects=False,
            )
            if not response.next:
                return response
            url = str(response.next.url)
        raise FetchError("it redirects in a circle")

    def _is_own(self, url: str) -> bool:
        return not self._session.should_strip_auth(self._given.geturl(), url)

    def close(self) -> None:
        self._session.close()


def _fetch_error(error: BaseException, *, may_pass: bool) -> FetchError:
    """The libraries' own messages quote the URL. The system's, at the root, do not."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return FetchError(refusal(cause))
        if isinstance(cause, TimeoutError):
            return FetchError(f"it was silent for {SILENCE_SECONDS} s", may_pass=may_pass)
        if isinstance(cause, OSError) and isinstance(cause.errno, int) and cause.strerror:
            return FetchError(cause.strerror, may_pass=may_pass)
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, ValueError):
        return FetchError("it leads to an address that cannot be followed")
    return FetchError("the connection broke off", may_pass=may_pass)


class Download:
    """A file for FFmpeg to read. It ends early, with `error` set, once retrying has not helped.

    It does not raise after it has opened, since PyAV would deliver the exception to some later call.
    """

    def __init__(self, client: Client, url: str, span: range | None = None, *, retry: bool = True) -> None:
        self._client, self._url, self._span, self.retry = client, url, span, retry
        self.size: int | None = None
        self.error: FetchError | None = None
        self.head = self._tail = self._unread = b""
        self._next_byte = span.start if span else 0
        self._response: requests.Response | None = None
        while len(self._unread) < _SAMPLE_BYTES and (chunk := self._fetch()):
            self._unread += chunk
        if self.error and not self._unread:
            raise self.error
        self.head = self._unread[:_SAMPLE_BYTES]

    def read(self, count: int = _CHUNK_BYTES) -> bytes:
        data = self._unread or self._fetch()
        self._unread = data[count:]
        return data[:count]

    def read_all(self) -> bytes:
        content = b"".join(iter(self.read, b""))
        if self.error:
            raise self.error
        return content

    def extent(self) -> tuple[bytes, int]:
        return self.head, self.size or self.tell()

    def seekable(self) -> bool:
        return self._takes_ranges and self.size is not None

    def tell(self) -> int:
        return self._next_byte - len(self._unread)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        target = offset + (0, self.tell(), self.size or 0)[whence]
        if target < self.tell() and self.error and self.error.may_pass:
            self.error = None  # FFmpeg looks at a file's end first, and the start may still be there.
        if target != self.tell():
            self.close()
            self._next_byte, self._tail, self._unread = target, b"", b""
        return target

    def close(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response = None

    def _fetch(self) -> bytes:
        pauses = iter(RETRY_PAUSES if self.retry else ())
        while not self.error and (wanted := self._wanted()) > 0:
            try:
                was_open = self._response is not None
                if not was_open:
                    self._connect()
                if data := self._receive(wanted):
                    self._next_byte += len(data)
                    self._tail = (self._tail + data)[-_SAMPLE_BYTES:]
                    return data
                if self.size is None:
                    break
                if not was_open:
                    raise FetchError("the connection broke off", may_pass=True)
            except FetchError as error:
                pause = next(pauses, None) if error.may_pass else None
                if pause is None or self._client.closed.wait(pause):
                    self.error = error
            self.close()  # Also after a whole answer: a server may give less than the range asked for.
        return b""

    def _wanted(self) -> int:
        end = self._span.stop if self._span else self.size
        return _CHUNK_BYTES if end is None else min(_CHUNK_BYTES, end - self._next_byte)

    def _receive(self, count: int) -> bytes:
        assert self._response is not None
        try:
            return self._response.raw.read1(count, decode_content=True) or b""
        except (OSError, HTTPError) as error:
            raise _fetch_error(error, may_pass=True) from None

    def _connect(self) -> None:
        """Ask again for the last bytes that came, to see that it is still the same file."""
        start = self._next_byte - len(self._tail)
        response = self._response = self._client.get(self._url, start, self._span[-1] if self._span else None)
        self.url, self.content_type = response.url, response.headers.get("Content-Type", "").lower()
        self._takes_ranges = response.status_code == 206
        stated = response.headers.get("Content-Range" if self._takes_ranges else "Content-Length", "")
        stated = "" if "Content-Encoding" in response.headers else stated.rpartition("/")[2]
        size = int(stated) if stated.isdecimal() else None
        changed = FetchError("the file changed on the server")
        if self.size not in (None, size) and not self._span:
            raise changed
        self.size = size
        position, received = start if self._takes_ranges else 0, b""
        while position < self._next_byte:
            if not (data := self._receive(min(_CHUNK_BYTES, self._next_byte - position))):
                raise FetchError("the connection broke off", may_pass=True)
            expected = self.head[position : position + len(data)]
            if not (self._span or data.startswith(expected)):
                raise changed
            position, received = position + len(data), (received + data)[-_SAMPLE_BYTES:]
        if not received.endswith(self._tail):
            raise changed
