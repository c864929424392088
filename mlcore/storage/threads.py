"""Many small requests at a time."""

import contextvars
from collections.abc import Callable, Sequence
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
