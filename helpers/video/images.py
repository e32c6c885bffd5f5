"""Image files: stills, the pages of a TIFF, and the frames of an animation."""

import logging
import struct
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin

from helpers.base.files import StrPath, genuine_file, replacing
from helpers.errors import InputError
from helpers.video.colours import as_rgb

IMAGE_SUFFIXES = (
    *(".apng", ".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm"),
    *(".pgm", ".png", ".pnm", ".ppm", ".qoi", ".tga", ".tif", ".tiff", ".webp"),
)
# Pillow needs a plugin for these. They count as images, so that none is passed over in silence.
_FOREIGN_SUFFIXES = (".heic", ".heif", ".hif", ".jxl")
# Not JPEG, whose further pictures are previews and gain maps.
_PAGED_FORMATS = ("AVIF", "GIF", "PNG", "TIFF", "WEBP")
LARGEST_IMAGE = 150_000_000
_DEFAULT_MILLISECONDS = 100
LARGEST_ANIMATION = 500_000_000  # Pillow holds all the frames while it writes one.
_log = logging.getLogger(__name__)


class BadImageError(InputError):
    """One image is at fault, and a job may go on to the next."""


class Page(NamedTuple):
    pixels: np.ndarray
    milliseconds: float = 0
    """How long an animation shows it."""


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES + _FOREIGN_SUFFIXES


def images_in(folder: Path) -> tuple[list[Path], list[Path]]:
    """The folder's images, and whatever else it shows."""
    # macOS leaves a hidden "._name.jpg" beside each file on a shared disk.
    shown = [path for path in sorted(folder.iterdir()) if path.name[0] != "."]
    images = [path for path in shown if is_image(path) and not path.is_dir()]
    if not images:
        raise InputError(f"{folder} holds no image ({', '.join(IMAGE_SUFFIXES)}).")
    return images, sorted(set(shown).difference(images))


def check_image(path: StrPath) -> None:
    """Refuse what its header shows to be unreadable."""
    with _opened(path):
        pass


def read_image(path: StrPath) -> np.ndarray:
    """Upright, in 8 bits, and with white behind whatever is transparent. Of several pages, the first."""
    with _opened(path) as (stored, numbers):
        if len(numbers) > 1:
            _log.warning("%s has %d pages or frames. Only the first was read.", path, len(numbers))
        return _page(stored, numbers[0], path).pixels


def read_pages(path: StrPath) -> Iterator[Page]:
    """Each page or frame, as `read_image` gives the first."""
    with _opened(path) as (stored, numbers):
        if stored.format != "TIFF" and len(numbers) * stored.width * stored.height > LARGEST_ANIMATION:
            raise _too_large(path, LARGEST_ANIMATION)
        for number in numbers:
            yield _page(stored, number, path)


@contextmanager
def _opened(path: StrPath) -> Iterator[tuple[Image.Image, list[int]]]:
    with _decoding(path):
        stream = genuine_file(path, "an image").open("rb")
    with stream:
        with _decoding(path):
            stored = Image.open(stream)
            numbers = list(range(getattr(stored, "n_frames", 1) if stored.format in _PAGED_FORMATS else 1))
            if stored.format == "TIFF":
                numbers = [number for number in numbers if not _is_thumbnail(stored, number)]
        yield stored, numbers or [0]


def _is_thumbnail(tiff: Image.Image, number: int) -> bool:
    tiff.seek(number)
    return bool(tiff.getexif().get(ExifTags.Base.NewSubfileType, 0) & 1)


def _page(stored: Image.Image, number: int, path: StrPath) -> Page:
    with _decoding(path):
        if stored.tell() != number:
            stored.seek(number)
        if stored.width * stored.height > LARGEST_IMAGE:
            raise _too_large(path, LARGEST_IMAGE)
        pixels = np.array(as_rgb(stored, str(path)))
        return Page(pixels, stored.info.get("duration", 0))


@contextmanager
def _decoding(path: StrPath) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            yield
    except InputError as error:
        raise BadImageError(str(error)) from error
    except Image.DecompressionBombError as error:
        raise _too_large(path, LARGEST_IMAGE) from error
    except Image.UnidentifiedImageError as error:
        is_foreign = Path(path).suffix.lower() in _FOREIGN_SUFFIXES
        cause = "Pillow does not decode this format" if is_foreign else "it is damaged, or of a rare kind"
        raise BadImageError(f"{path} cannot be read as an image: {cause}. Save it as PNG or JPEG.") from error
    except Exception as error:  # Pillow raises nearly anything for a damaged file.
        raise BadImageError(f"{path} cannot be read as an image: {error}") from error


def _too_large(path: StrPath, limit: int) -> BadImageError:
    return BadImageError(f"{path} is too large. The limit is {limit // 10**6:,} million pixels.")


def check_image_name(path: StrPath) -> None:
    if Path(path).suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"{path} must end in one of {', '.join(IMAGE_SUFFIXES)}.")


def write_image(path: StrPath, pixels: np.ndarray) -> None:
    """Save H x W x 3 uint8 RGB pixels, in the format that the file's extension names."""
    write_pages(path, [Page(pixels)])


def write_pages(path: StrPath, pages: Iterable[Page]) -> None:
    """A format for stills takes the first, with a warning."""
    pages = iter(pages)
    first = next(pages)
    check_image_name(path)
    kind = Image.registered_extensions().get(Path(path).suffix.lower())
    with replacing(path) as scratch:
        if kind == "TIFF":
            with scratch.open("w+b") as stream, TiffImagePlugin.AppendingTiffWriter(stream) as tiff:
                for page in chain([first], pages):
                    with _encoding(path):
                        Image.fromarray(page.pixels).save(tiff, kind)
                        tiff.newFrame()
        elif kind in _PAGED_FORMATS:
            _write_frames(scratch, [first, *pages], path)
        else:
            _write_frames(scratch, [first], path)
            if left := sum(1 for _ in pages):
                _log.warning(
                    "%s holds only the first of %d pages or frames. A .tif holds all.", path, left + 1
                )


def _write_frames(scratch: Path, frames: list[Page], path: StrPath) -> None:
    if len({frame.pixels.shape for frame in frames}) > 1:
        raise BadImageError(f"{path} cannot hold pages of different sizes. A .tif can.")
    first, *rest = (Image.fromarray(frame.pixels) for frame in frames)
    times = [round(frame.milliseconds) or _DEFAULT_MILLISECONDS for frame in frames]
    with _encoding(path):
        if rest:
            first.save(scratch, save_all=True, append_images=rest, duration=times, loop=0)
        else:
            first.save(scratch)


@contextmanager
def _encoding(path: StrPath) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, ValueError, struct.error) as error:
        if getattr(error, "errno", None):  # The disk's fault, and not the format's.
            raise
        raise BadImageError(f"{path} cannot hold this image: {error}") from error
