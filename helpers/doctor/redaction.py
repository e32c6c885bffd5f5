"""Taking users' names out of a report that will be posted in public."""

import contextlib
import getpass
import re
from pathlib import Path
from typing import Any

_HOME_FOLDERS = r"(?i)([\\/](?:home|Users)[\\/]+)(?:[^\\/:;'\"\n]+(?=[\\/])|[^\\/:;'\"\s]+)"


def without_user_names(value: Any) -> Any:
    """A copy of JSON-like data, with `~` for the home folder and `USER` for a name in any other path."""
    if isinstance(value, dict):
        return {key: without_user_names(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_user_names(item) for item in value]
    return _redact(value) if isinstance(value, str) else value


def _redact(text: str) -> str:
    # A container's user may have neither a home nor a name.
    with contextlib.suppress(RuntimeError):
        if (home := Path.home()).name:
            text = re.sub(rf"(?i)(?<![\w.-]){re.escape(str(home))}(?![\w.-])", "~", text)
    text = re.sub(_HOME_FOLDERS, r"\1USER", text)
    with contextlib.suppress(KeyError, OSError):
        name = re.compile(rf"(?i)(?<![a-z]){re.escape(getpass.getuser())}(?![a-z])")
        # Only inside paths: on a Jetson the user is called nvidia.
        text = re.sub(r"(?<=[\\/])[^\\/\n:;'\"]+", lambda part: name.sub("USER", part[0]), text)
    return text
