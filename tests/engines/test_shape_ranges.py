from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.engines.shape_ranges import ShapeRange, parse_shapes, shape_option
from helpers.errors import InputError

shapes = st.lists(st.integers(0, 2**63), min_size=1, max_size=8).map(tuple)
names = st.text(min_size=1) | st.text(":x01", min_size=1)
seeded = settings(derandomize=True, deadline=None, database=None)


@seeded
@given(st.dictionaries(names, st.builds(ShapeRange, shapes, shapes, shapes), max_size=3))
def test_any_name_and_range_come_back(ranges):
    assert parse_shapes([shape_option(*entry) for entry in ranges.items()]) == ranges


@seeded
@given(st.lists(st.text("x-19٣ ", max_size=3) | st.just("2x3"), max_size=5).map(":".join))
def test_other_text_is_refused_or_read_as_it_stands(text):
    with suppress(InputError):
        [entry] = parse_shapes([text]).items()
        assert shape_option(*entry) == text


@pytest.mark.parametrize("text", ["", "x", "1:2:3", "x:1:2", "x:1x:2:3", "x:-1:2:3", f"x:1:2:{'9' * 5000}"])
def test_what_is_no_range(text):
    with pytest.raises(InputError, match="is not NAME:MIN:OPT:MAX"):
        parse_shapes([text])
