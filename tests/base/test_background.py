import threading
import time
from itertools import count

import pytest

from helpers.base.background import in_background, side_by_side


def test_items_arrive_in_order_and_then_the_error():
    def items():
        yield from range(5)
        raise ValueError("broken")

    seen = []
    with pytest.raises(ValueError, match="broken"), in_background(items(), ahead=3) as ready:
        seen.extend(ready)
    assert seen == [0, 1, 2, 3, 4]


def test_an_endless_source_stays_only_a_little_ahead():
    numbers = count()
    with in_background(numbers, ahead=3) as ready:
        assert next(ready) == 0
        time.sleep(0.05)
    assert next(numbers) <= 4


def test_work_side_by_side_comes_in_order_though_the_first_ends_last():
    third_began = threading.Event()

    def work(number):
        if number == 2:
            third_began.set()
        assert third_began.wait(10)
        return 1 / (5 - number)

    results = side_by_side(work, range(100), 3)
    assert [next(results) for _ in range(5)] == [1 / 5, 1 / 4, 1 / 3, 1 / 2, 1]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_work_side_by_side_gives_all_that_came_before_an_error():
    results = side_by_side(str, map(int, [*"0123456", "bad"]), 3)
    assert [next(results) for _ in range(7)] == [*"0123456"]
    with pytest.raises(ValueError, match="bad"):
        next(results)
