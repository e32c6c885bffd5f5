"""Showing a URL without the password or the key that it may hold."""

import hashlib
import re

_SCHEME = re.compile(r"\s*([a-z][a-z0-9+.-]+)://", re.IGNORECASE)
_PASSWORD_SETTING = re.compile(r"(pass(word|wd)?|pwd|pw)=[^&;/]*?(?=$|[&;/]|_\w+=)", re.IGNORECASE)
_HIDDEN = "***"


def split_scheme(text: str) -> tuple[str, str] | None:
    """The scheme in lower case and what follows `://`, or None for what is not a URL."""
    found = _SCHEME.match(text)
    return (found[1].lower(), text[found.end() :].strip()) if found else None


def may_hold_password(text: str) -> bool:
    """True also for a URL whose scheme was mistyped or left out."""
    return bool(re.search(r"\w://|^(\w+:/+)?[^/\\]+:(?![/\\]).*@|\?\w+=|^(?i:rtsp|rtmp|http)s?(:/|//)", text))


def without_secrets(url: str) -> str:
    """The scheme, the host and a tag, as in `rtsp://camera:554/#1a2b3c`.

    Any part of a path or a query can be a key, so the tag stands for both, and tells URLs apart.
    """
    if not (parts := split_scheme(url)):
        return _HIDDEN
    authority, tail = split_authority(parts[1])
    # A password with a bare /, ? or # makes its own start look like the host.
    host = _HIDDEN if ":" in authority and "@" in tail else authority.rpartition("@")[2]
    if not tail.strip("/"):
        return f"{parts[0]}://{host}"
    # Guesses can be tried against a digest. So it is short and slow, and no password goes into it.
    place = f"{host}{_PASSWORD_SETTING.sub('', tail)}".encode(errors="backslashreplace")
    return f"{parts[0]}://{host}/#{hashlib.pbkdf2_hmac('sha256', place, b'trtlab', 100_000, 3).hex()}"


def split_authority(rest: str) -> tuple[str, str]:
    """`user:password@host:port`, and what follows it."""
    authority = re.split(r"[/?#]", rest, maxsplit=1)[0]
    return authority, rest[len(authority) :]
