"""A log's text, from a file, a stream, bytes or an exception."""

import os
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path
from typing import BinaryIO

import charset_normalizer

from helpers.base.files import existing_file
from helpers.errors import InputError

LogSource = str | bytes | os.PathLike[str] | BaseException

LIMIT_MIB = 256
# What consoles write. Among all encodings, a few lines of text are too little to choose by.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_32", "gb18030", "cp932", "cp1252", "latin_1"]


def read_log(argument: str) -> str:
    """The text of a file or a pipe, or of standard input for `-`."""
    with nullcontext(sys.stdin.buffer) if argument == "-" else Path(argument).open("rb") as stream:
        text = log_text(_read_up_to_limit(stream))
    if not text.strip():
        raise InputError("The log is empty. Most errors go to standard error: capture that too, with 2>&1.")
    return text


def _read_up_to_limit(stream: BinaryIO) -> bytes:
    return stream.read(LIMIT_MIB * 2**20 + 1)


def log_text(log: LogSource) -> str:
    if isinstance(log, BaseException):  # Its message, and those of the ones before it, without source code.
        log = "".join(traceback.format_exception(log, limit=0))
    elif isinstance(log, os.PathLike):
        with existing_file(log).open("rb") as stream:
            log = _read_up_to_limit(stream)
    if not isinstance(log, str | bytes):
        raise InputError(f"explain takes text, bytes, a Path or an exception, not {type(log).__name__}.")
    if len(log) > LIMIT_MIB * 2**20:
        raise InputError(f"The log is larger than {LIMIT_MIB} MiB. Give the part around the first error.")
    if isinstance(log, str):
        return log
    # The threshold is high because colour codes and progress bars count as noise.
    return str(charset_normalizer.from_bytes(log, cp_isolation=_ENCODINGS, threshold=10).best())
