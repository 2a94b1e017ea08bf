"""The web server, and the page layout that contains the five views."""

import contextlib
import signal
import socket
import sys
from collections.abc import Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from nicegui import events, html, ui

from conca.lab import preload
from conca.lab.components.charts import preload_chart_library
from conca.lab.jobs import enable_context_aware_warnings
from conca.lab.page import Page, WorkspaceRegistry
from conca.lab.security import LocalOnlyMiddleware
from conca.lab.views.memory.view import MemoryView
from conca.lab.views.neuron.view import NeuronView
from conca.lab.views.solve.view import SolveView
from conca.lab.views.table.view import TableView
from conca.lab.views.temperature.view import TemperatureView

#: The constructor of each view, by the name that is its URL path, tab label and CSS class.
VIEWS: dict[str, Callable[[Page], object]] = {
    "table": TableView,
    "neuron": NeuronView,
    "memory": MemoryView,
    "landscape": TemperatureView,
    "solve": SolveView,
}

_DEFAULT_VIEW = "table"
_ASSET_DIRECTORY = Path(__file__).parent
_ICON_SVG = (_ASSET_DIRECTORY / "icon.svg").read_text()
_STYLESHEET = (_ASSET_DIRECTORY / "lab.css").read_text()
_SCRIPT = (_ASSET_DIRECTORY / "lab.js").read_text()
# A client that reconnects later than this reloads its page.
_RECONNECT_TIMEOUT_SECONDS = 120
# The server releases the GIL at each socket call, and waits up to this long to reacquire it from
# a CPU-bound job.
_GIL_SWITCH_INTERVAL_SECONDS = 0.0005


def run_server(listener: socket.socket, seed: int | None = None) -> None:
    """Serve the lab on `listener` until SIGINT, SIGTERM or SIGHUP.

    Parameters
    ----------
    listener : socket.socket
        A listening socket from `conca.lab.security.create_listener`.
    seed : int, optional
        Seed of the models, searches and simulations of every workspace.
    """
    application = LocalOnlyMiddleware(_create_application(seed))
    enable_context_aware_warnings()
    sys.setswitchinterval(_GIL_SWITCH_INTERVAL_SECONDS)
    config = uvicorn.Config(
        application, log_level="warning", ws="wsproto", timeout_graceful_shutdown=1
    )
    _install_termination_handlers()
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _create_application(seed: int | None) -> FastAPI:
    registry = WorkspaceRegistry(seed)
    _register_page("/", _DEFAULT_VIEW, registry)
    for view_name in VIEWS:
        _register_page(f"/{view_name}", view_name, registry)
    application = FastAPI(openapi_url=None)
    ui.run_with(
        application,
        title="conca lab",
        favicon=_ICON_SVG,
        language="en-US",
        dark=None,  # Follows the system.
        tailwind=False,
        gzip_middleware_factory=None,
        binding_refresh_interval=None,
        reconnect_timeout=_RECONNECT_TIMEOUT_SECONDS,
    )
    return application


def _register_page(path: str, initial_view: str, registry: WorkspaceRegistry) -> None:
    # The handler takes no arguments, because FastAPI would expose them as query parameters.
    @ui.page(path)
    def build_layout() -> None:
        _Layout(initial_view, registry)


class _Layout:
    """The header and the views. Each view is built when it is first selected.

    The tab's identity, and so its workspace, is known only once the client has connected.
    """

    def __init__(self, initial_view: str, registry: WorkspaceRegistry) -> None:
        self._registry = registry
        self._page: Page | None = None
        self._panels: dict[str, ui.element] = {}
        ui.add_head_html(f"<style>{_STYLESHEET}</style>")
        ui.add_body_html(f"<script>{_SCRIPT}</script>")
        self._tabs = _build_header()
        self._tabs.set_value(initial_view)
        self._tabs.on_value_change(self._handle_tab_change)
        self._container = html.div().classes("views")
        ui.on("navigate", self._handle_history_navigation)
        ui.on("visibility", self._handle_visibility_change)
        ui.context.client.on_connect(self._handle_connection)

    def _handle_connection(self) -> None:
        if self._page is None:
            self._page = Page(self._registry.open_workspace())
            self._show_view(self._page, str(self._tabs.value))
            preload_chart_library()
            preload.start_preloading()

    def _handle_visibility_change(self, event: events.GenericEventArguments) -> None:
        if self._page is not None:
            self._page.is_document_visible = bool(event.args)

    def _handle_tab_change(self) -> None:
        view_name = str(self._tabs.value)
        if self._page is not None and view_name != self._page.active_view:
            self._show_view(self._page, view_name)
            ui.navigate.history.push(f"/{view_name}")

    def _handle_history_navigation(self, event: events.GenericEventArguments) -> None:
        view_name = event.args or _DEFAULT_VIEW
        if self._page is not None and view_name in VIEWS:
            self._show_view(self._page, view_name)
            self._tabs.set_value(view_name)

    def _show_view(self, page: Page, view_name: str) -> None:
        page.active_view = view_name
        if view_name not in self._panels:
            with self._container, html.div(role="tabpanel").classes(f"view {view_name}") as panel:
                VIEWS[view_name](page)
            self._panels[view_name] = panel
        for panel_name, panel in self._panels.items():
            panel.visible = panel_name == view_name


def _build_header() -> ui.tabs:
    with html.header():
        with html.h1():
            ui.html(_ICON_SVG, sanitize=False)
            html.span("conca lab")
        with ui.tabs().props("no-caps dense") as tabs:
            for view_name in VIEWS:
                ui.tab(view_name, view_name.capitalize())
    return tabs


def _install_termination_handlers() -> None:
    """Convert SIGTERM and SIGHUP to SIGINT, so that exit handlers delete the uploaded files."""
    signal_numbers = [signal.SIGTERM]
    if sys.platform != "win32":
        signal_numbers.append(signal.SIGHUP)
    for signal_number in signal_numbers:
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, lambda *_: signal.raise_signal(signal.SIGINT))
