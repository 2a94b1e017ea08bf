"""NiceGUI elements with the styling that all views share."""

import contextlib
import math
from collections.abc import Callable, Iterator

from markupsafe import Markup, escape
from nicegui import html, ui


class MarkupView(ui.html):
    """An element that displays `Markup`. Plain strings are escaped."""

    def __init__(self, css_class: str = "") -> None:
        super().__init__(sanitize=False)
        self.classes(f"markup {css_class}")

    def show_markup(self, *fragments: Markup | str) -> None:
        """Replace the content by `fragments`."""
        self.content = "".join(map(escape, fragments))

    def clear_markup(self) -> None:
        """Remove the content, which also hides the element."""
        self.content = ""


def add_introduction(title: str, text: str) -> None:
    """Add the heading and first paragraph of a view."""
    with html.div().classes("introduction"):
        html.h2(title)
        html.p(text)


def add_hint(text: str) -> None:
    """Add a paragraph of secondary text."""
    html.p(text).classes("hint")


def add_status_label() -> ui.label:
    """Add an empty label that reserves the height of one line."""
    return ui.label().classes("status")


@contextlib.contextmanager
def add_card(title: str, hint: str = "", css_class: str = "") -> Iterator[ui.element]:
    """Add a titled section that contains the elements created in the `with` block."""
    with html.section(**{"aria-label": title}).classes(f"card {css_class}") as section:
        html.h3(title)
        if hint:
            add_hint(hint)
        yield section


def add_row(css_class: str = "") -> ui.element:
    """Add a wrapping horizontal container for controls."""
    return html.div().classes(f"controls {css_class}")


def add_button(label: str, on_click: Callable[[], object], *, primary: bool = False) -> ui.button:
    """Add a button, which is filled if `primary` and otherwise outlined."""
    appearance = "unelevated text-color=on-primary" if primary else "outline"
    return ui.button(label, on_click=on_click).props(f"no-caps {appearance}")


def add_select(
    label: str,
    options: list | dict,
    value: object = None,
    *,
    with_input: bool = False,
    multiple: bool = False,
    clearable: bool = False,
) -> ui.select:
    """Add a drop-down list. `options` is a list of values or a {value: label} mapping."""
    select = ui.select(
        options,
        label=label,
        value=value,
        with_input=with_input,
        multiple=multiple,
        clearable=clearable,
    )
    return select.props("outlined dense options-dense behavior=menu")


def add_multi_select(label: str, options: list, empty_text: str) -> ui.select:
    """Add a drop-down list of several values, which shows `empty_text` while none is selected."""
    select = add_select(label, options, [], multiple=True).props("stack-label")

    def update_display_value() -> None:
        select.props["display-value"] = ", ".join(map(str, select.value)) or empty_text

    update_display_value()
    return select.on_value_change(update_display_value)


def add_text_input(label: str, placeholder: str | None = None) -> ui.input:
    """Add a single-line text field."""
    return ui.input(label, placeholder=placeholder).props("outlined dense autocomplete=off")


def add_slider(label: str, minimum: float, maximum: float, step: float) -> ui.slider:
    """Add a slider between its label and its current value."""
    decimal_count = 2 if step < 1 else 0
    with html.div().classes("slider"):
        html.span(label)
        slider = ui.slider(min=minimum, max=maximum, step=step, value=minimum)
        slider.props["aria-label"] = label
        ui.label().bind_text_from(slider, "value", lambda value: f"{value:.{decimal_count}f}")
    return slider


def add_expansion(label: str) -> ui.expansion:
    """Add a collapsed panel."""
    return ui.expansion(label).props("dense switch-toggle-side")


@contextlib.contextmanager
def add_button_grid(label: str, css_class: str, column_count: int) -> Iterator[ui.element]:
    """Add a grid that is one tab stop. lab.js moves the focus among its buttons by arrow keys."""
    attributes = {"role": "group", "aria-label": label, "data-column-count": column_count}
    with html.div(**attributes).classes(css_class) as grid:
        yield grid
    buttons = (child for child in grid if child.tag == "button")
    for index, button in enumerate(buttons):
        button.props["tabindex"] = 0 if index == 0 else -1


def set_toggle_state(button: ui.element, value: float) -> None:
    """Set aria-pressed of `button`: true if `value` is positive, and mixed if it is NaN."""
    state = "true" if value > 0 else "false"
    if math.isnan(value):
        state = "mixed"
    if button.props.get("aria-pressed") != state:  # Each assignment is sent to the client.
        button.props["aria-pressed"] = state
