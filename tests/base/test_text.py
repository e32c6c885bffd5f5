import pytest

from helpers.base.text import plain_text, strip_ansi


@pytest.mark.parametrize(
    ("printed", "text"),
    [
        ("\x1b[01;31m\x1b[Kerror:\x1b[m\x1b[K no", "error: no"),
        ("\x1b]0;title\adone", "done"),
        ("[1;31m failed[0m", "failed"),
        ("\x1b\0[\x000\0m\0o\0k\0", "ok"),
        ("one\r\ntwo\rthree", "one\ntwo\nthree"),
        ("took [5m] or [31m 2s]\t\u4e0d", "took [5m] or [31m 2s]\t\u4e0d"),
    ],
)
def test_only_terminal_codes_are_removed(printed, text):
    assert plain_text(printed) == text


def test_line_numbers_are_kept():
    assert strip_ansi("\n\x1b[1m\nthird\n") == "\n\nthird\n"
