"""Helpers for tests of the lab's state, which need an event loop but no browser."""

import asyncio

# Allows for compiling the kernels on a cold cache while other tests run.
TIMEOUT_SECONDS = 180
_POLL_INTERVAL_SECONDS = 0.002


async def wait_until(predicate):
    """Run the event loop until `predicate()` is true."""
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not predicate():
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)


async def wait_for_jobs(workspace):
    """Run the event loop until the jobs of `workspace`, and those that they start, have ended."""
    await wait_until(lambda: not workspace.jobs)


def get_message_texts(runner):
    return [message.text for message in runner.messages]


async def upload_bytes(file_input, filename, content):
    """Select an upload with the bytes `content`, without waiting for the jobs that this starts."""

    async def save_file(path):
        path.write_bytes(content)

    await file_input.select_upload(filename, save_file)


async def load_bytes(file_input, filename, content):
    """Select an upload with the bytes `content`, and wait for the jobs that this starts."""
    await upload_bytes(file_input, filename, content)
    await wait_for_jobs(file_input.workspace)
