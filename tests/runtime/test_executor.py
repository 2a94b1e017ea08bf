"""Ordering, cancellation and worker counts of the executors."""

import time

import joblib
import pytest

from conca.runtime.cancellation import CancellationToken
from conca.runtime.executor import ThreadExecutor, create_executor, get_thread_count


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_results_are_in_item_order(backend):
    def compute_square(number):
        time.sleep(0.01 * (4 - number))  # later items finish first
        yield 0.5
        return number**2

    with joblib.parallel_config(backend=backend):
        executor = create_executor(2)
        assert executor.is_remote == (backend == "loky")
        assert executor.run_tasks(compute_square, range(5)) == [0, 1, 4, 9, 16]


def test_exception_in_one_item_cancels_the_others():
    token = CancellationToken()

    def fail_or_wait(index):
        if index == 1:
            raise ArithmeticError
        while not token.is_cancelled:
            time.sleep(0.001)

    with pytest.raises(ArithmeticError):
        ThreadExecutor(2).map_items(fail_or_wait, range(2), token)
    assert token.is_cancelled


def test_joblib_configuration_sets_the_default_thread_count():
    with joblib.parallel_config(backend="sequential"):
        assert get_thread_count(None) == 1
    with joblib.parallel_config(backend="threading", n_jobs=1):
        assert get_thread_count(None) == 1
        assert get_thread_count(3) == 3
