"""Readers search for what they learn, so the project uses the field's terms and none of its own."""

import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FILES = [
    "README.md",
    "docs/**/*.md",
    "docs/*.ipynb",
    "notebooks/*.ipynb",
    "helpers/**/*.py",
    "helpers/**/*.toml",
]
RETIRED = {
    r"mend(s|ed|ing)?": "fix, repair or rewrite",
    r"spoil(s|t|ed)?": "corrupt, invalidate or modify",
    r"(gives?|gave) other bits": "is nondeterministic",
    r"Python's lock": "the GIL",
    r"hang-ups?": "SIGHUP",
    r"open (dimensions?|axis|axes)": "dynamic dimension",
    r"make-believe": "simulated",
    r"rubbish": "stale or meaningless values",
}
# Stored baselines know a measurement by this name.
KEPT = "Latency after the mends"


def source_of(path):
    text = path.read_text(encoding="utf-8")
    if path.suffix == ".ipynb":
        return "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
    return text


def retired_words(text):
    text = " ".join(text.replace(KEPT, "").replace("_", " ").split())
    return [
        f"{match[0]!r}: write {term}"
        for pattern, term in RETIRED.items()
        for match in re.finditer(rf"\b{pattern}\b", text, re.IGNORECASE)
    ]


@pytest.mark.parametrize("pattern", FILES)
def test_no_retired_word_comes_back(pattern):
    paths = sorted(ROOT.glob(pattern))
    assert paths
    found = [f"{path.relative_to(ROOT)}: {word}" for path in paths for word in retired_words(source_of(path))]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    ("text", "count"),
    [("Mend it", 1), ("scanner_mended.onnx", 1), ("Python's\n    lock", 1), ("recommended, mendable", 0)],
)
def test_which_words_are_retired(text, count):
    assert len(retired_words(text)) == count
