"""How much of a notebook's output and of a message is kept. The kernel loads this too."""

MOST_PRINTED = 10_000_000
"""Characters that a notebook may print on each of its two streams."""
MOST_DISPLAYED = 50_000_000
"""Characters of figures, tables and other displays in one notebook."""
MOST_OUTPUTS = 10_000
LONGEST_SUMMARY = 2_000
LONGEST_DETAILS = 100_000
CUT = "[trtlab run cut the output here:"


def shorten(text: str, longest: int) -> str:
    """Keeps both ends: a traceback's last lines matter most, and a message's first."""
    if len(text) <= longest:
        return text
    half = longest // 2
    return f"{text[:half]} [… {len(text) - 2 * half:,} characters cut …] {text[-half:]}"
