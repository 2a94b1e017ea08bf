import _py_warnings
import asyncio
import importlib.util
import os
import threading
import warnings

import pytest
from support.browser_helpers import (
    CHROMIUM_PATH,
    DESKTOP_VIEWPORT,
    launch_browser,
    start_lab_server,
)
from support.lab_jobs import TIMEOUT_SECONDS

TIMEOUT_MS = 1000 * TIMEOUT_SECONDS
COMPILE_NOTICE = "compiling for this processor"
OFFLINE_ERROR = "ERR_INTERNET_DISCONNECTED"


def require_dependency(name, is_available):
    """Skip without a dependency, or fail if CONCA_REQUIRE_BROWSER is set, as it is in CI."""
    if is_available:
        return
    if os.environ.get("CONCA_REQUIRE_BROWSER"):
        pytest.fail(f"requires {name}")
    pytest.skip(f"requires {name}")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def workspace(monkeypatch):
    """A workspace on the test's event loop, whose jobs run as in the server without preloading."""
    require_dependency("the lab extra", importlib.util.find_spec("nicegui"))
    from nicegui import core

    from conca.lab import jobs, preload
    from conca.lab.state.workspace import Workspace

    monkeypatch.setattr(core, "loop", asyncio.get_running_loop())
    monkeypatch.setattr(preload, "start_preloading", preload.imports_finished.set)
    # Assigning the current value makes `monkeypatch` restore it.
    monkeypatch.setattr(_py_warnings, "_use_context", _py_warnings._use_context)
    # Replaces pytest's process-wide recorder, and imitates the hook of the command line.
    monkeypatch.setattr(warnings, "_showwarnmsg_impl", _py_warnings._showwarnmsg_impl)
    monkeypatch.setattr(warnings, "showwarning", print)
    jobs.enable_context_aware_warnings()
    workspace = Workspace(seed=0, on_expiry=lambda: None)
    yield workspace
    workspace.delete_content()
    # A discarded job may still be running, and would change the warning filters of the next test.
    for thread in threading.enumerate():
        if thread.name == jobs.THREAD_NAME:
            thread.join(TIMEOUT_SECONDS)


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A running lab, which must exit with status 0, no logged error and no temporary file."""
    require_dependency("the lab extra", importlib.util.find_spec("nicegui"))
    temporary_directory = tmp_path_factory.mktemp("lab")
    log_path = tmp_path_factory.mktemp("log") / "stderr.txt"
    # With one thread, a search leaves a core to the browser.
    environment = os.environ | {"TMPDIR": str(temporary_directory), "PYTHON_CPU_COUNT": "1"}
    with (
        log_path.open("w") as log_file,
        start_lab_server(cwd=temporary_directory, env=environment, stderr=log_file) as server,
    ):
        yield server
        # Read before the shutdown, which logs its own timeouts under CPU load.
        log_lines = log_path.read_text().splitlines()
    assert [line for line in log_lines if COMPILE_NOTICE not in line] == []
    assert server.process.returncode == 0
    assert list(temporary_directory.iterdir()) == []


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, because Playwright's event loop on this thread would break other tests."""
    require_dependency(
        "Chromium and Playwright", CHROMIUM_PATH and importlib.util.find_spec("playwright")
    )
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def expect(browser):
    """Playwright's assertion function, which retries until `TIMEOUT_MS`."""
    from playwright.sync_api import expect

    expect.set_options(timeout=TIMEOUT_MS)
    return expect


@pytest.fixture
def open_view(browser, server):
    """A function that opens a view in a new browser context, with its own cookies and storage.

    On teardown, no page may have logged an error or sent a request to another host.
    """
    contexts = []
    requested_urls = []
    errors = []

    def record_console_error(message):
        # A request that the content security policy blocks appears only in the console.
        if message.type == "error" and OFFLINE_ERROR not in message.text:
            errors.append(message.text)

    def record_websocket_url(websocket):
        requested_urls.append(websocket.url.replace("ws", "http", 1))

    def open_page(view_name=""):
        context = browser.new_context(viewport=DESKTOP_VIEWPORT, reduced_motion="reduce")
        contexts.append(context)
        context.set_default_timeout(TIMEOUT_MS)
        context.on("request", lambda request: requested_urls.append(request.url))
        context.on("console", record_console_error)
        context.on("weberror", lambda event: errors.append(event.error))
        page = context.new_page()
        page.on("websocket", record_websocket_url)
        page.goto(server.url + view_name)
        return page

    yield open_page
    logged_errors = list(errors)  # Closing a page aborts its requests, which can log errors.
    for context in contexts:
        context.close()
    assert any("socket.io/" in url for url in requested_urls)
    assert [url for url in requested_urls if not url.startswith((server.url, "data:"))] == []
    assert logged_errors == []
