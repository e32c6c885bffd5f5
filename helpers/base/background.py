"""Running one stage of a pipeline ahead of the next."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")


def releasing_the_gil(items: Iterable[Item]) -> Iterator[Item]:
    """For a loop in plain Python, which would otherwise keep a codec's thread waiting until it has ended."""
    for item in items:
        yield item
        time.sleep(0)


@contextmanager
def in_background(items: Iterable[Item], ahead: int) -> Iterator[Iterator[Item]]:
    """Make the items, none of them None, on a thread that stays at most `ahead` of the reader.

    An error reaches the reader in its turn. The thread has ended when the block has.
    """
    source = iter(items)
    thread = ThreadPoolExecutor(max_workers=1)

    def ready() -> Iterator[Item]:
        pending = deque(thread.submit(next, source, None) for _ in range(ahead))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, source, None))
            yield item

    try:
        yield ready()
    finally:
        thread.shutdown(cancel_futures=True)
