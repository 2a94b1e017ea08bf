import asyncio

import pytest

pytest.importorskip("nicegui")

from support.lab_jobs import load_bytes, wait_for_jobs

from conca.lab.state.file_input import FileInput

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("later_selection", ["upload", "example"])
async def test_slow_upload_does_not_replace_a_later_selection(workspace, later_selection):
    loaded_files = []
    file_input = FileInput(
        workspace, lambda file, options: file.path.read_text(), loaded_files.append
    )
    may_finish = asyncio.Event()

    async def save_slowly(path):
        await may_finish.wait()
        path.write_text("stale")

    slow_upload = asyncio.create_task(file_input.select_upload("slow.txt", save_slowly))
    await asyncio.sleep(0)
    if later_selection == "upload":
        await load_bytes(file_input, "later.txt", b"current")
    else:
        file_input.select_example("later.txt", lambda path: path.write_text("current"))
    may_finish.set()
    await slow_upload
    await wait_for_jobs(workspace)
    assert [loaded.content for loaded in loaded_files] == ["current"]
    assert file_input.file.name == "later.txt"
