"""Which units are of time, in the ways that people write them."""

import re
import unicodedata

_SPELLINGS = {
    "ns": "nsec nanosec nanosecond",
    "μs": "us μsec usec microsec microsecond",
    "ms": "msec milli millisec millisecond",
    "s": "sec second",
    "min": "min minute",
    "h": "hr hour",
    "day": "day",
}
_SYMBOLS = {symbol: symbol for symbol in _SPELLINGS} | {
    word + plural: symbol
    for symbol, words in _SPELLINGS.items()
    for word in words.split()
    for plural in ("", "s")
}
_MILLISECONDS = {"ns": 1e-6, "μs": 1e-3, "ms": 1.0, "s": 1e3, "min": 60e3, "h": 3600e3, "day": 86400e3}
_WORD = re.compile(r"[^\W\d_]+|[%$]")
_PER = re.compile(r"\s*/\s*|[\s_-]per[\s_-]|^per\s|\san?\s", re.IGNORECASE)
# The case tells operations a second, TFLOPS, from a count of them, GFLOPs.
_RATE = re.compile(
    r"\b((?i:[efiqrst]ps|rp[ms]|[kmg]?hz|([kmgt]i?)?bps|iops|rtfx?|x?real-?time|speed-?up)"
    r"|[KMGTP]?FLOPS|[KMGTP]OPS|TFLOPs|tflops|s(ec)?\^?[-\u2212]1)\b"
)
_CONDITION = re.compile(r"([@(<>≤]=?|\b(at|in|over|under|within))\s*[\d.]+\s*(?!th)[^\W\d_]+(/\w+)?")
"""The "@ 30 fps" of "mAP @ 30 fps"."""
_AMBIGUOUS = re.compile(r"(?i:s|h|min)|[MNU]S")
"""As in "error(s)", "H×W", "IoU (min)" and "MS-SSIM"."""
_QUALIFIER = re.compile(r"(?i:p|th|percentile|mean|median|avg|average|max|best|total|wall|clock|[cg]pu|e)")
_SAYS_TIME = re.compile(r"time|latency|duration|elapsed", re.IGNORECASE)


def standard_unit(unit: str) -> str:
    """One spelling for "µs", "μs" and "usec", and for "frames/sec" and "frames per second"."""
    text = _PER.sub("/", unicodedata.normalize("NFKC", unit).strip().rstrip("."))
    text = _RATE.sub(lambda rate: rate[0].lower() if rate[0].lower() == "fps" else rate[0], text)
    return _WORD.sub(lambda word: _SYMBOLS.get(word[0].lower(), word[0]), text).replace(" ", "")


def milliseconds_in(unit: str) -> float | None:
    """None unless the unit is a duration, such as "ms", "p50 ms" or "s/frame"."""
    return _MILLISECONDS.get(_duration(_PER.split(_without_conditions(unit))[0]))


def is_of_time(unit: str) -> bool:
    """Whether it is a duration or a rate."""
    text = _without_conditions(unit)
    divisors = (word for part in _PER.split(text)[1:] for word in _WORD.findall(part)[:1])
    is_rate = _RATE.search(text.replace("_", " ")) or any(word.lower() in _SYMBOLS for word in divisors)
    return not text.startswith("%") and bool(is_rate or milliseconds_in(unit))


def _without_conditions(unit: str) -> str:
    return _CONDITION.sub("(", unicodedata.normalize("NFKC", unit).strip())


def _duration(text: str) -> str:
    """The symbol of the unit of time that the text names, if any."""
    named = [word for word in _WORD.findall(text) if word.lower() in _SYMBOLS]
    certain = [word for word in named if not _AMBIGUOUS.fullmatch(word)]
    # An ambiguous one counts beside words about time, or as all that precedes a remark: "s (batch 8)".
    head = re.split(r"(?<=.)[(\[,;@]", text)[0]
    for part in (head, text):
        words = [word for word in _WORD.findall(part) if not _QUALIFIER.fullmatch(word)]
        if words and set(words) <= set(named):
            certain.append(words[-1])
    found = certain or (named if _SAYS_TIME.search(text) else [])
    return _SYMBOLS[found[0].lower()] if found else ""
