"""Work in threads: many small requests at a time, or the next item ahead of its use."""

import contextvars
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")
_SHARES_A_THREAD = 16


def in_threads(function: Callable[[T], R], items: Sequence[T], threads: int) -> list[R]:
    """The function of each item. The threads share the caller's context, which may hold a bucket's credentials."""
    context = contextvars.copy_context()
    # A task for each of a million images would cost more than the work. An error cancels the shares that are waiting.
    size = len(items) // (threads * _SHARES_A_THREAD) + 1
    shares = [map(function, items[start : start + size]) for start in range(0, len(items), size)]
    with ThreadPoolExecutor(threads) as pool:
        return [result for share in pool.map(lambda each: context.copy().run(list, each), shares) for result in share]


def prefetched(items: Iterable[T]) -> Iterator[T]:
    """Makes the next item while the caller works on this one. Arrow and TensorFlow both release the GIL."""
    source = iter(items)
    # The context may hold the credentials for a bucket.
    step = functools.partial(contextvars.copy_context().run, next, source, None)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(step)
        while (item := waiting.result()) is not None:
            waiting = pool.submit(step)
            yield item
