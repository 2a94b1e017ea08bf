"""The connection of a browser page to its workspace, and the refresh of its elements."""

import contextlib
import operator
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from nicegui import app, events, html, ui
from nicegui.elements.mixins.value_element import ValueElement

from conca.lab.state.workspace import Workspace

FRAMES_PER_SECOND = 15

_FRAME_TIMEOUT_SECONDS = 10.0
_WORKSPACE_KEY = "workspace_id"

#: Returns the objects whose replacement triggers an update.
type DependencyGetter = Callable[[], tuple]


class WorkspaceRegistry:
    """The workspaces of all tabs, each created with `seed`."""

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._workspaces: dict[str, Workspace] = {}

    def open_workspace(self) -> Workspace:
        """Return the workspace of the connected client's tab, or a new one.

        A duplicated tab and a restored tab both inherit the tab storage under a new tab ID. Only
        the duplicate finds a page still attached, and it gets a new workspace.
        """
        tab_id = ui.context.client.tab_id
        workspace = self._workspaces.get(app.storage.tab.get(_WORKSPACE_KEY, ""))
        if workspace is None or (workspace.has_page and workspace.tab_id != tab_id):
            workspace_id = uuid.uuid4().hex
            workspace = Workspace(self._seed, partial(self._workspaces.pop, workspace_id))
            self._workspaces[workspace_id] = workspace
            app.storage.tab[_WORKSPACE_KEY] = workspace_id
        workspace.tab_id = tab_id
        return workspace


@dataclass
class _Watcher:
    """Calls `update` when a dependency is replaced, for as long as `owner` exists."""

    owner: ui.element
    get_dependencies: DependencyGetter
    update: Callable[[], object]
    dependencies: tuple

    def update_if_changed(self) -> None:
        if self.owner.is_deleted:
            return
        dependencies = self.get_dependencies()
        if not all(map(operator.is_, dependencies, self.dependencies, strict=True)):
            self.dependencies = dependencies
            with self.owner:
                self.update()


class Page:
    """Keeps the elements of the current client consistent with the state in `workspace`.

    Attributes
    ----------
    active_view : str
        Name of the selected view.
    is_document_visible : bool
        False while the browser hides the tab.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.active_view = ""
        self._watchers: list[_Watcher] = []
        self.is_document_visible = True
        self._client = ui.context.client
        self._client.on_connect(self._update_attachment)
        self._client.on_disconnect(self._update_attachment)
        self._update_attachment()

    def watch_state(self, get_dependencies: DependencyGetter, update: Callable[[], object]) -> None:
        """Call `update` now, and whenever the identity of a dependency changes."""
        owner = ui.context.slot.parent
        self._watchers.append(_Watcher(owner, get_dependencies, update, get_dependencies()))
        update()

    def add_section[Value](
        self, get_value: Callable[[], Value | None], build: Callable[[Value], object]
    ) -> None:
        """Add a container that `build` fills anew for each new value. For None it is empty."""
        container = html.div().classes("contents")

        def rebuild_section() -> None:
            value = get_value()
            container.clear()
            if value is not None:
                # The inner element owns the watchers that `build` adds, and is deleted with them.
                with container, html.div().classes("contents"):
                    build(value)

        self.watch_state(lambda: (get_value(),), rebuild_section)

    def bind_control[Control: ValueElement](
        self, control: Control, get_value: Callable[[], Any], set_value: Callable[[Any], object]
    ) -> Control:
        """Show `get_value()` in `control`, and pass each edit by the user to `set_value`."""

        def handle_change(event: events.ValueChangeEventArguments) -> None:
            if event.value != get_value():
                set_value(event.value)

        self.watch_state(lambda: (get_value(),), lambda: control.set_value(get_value()))
        control.on_value_change(handle_change)
        return control

    def bind_attribute[Control: ValueElement](
        self, control: Control, state: object, name: str
    ) -> Control:
        """Bind `control` to the attribute or the property `name` of `state`."""
        return self.bind_control(
            control, partial(getattr, state, name), partial(setattr, state, name)
        )

    def start_animation(self, advance_frame: Callable[[], None]) -> None:
        """Call `advance_frame` repeatedly whenever the view being built is visible.

        The rate is `FRAMES_PER_SECOND`, or less if the browser cannot draw that fast.
        """
        view_name = self.active_view

        async def advance_if_visible() -> None:
            is_page_visible = self.is_document_visible and self._client.has_socket_connection
            if is_page_visible and self.active_view == view_name:
                advance_frame()
                if self.workspace.is_refresh_scheduled:
                    await self._wait_for_browser()

        ui.timer(1 / FRAMES_PER_SECOND, advance_if_visible)

    async def _wait_for_browser(self) -> None:
        """Wait until the browser has processed all updates, so that frames cannot queue up."""
        with contextlib.suppress(TimeoutError):
            await self._client.run_javascript("null", timeout=_FRAME_TIMEOUT_SECONDS)

    def _update_attachment(self) -> None:
        if self._client.has_socket_connection:
            self.workspace.attach_page(self._refresh_elements)
        else:
            self.workspace.detach_page(self._refresh_elements)

    def _refresh_elements(self) -> None:
        # A section precedes the watchers that it contains, so it deletes them before they can read
        # state that no longer exists.
        for watcher in list(self._watchers):
            watcher.update_if_changed()
        self._watchers = [watcher for watcher in self._watchers if not watcher.owner.is_deleted]
        with self._client:
            while self.workspace.pending_downloads:
                file = self.workspace.pending_downloads.pop(0)
                ui.download.file(file.path, file.name)
