import pytest

from helpers.graphs.shapes.formulas import evaluate, terms


@pytest.mark.parametrize(
    ("label", "names", "size"),
    [
        ("past_length + length", ("past_length", "length"), 7),
        ("2*length", ("length",), 14),
        ("floor(length/2 - 1/2) + 1", ("length",), 4),
        ("((length - 1)//4) + 1", ("length",), 2),
        ("Max(1, past_length)", ("past_length",), 1),
        ("Min(1, past_length)", ("past_length",), 0),
        ("ceiling(length/2)", ("length",), 4),
        ("ceiling(length/7) + ceiling(-ceiling(length/3)/2)", ("length",), 0),
        ("length/2", ("length",), 3),
        ("length//past_length", ("length", "past_length"), None),
        ("Max(1, length)", ("length",), 7),
        ("length + other", ("length", "other"), None),
        ("length % past_length", ("length", "past_length"), None),
        ("length", (), 7),
        *((name, (), None) for name in ("batch size", "x[1]", "input.1", "3", "9**9**9**length", "floor()")),
    ],
)
def test_formulas_and_plain_names(label, names, size):
    assert (terms(label), evaluate(label, {"past_length": 0, "length": 7})) == (names, size)
