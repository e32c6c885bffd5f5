"""What other programs print, made fit to show and to search."""

import re

# The last form is a colour code whose escape character was lost in a paste.
_ANSI = re.compile(r"\x1b\[[0-?]{0,40}[@-~]|\x1b\][^\a\x1b\n]{0,300}|\[(?:\d\d?;){1,4}\d\d?m\b|\[0m")
_CONTROLS = bytes(code for code in [*range(32), 127] if code not in b"\t\n")


def strip_ansi(text: str) -> str:
    """Without escape sequences or control characters, such as the NULs that ORT logs on Windows.

    Every line ends in a line feed.
    """
    lines = _ANSI.sub("", text.replace("\0", "")).replace("\r\n", "\n").replace("\r", "\n")
    return lines.encode(errors="replace").translate(None, _CONTROLS).decode()


def plain_text(text: str) -> str:
    return strip_ansi(text).strip()
