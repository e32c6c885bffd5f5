"""A line's log level, by its logger's own prefix. These read squeezed text."""

import re

_VERBOSE = re.compile(rb"\[v\]|\[[vi]:onnxruntime|\]verbose:")
_SKIPPED = re.compile(rb"skippingtactic|gstreamer-warning.{0,30}failedtoloadplugin")
_WARNING = re.compile(rb"warning[:\]\xe2]|\[w\]|\[w:onnxruntime|^w\d{4}|warnnvinfer|(^|:)wtensorflow/")
_ERROR = re.compile(rb"\[e\]|\[e:onnxruntime|^[\w.]*error:")


def is_verbose(line: bytes) -> bool:
    """A verbose line, or one on a kernel or a GStreamer plugin that was tried and skipped."""
    return bool(_SKIPPED.search(line)) or (bool(_VERBOSE.search(line)) and b"error:" not in line)


def is_warning(line: bytes) -> bool:
    return bool(_WARNING.search(line)) and not _ERROR.search(line)
