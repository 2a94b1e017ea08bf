import asyncio

import pytest

pytest.importorskip("nicegui")

from conca.lab.state.workspace import EXPIRY_SECONDS, JOB_TIMEOUT_SECONDS

pytestmark = pytest.mark.anyio


class FakeJob:
    is_cancelled = False

    def cancel(self):
        self.is_cancelled = True


def refresh_page():
    pass


async def test_jobs_and_files_outlive_an_outage_until_their_timeouts(workspace, monkeypatch):
    loop = asyncio.get_running_loop()
    current_time = loop.time()
    monkeypatch.setattr(loop, "time", lambda: current_time)

    async def advance_clock(seconds):
        nonlocal current_time
        current_time += seconds
        # An iteration of the loop runs its due timers after the tasks that were ready.
        await asyncio.sleep(0)
        await asyncio.sleep(0)

    job = FakeJob()
    workspace.jobs.add(job)
    path = workspace.allocate_file("table.csv").path
    path.touch()

    workspace.attach_page(refresh_page)
    workspace.detach_page(refresh_page)
    await advance_clock(10)
    workspace.attach_page(refresh_page)
    await advance_clock(2 * EXPIRY_SECONDS)
    assert not job.is_cancelled

    workspace.detach_page(refresh_page)
    await advance_clock(JOB_TIMEOUT_SECONDS + 1)
    assert job.is_cancelled
    assert path.exists()
    await advance_clock(EXPIRY_SECONDS)
    assert not path.parent.exists()
