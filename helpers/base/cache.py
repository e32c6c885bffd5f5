"""A disk cache for what is slow to make: exported graphs, plans and compiled kernels.

Entries are evicted least recently used first. A file's modification time is that of its last use.
"""

import functools
import hashlib
import importlib.metadata
import logging
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs
from filelock import FileLock
from pydantic import ByteSize, TypeAdapter, ValidationError

from helpers.base.files import StrPath, write_file
from helpers.errors import InputError

_DEFAULT_LIMIT = "10 GB"
_KEY = re.compile(r"[0-9a-f]{64}")
_DIGEST_BYTES = 32
_LONGEST_WAIT_SECONDS = 600
_PACKAGE = Path(__file__).parents[1]
_GRAPH_LIBRARIES = ("onnx", "onnx-ir", "onnxruntime", "onnxruntime-gpu", "onnxscript", "torch")


def cache_key(*ingredients: bytes | str) -> str:
    digests = (hashlib.sha256(part.encode() if isinstance(part, str) else part) for part in ingredients)
    return hashlib.sha256(b"".join(digest.digest() for digest in digests)).hexdigest()


def content_digest(file_or_name: StrPath) -> str:
    """A file's SHA-256, by which it is known wherever it moves. A model's name stands for itself."""
    if not (file := Path(file_or_name)).is_file():
        return file.as_posix()
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def made_by_our_code(*ingredients: bytes | str) -> str:
    """The key of a graph or a plan, which any change to our source or to a graph library retires."""
    # Python runs the source as it was at import, or as it is now after a reload, so both count.
    return cache_key(_SOURCE_AT_IMPORT, _source_digest(), _library_versions(), *ingredients)


def load(key: str) -> bytes | None:
    """Return the entry, or None if it is missing, unreadable or damaged."""
    limit, content = size_limit(), _read(_path(key))
    if content is not None:
        with suppress(OSError):  # The cache may be read-only.
            os.utime(_path(key))
        _evict(limit, key)
    return content


def store(key: str, content: bytes) -> None:
    """A full or read-only cache costs time, and should not cost the job."""
    limit, size, log = size_limit(), _DIGEST_BYTES + len(content), logging.getLogger(__name__)
    if size <= limit:
        try:
            write_file(_path(key), hashlib.sha256(content).digest() + content)
        except (InputError, OSError) as error:
            log.warning("Going on without the cache, which TRTLAB_CACHE moves. %s", error)
    elif limit:
        log.warning("Not cached: %s bytes are more than TRTLAB_CACHE_LIMIT, %s.", f"{size:,}", f"{limit:,}")
    _evict(limit, key)
    _remove_idle_locks()


def load_or_make(key: str, make: Callable[[], bytes]) -> bytes:
    content = load(key)
    if content is None:
        with _turn_to_make(key):
            content = load(key)
            if content is None:
                content = make()
                store(key, content)
    return content


@contextmanager
def _turn_to_make(key: str) -> Iterator[None]:
    """Of processes that miss the same entry at once, one makes it while the others wait."""
    with ExitStack() as stack:
        with suppress(OSError):  # The cache may be read-only, or the maker suspended.
            stack.enter_context(FileLock(cache_folder() / "locks" / key, timeout=_LONGEST_WAIT_SECONDS))
        yield


def cache_folder() -> Path:
    return Path(os.environ.get("TRTLAB_CACHE") or platformdirs.user_cache_dir("trtlab")).absolute()


def size_limit() -> int:
    """The bytes that the entries may take in all."""
    setting = os.environ.get("TRTLAB_CACHE_LIMIT") or _DEFAULT_LIMIT
    with suppress(ValidationError, OverflowError):
        if re.fullmatch(r"\d*\.?\d+\s*[a-zA-Z]*", setting.strip()):  # pydantic reads "1,5 GB" as 1 byte.
            return TypeAdapter(ByteSize).validate_python(setting.strip())
    raise InputError(f"TRTLAB_CACHE_LIMIT is a size, such as 500MB or 20GB, not {setting!r}.")


def _read(file: Path) -> bytes | None:
    try:
        with file.open("rb", buffering=0) as entry:  # Read in two parts, or a plan would be copied.
            digest, content = entry.read(_DIGEST_BYTES), entry.readall()
    except OSError:
        return None
    # TensorRT does not notice a damaged plan, so each entry starts with its own checksum.
    return content if hashlib.sha256(content).digest() == digest else None


def _evict(limit: int, in_use: str) -> None:
    """It needs no lock: an entry appears whole, and is read whole through one open file."""
    entries = _named_by_key("v1")
    excess = sum(facts.st_size for facts in entries.values()) - limit
    for file in sorted(entries, key=lambda file: (file.name == in_use, entries[file].st_mtime_ns)):
        if excess <= 0:
            break
        with suppress(OSError):  # Windows refuses while another job reads it.
            if _read(file) is not None:  # The checksum proves that it is ours.
                file.unlink(missing_ok=True)
            excess -= entries[file].st_size


def _remove_idle_locks() -> None:
    """At worst, a job that opens one just then makes an entry that another job is making too."""
    for file, facts in _named_by_key("locks").items():
        if not facts.st_size:
            with suppress(OSError), FileLock(file, blocking=False):
                file.unlink()


def _named_by_key(folder: str) -> dict[Path, os.stat_result]:
    """TRTLAB_CACHE may name a folder that holds other things too."""
    files = {}
    with suppress(OSError):
        for file in (cache_folder() / folder).iterdir():
            with suppress(OSError):  # Another job may have removed it.
                if _KEY.fullmatch(file.name) and stat.S_ISREG((facts := file.lstat()).st_mode):
                    files[file] = facts
    return files


def _path(key: str) -> Path:
    return cache_folder() / "v1" / key


def _source_digest() -> str:
    # An editor's lock file can be a link that leads nowhere.
    return cache_key(*(file.read_bytes() for file in sorted(_PACKAGE.rglob("*.py")) if file.is_file()))


@functools.cache
def _library_versions() -> str:
    installed = (found for name in _GRAPH_LIBRARIES for found in importlib.metadata.distributions(name=name))
    return " ".join(package.version for package in installed)


_SOURCE_AT_IMPORT = _source_digest()
