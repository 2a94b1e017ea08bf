"""Helpers that start the lab and a browser, and operate the page by its accessible names.

benchmarks/lab.py also uses them.
"""

import contextlib
import json
import shutil
import signal
import subprocess
import sys
from typing import NamedTuple

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
DESKTOP_VIEWPORT = {"width": 1280, "height": 900}
PHONE_VIEWPORT = {"width": 360, "height": 740}
SHUTDOWN_TIMEOUT_SECONDS = 60

_DISABLED_FEATURES = (
    # These render the toolbar of each context's window, at twice the CPU time of loading the lab.
    "InitialWebUI",
    "PreloadTopChromeWebUI",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxFullPopup",
    "WebUIOmniboxPopup",
    # This list replaces Playwright's, which disables these for determinism and offline use.
    "AimEnabled",
    "AvoidUnnecessaryBeforeUnloadCheckSync",
    "DestroyProfileOnBrowserClose",
    "HttpsUpgrades",
    "LensOverlay",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PaintHolding",
    "PreconnectToSearch",
)
# Resolves after a failed attempt to reconnect. Short delays replace the exponential backoff.
_CLOSE_CONNECTION_JS = """() => new Promise(resolve => {
    Object.assign(socket.io.backoff, {ms: 50, max: 50, jitter: 0});
    socket.io.once("reconnect_error", () => resolve());
    socket.io.engine.close();
})"""


class LabServer(NamedTuple):
    process: subprocess.Popen
    url: str


@contextlib.contextmanager
def start_lab_server(**popen_options):
    """Yield a `LabServer` for `conca lab` on a free port, and stop it with SIGINT on exit."""
    command = [sys.executable, "-m", "conca", "lab", "--port", "0", "--seed", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen_options) as process:
        try:
            yield LabServer(process, json.loads(process.stdout.readline())["url"])
            process.send_signal(signal.SIGINT)
            process.wait(SHUTDOWN_TIMEOUT_SECONDS)
        finally:
            process.kill()


@contextlib.contextmanager
def launch_browser():
    """Yield a Playwright browser for headless Chromium."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", f"--disable-features={','.join(_DISABLED_FEATURES)}"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=arguments)
        yield browser
        browser.close()


def get_card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def click_button(container, label):
    container.get_by_role("button", name=label, exact=True).click()


def get_select(page, label):
    """Return the drop-down list `label`. The locator matches only while the list is enabled."""
    selects = page.locator(".q-select:not(.q-field--disabled)")
    return selects.filter(has=page.get_by_text(label, exact=True))


def select_option(page, label, option):
    """Select `option` in the drop-down list `label`, and wait until the list has closed."""
    get_select(page, label).click()
    page.get_by_role("option", name=option, exact=True).click()
    page.keyboard.press("Escape")
    page.get_by_role("listbox").wait_for(state="detached")


def get_file_input(page):
    """Return the visible view's file input. The locator matches only between uploads."""
    return page.locator(".view:visible .drop-zone:not(:has(.q-linear-progress)) input[type=file]")


def upload_file(page, filename, content):
    """Upload the bytes `content` in the visible view."""
    file = {"name": filename, "mimeType": "application/octet-stream", "buffer": content}
    get_file_input(page).set_input_files(file)


def download_file(page, button_label):
    """Click a button, and return the Playwright `Download` that it starts."""
    with page.expect_download() as download_event:
        click_button(page, button_label)
    return download_event.value


def get_chart_series(page, description):
    """Return the data of each series in the chart whose accessible name contains `description`."""
    chart = page.get_by_role("img", name=description)
    chart.locator("svg").wait_for()
    # The options arrive with the page's text, whereas ECharts applies them in a later message.
    return chart.evaluate("chart => getElement(chart).options.series.map(series => series.data)")


def interrupt_connection(page):
    """Take the page offline until an attempt to reconnect has failed, and let it reconnect.

    An outage of 10 s differs only in the number of attempts, because the server's first timeout
    is 2 minutes.
    """
    page.context.set_offline(True)
    page.evaluate(_CLOSE_CONNECTION_JS)
    page.context.set_offline(False)
    page.wait_for_function("window.socket?.connected")


def has_overflow_on_phone(page):
    """Return whether the page scrolls horizontally at the width of `PHONE_VIEWPORT`."""
    page.set_viewport_size(PHONE_VIEWPORT)
    content_width = page.evaluate("document.documentElement.scrollWidth")
    page.set_viewport_size(DESKTOP_VIEWPORT)
    return content_width > PHONE_VIEWPORT["width"]
