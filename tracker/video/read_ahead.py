"""Prefetching the results of a sequence of calls on a background thread."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_SYNCHRONOUS_CALL_COUNT = 8


class ReadAhead:
    """Runs up to `max_depth` calls ahead of the consumer. With 0, no thread is started."""

    def __init__(self, max_depth: int) -> None:
        self._max_depth = max_depth
        self._executor: ThreadPoolExecutor | None = None

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Result]]:
        """Yield each of `items` with its result, in order. Only `function` runs on the background thread.

        The depth grows with the number of items consumed, so that a short read wastes little work.
        """
        pending: deque[tuple[Item, Future[Result]]] = deque()
        for index, item in enumerate(items):
            depth = min((index - _SYNCHRONOUS_CALL_COUNT) // 2, self._max_depth)
            if depth <= 0:
                yield item, function(item)
                continue
            self._executor = self._executor or ThreadPoolExecutor(1, "read-ahead")
            pending.append((item, self._executor.submit(function, item)))
            if len(pending) > depth:
                yield pending[0][0], pending.popleft()[1].result()
        while pending:
            yield pending[0][0], pending.popleft()[1].result()

    def stop(self) -> None:
        """Wait for the running call and cancel the others. The current `map` iterator becomes invalid."""
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        self._executor = None
