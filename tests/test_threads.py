import threading

import pytest

from wmir.threads import map_in_threads


def count_loader_threads():
    return sum(thread.name.startswith("wmir-loader") for thread in threading.enumerate())


@pytest.mark.parametrize("thread_count", [0, 1, 3])
def test_results_are_in_order_and_prefetching_is_bounded(thread_count):
    started = []
    results = map_in_threads(lambda item: started.append(item) or item * item, range(100), thread_count)
    assert [next(results) for _ in range(5)] == [0, 1, 4, 9, 16]
    results.close()
    assert len(started) <= 5 + thread_count
    assert count_loader_threads() == 0


def test_worker_exception_propagates_to_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda item: 1 / item, [2, 1, 0, 3], 2))
    assert count_loader_threads() == 0
