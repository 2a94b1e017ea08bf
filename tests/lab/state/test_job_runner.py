import threading
import warnings
from functools import partial

import pytest

pytest.importorskip("nicegui")

from support.lab_jobs import TIMEOUT_SECONDS, get_message_texts, wait_for_jobs, wait_until

from conca.lab.state.job_runner import JobRunner

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    "catch_options", [{"record": True}, {"action": "ignore"}, {"action": "error"}], ids=str
)
async def test_warning_is_reported_while_another_thread_catches_warnings(workspace, catch_options):
    # Numba's type inference records warnings in this way, on whichever thread compiles a kernel.
    barrier = threading.Barrier(2, timeout=TIMEOUT_SECONDS)

    def catch_warnings():
        barrier.wait()
        with warnings.catch_warnings(**catch_options):
            barrier.wait()
            barrier.wait()
        return True

    def issue_warning():
        barrier.wait()
        barrier.wait()
        try:
            warnings.warn("the column is read as text", stacklevel=1)
        finally:
            barrier.wait()
        return True

    catching_runner = JobRunner(workspace)
    warning_runner = JobRunner(workspace)
    results = []
    catching_runner.start_job("Compiling", catch_warnings, results.append)
    warning_runner.start_job("Reading", issue_warning, results.append)
    await wait_for_jobs(workspace)
    assert results == [True, True]
    assert get_message_texts(warning_runner) == ["the column is read as text"]
    assert get_message_texts(catching_runner) == []


async def test_warning_is_reported_after_an_overlapping_job_has_ended(workspace):
    start_events = [threading.Event(), threading.Event()]
    finish_events = [threading.Event(), threading.Event()]

    def issue_warning(index):
        start_events[index].set()
        finish_events[index].wait(TIMEOUT_SECONDS)
        warnings.warn(f"warning {index}", stacklevel=1)
        return True

    runners = [JobRunner(workspace), JobRunner(workspace)]
    for index, runner in enumerate(runners):
        runner.start_job("Reading", partial(issue_warning, index), lambda result: None)
        await wait_until(start_events[index].is_set)
    finish_events[0].set()
    await wait_until(lambda: runners[0].job is None)
    finish_events[1].set()
    await wait_for_jobs(workspace)
    assert list(map(get_message_texts, runners)) == [["warning 0"], ["warning 1"]]


async def test_replaced_job_that_ends_last_changes_nothing(workspace):
    has_started = threading.Event()
    may_finish = threading.Event()

    def fail_late():
        has_started.set()
        may_finish.wait(TIMEOUT_SECONDS)
        warnings.warn("stale warning", stacklevel=1)
        raise ValueError("stale error")

    runner = JobRunner(workspace)
    outcomes = []
    runner.start_job("Reading", fail_late, outcomes.append, on_failure=outcomes.append)
    stale_job = runner.job
    await wait_until(has_started.is_set)
    runner.start_job("Reading", lambda: "current", outcomes.append)
    await wait_until(lambda: outcomes)
    may_finish.set()
    assert await stale_job.wait_for_completion(TIMEOUT_SECONDS)
    await wait_for_jobs(workspace)
    assert outcomes == ["current"]
    assert runner.messages == ()
