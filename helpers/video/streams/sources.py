"""Telling a stream's URL or a camera from a file's name."""

import os
import re
import sys
from dataclasses import dataclass, field
from urllib.parse import quote, urlsplit

from helpers.base.urls import may_hold_password, split_authority, split_scheme, without_secrets
from helpers.errors import InputError
from helpers.video.streams.tls import Tls

_SCHEMES = ("rtsp", "rtsps", "http", "https", "rtmp", "rtmps")
_LINUX_CAMERA = re.compile(r"/dev/video\d+")


@dataclass(frozen=True)
class Source:
    name: str
    """Safe to print and to store."""
    address: str = field(repr=False)
    format: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    tls: Tls = field(default_factory=Tls)

    @property
    def url(self) -> str:
        """The address for Python's parser, which would refuse a password with a bracket, and quote it."""
        scheme, rest = split_scheme(self.address) or ("", "")
        login = split_authority(rest)[0].rpartition("@")[0]
        return scheme and f"{scheme}://{quote(os.fsencode(login), safe='%:')}{rest[len(login) :]}"

    @property
    def stem(self) -> str:
        """For a file's name."""
        return "-".join(re.findall(r"\w+", self.name.partition("://")[2] or self.name))[-80:] or "stream"


def stream_source(text: str) -> Source | None:
    """None for the name of a file or a folder."""
    if parts := split_scheme(text):
        return _network_source(*parts)
    if _LINUX_CAMERA.fullmatch(os.path.realpath(text)):
        return Source(text, text, "v4l2")
    if os.path.lexists(text):
        return None
    if text.startswith("camera:") or text.isdecimal():
        return _camera(text.removeprefix("camera:"))
    if may_hold_password(text):
        raise InputError("An input is neither a file nor a URL, which starts with such as rtsp://.")
    return None


def _network_source(scheme: str, rest: str) -> Source:
    url = f"{scheme}://{rest}"
    if scheme not in _SCHEMES:
        raise InputError(f"A stream's URL starts with one of {', '.join(_SCHEMES)}, not {scheme}.")
    host = split_authority(rest)[0].rpartition("@")[2]
    try:
        # FFmpeg would take the start of a password with a bare slash for a host's name, and look it up.
        is_valid = re.fullmatch(r"(\[.+\]|[^:\[\]]+)(:\d+)?", host) and urlsplit(f"//{host}").port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise InputError(
            "The URL has no valid host and port. In a password, write / as %2F, ? as %3F and # as %23."
        )
    # Over UDP, a busy machine loses packets, and the picture smears.
    options = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"} if "rtsp" in scheme else {}
    return Source(without_secrets(url), url, None, options)


def _camera(which: str) -> Source:
    name = f"camera:{which}"
    if sys.platform == "darwin":
        return Source(name, f"{which}:none", "avfoundation", {"framerate": "30"})
    if sys.platform == "win32":
        return Source(name, f"video={which}", "dshow")
    return Source(name, f"/dev/video{which}", "v4l2")
