"""Running one stage of a pipeline ahead of the next."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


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


def side_by_side(
    function: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """`map` on so many threads, while the caller's own makes the next item. Closing it ends them."""
    with ThreadPoolExecutor(threads) as pool:
        for future in lagging((pool.submit(function, item) for item in items), threads):
            yield future.result()


def lagging(items: Iterable[Item], behind: int) -> Iterator[Item]:
    """Give each item once so many more have been made. An error reaches the reader in its turn."""
    queued: deque[Item] = deque()
    try:
        for item in items:
            queued.append(item)
            if len(queued) > behind:
                yield queued.popleft()
    except Exception:
        yield from queued
        raise
    while queued:
        yield queued.popleft()
