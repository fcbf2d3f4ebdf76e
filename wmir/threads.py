"""Parallel map in threads, for loading and preprocessing images.

Pillow and torch release the GIL for nearly all of that time. Worker processes would each import the libraries again,
need a picklable model and a `__main__` guard, pass batches through shared memory, and could outlive a killed run.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched, chain

_CHUNK_SIZE = 16
_MAX_THREAD_COUNT = 32


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T], thread_count: int) -> Iterator[R]:
    """Yield `function` of each item in order, at most `thread_count` items ahead. With 0, no thread is started."""
    if not thread_count:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(thread_count, "wmir-loader") as executor:
        yield from executor.map(function, items, buffersize=thread_count)


def map_in_chunks[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Return `function` of each item, computed on all cores. Chunks amortize the cost of scheduling short calls."""
    thread_count = min((os.process_cpu_count() or 1) + 4, _MAX_THREAD_COUNT)
    chunks = batched(items, _CHUNK_SIZE, strict=False)
    results = map_in_threads(lambda chunk: list(map(function, chunk)), chunks, thread_count)
    return list(chain.from_iterable(results))
