"""The operating system and the language that a log comes from, which choose the advice."""

import re
import tomllib
from functools import cache
from pathlib import Path

from helpers.doctor.explain.searching import Log

_SYSTEM_MARKS = {
    "windows": [".dll", ".exe", "c:\\", "d:\\", "\\site-packages", "error lnk", "error c1", "error c2"],
    "linux": [".so.", ".so:", "/usr/", "/home/", "/opt/", "/root/", "-linux-"],
}
_PYTHON_MARKS = ["traceback (most", ".py,line", "attributeerror", "pybind11_state", "pycuda", "userwarning"]
# The libraries name their own .cpp files in any program's log, so that is no mark.
_CPP_MARKS = [
    *("has no member", "no member named", "is not a member of", "in namespace nvinfer1", "error c2"),
    *("error lnk", "undefined reference", "ort::exception", "terminate called after", "what():", "make: ***"),
    *("was not declared", "不是 nvinfer1", "没有名为"),
]


def origin(log: Log) -> set[str]:
    """The systems that the log may be from, and its language: Python, unless it shows C++ alone."""
    systems = {system for system, marks in _SYSTEM_MARKS.items() if any(map(log.holds, marks))}
    cpp = any(map(log.holds, _CPP_MARKS)) and not any(map(log.holds, _PYTHON_MARKS))
    return (systems or set(_SYSTEM_MARKS)) | {"c++" if cpp else "python"}


def with_cpp_names(advice: str) -> str:
    return re.sub(r"`([^`]*)`", lambda code: f"`{_cpp_names().get(code[1], code[1])}`", advice)


@cache
def _cpp_names() -> dict[str, str]:
    return tomllib.loads(Path(__file__).with_name("cpp_names.toml").read_text(encoding="utf-8"))
