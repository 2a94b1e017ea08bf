import threading

import pytest

pytest.importorskip("nicegui")

from support.lab_jobs import TIMEOUT_SECONDS, wait_for_jobs, wait_until

from conca.lab.jobs import raise_if_cancelled
from conca.lab.state.downloads import DownloadList

pytestmark = pytest.mark.anyio


async def test_second_download_does_not_cancel_the_first(workspace):
    may_finish = threading.Event()

    def write_slowly(path):
        may_finish.wait(TIMEOUT_SECONDS)
        raise_if_cancelled()
        path.write_text("large")

    downloads = DownloadList(workspace)
    downloads.start_download("large.csv", write_slowly)
    downloads.start_download("small.csv", lambda path: path.write_text("small"))
    await wait_until(lambda: workspace.pending_downloads)
    may_finish.set()
    await wait_for_jobs(workspace)
    assert [file.path.read_text() for file in workspace.pending_downloads] == ["small", "large"]
