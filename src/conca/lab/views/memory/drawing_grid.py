"""An editable binary image, with pointer and keyboard input."""

from functools import partial

from nicegui import html, ui

from conca.lab.components.widgets import add_button_grid, set_toggle_state
from conca.lab.page import Page
from conca.lab.views.memory.state import SIDE_LENGTH, MemoryState

# Touch events all target the element where the touch began, so the cell is found by coordinates.
_POINTER_HANDLER_JS = """event => {
    const cellIndex = document.elementFromPoint(event.clientX, event.clientY)?.dataset.cell;
    const isStrokeStart = event.type == "pointerdown";
    const isRepeat = !isStrokeStart && cellIndex == window.lastCellIndex;
    if (!event.buttons || !cellIndex || isRepeat) return;
    window.lastCellIndex = cellIndex;
    emit(Number(cellIndex), isStrokeStart);
}"""
# `event.detail` is the click count, which is 0 for keyboard activation.
_KEYBOARD_HANDLER_JS = "event => { if (event.detail == 0) emit(); }"


class DrawingGrid:
    """A square grid of toggle buttons that edits the cue of `state`.

    A stroke sets every cell that it crosses to the inverse of its first cell.
    """

    def __init__(self, page: Page, state: MemoryState) -> None:
        self._state = state
        self._stroke_value = 1.0
        with add_button_grid("Cells", "drawing-grid", SIDE_LENGTH) as grid:
            self._buttons = [self._add_cell_button(index) for index in range(SIDE_LENGTH**2)]
        grid.style(f"--side-length: {SIDE_LENGTH}")
        for event_type in "pointerdown", "pointermove":
            grid.on(
                event_type,
                lambda event: self._paint_cell(*event.args),
                js_handler=_POINTER_HANDLER_JS,
            )
        page.watch_state(lambda: (state.cue,), self._update_buttons)

    def _add_cell_button(self, cell_index: int) -> ui.element:
        row, column = divmod(cell_index, SIDE_LENGTH)
        attributes = {"data-cell": cell_index, "aria-label": f"row {row + 1}, column {column + 1}"}
        toggle_cell = partial(self._paint_cell, cell_index, True)
        return html.button(**attributes).on("click", toggle_cell, js_handler=_KEYBOARD_HANDLER_JS)

    def _paint_cell(self, cell_index: int, is_stroke_start: bool) -> None:
        if is_stroke_start:
            self._stroke_value = -1.0 if self._state.cue.flat[cell_index] == 1 else 1.0
        self._state.set_cell(cell_index, self._stroke_value)

    def _update_buttons(self) -> None:
        for button, value in zip(self._buttons, self._state.cue.flat, strict=True):
            set_toggle_state(button, value)
