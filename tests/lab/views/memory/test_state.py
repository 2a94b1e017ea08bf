import pytest

pytest.importorskip("nicegui")

from support.lab_jobs import wait_for_jobs

from conca.lab.views.memory.state import MemoryState

pytestmark = pytest.mark.anyio


async def test_pattern_that_is_no_local_minimum_is_not_reported_as_recalled(workspace):
    state = MemoryState(workspace)
    await wait_for_jobs(workspace)
    for _ in range(10):
        state.add_random_patterns()
    state.select_pattern("X")
    state.start_recall()
    await wait_for_jobs(workspace)
    assert len(state.fit.unstable_names) == 53
    assert state.fit_runner.messages == ()
    state.advance_frame()
    assert state.status.startswith("It stopped at X, but that is no valley")
