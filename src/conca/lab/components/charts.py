"""An ECharts element, and builders of its options with the lab's styling.

Colors are CSS variables, which the SVG renderer leaves to the browser, so charts follow dark mode.
"""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from nicegui import ui

#: Part of an ECharts configuration.
type Options = dict[str, Any]
#: The name of a color variable in lab.css.
type Color = Literal["primary", "accent", "text", "text-muted", "border", "card", "terrain"]
type Coordinates = Sequence[float] | np.ndarray

_DEFAULT_MARGINS = {"left": 44, "right": 18, "top": 30, "bottom": 44}
#: The margins of a chart without axes.
NO_MARGINS = {"left": 0, "right": 0, "top": 2, "bottom": 2}


class Chart(ui.echart):
    """A non-interactive chart of `height` CSS pixels, with `description` as its accessible name."""

    def __init__(self, description: str, height: int) -> None:
        super().__init__({}, renderer="svg")
        self.classes("chart").style(f"height: {height}px")
        self.props.update({"role": "img", "aria-label": description})

    def show_series(
        self,
        x_axis: Options,
        y_axis: Options,
        series: list[Options],
        margins: Options = _DEFAULT_MARGINS,
    ) -> None:
        """Replace the content. ECharts merges options, so pass the same keys in every call."""
        self.props["options"] = {
            "animation": False,
            "textStyle": {"fontFamily": "system-ui, sans-serif"},
            "grid": margins,
            "xAxis": {"nameLocation": "middle", "nameGap": 26, **x_axis},
            "yAxis": y_axis,
            "series": series,
        }


def preload_chart_library() -> None:
    """Make the browser load ECharts now. Loading it for the first chart blocks all page updates."""
    ui.run_javascript('void import("nicegui-echart")')


def format_color(color: Color) -> str:
    """Return the CSS expression of `color`."""
    return f"var(--{color})"


def create_axis(name: str = "", *, label_options: Options | None = None, **options: Any) -> Options:
    """Create an axis, which is linear unless `options` has another type."""
    text_color = format_color("text-muted")
    return {
        "type": "value",
        "name": name,
        "nameTextStyle": {"color": text_color},
        "axisLabel": {"color": text_color, "hideOverlap": True, **(label_options or {})},
        "axisLine": {"show": False, "onZero": False},
        "axisTick": {"show": False},
        "splitLine": {"lineStyle": {"color": format_color("border")}},
        **options,
    }


def create_hidden_axis(minimum: float, maximum: float) -> Options:
    """Create a linear axis without labels or gridlines."""
    return {"type": "value", "show": False, "min": minimum, "max": maximum}


def create_line(
    x_values: Coordinates, y_values: Coordinates, color: Color, *, is_dashed: bool = False
) -> Options:
    """Create a polyline through the points."""
    style = {"type": "dashed", "width": 1} if is_dashed else {"width": 2}
    return {
        "type": "line",
        "silent": True,
        "showSymbol": False,
        "data": _stack_points(x_values, y_values),
        "lineStyle": {"color": format_color(color), **style},
    }


def create_area(x_values: Coordinates, y_values: Coordinates, color: Color) -> Options:
    """Create the region between a polyline and the lower limit of the y axis."""
    return {
        **create_line(x_values, y_values, color),
        "lineStyle": {"width": 0},
        "areaStyle": {"color": format_color(color), "origin": "start"},
    }


def create_markers(
    x_values: Coordinates,
    y_values: Coordinates,
    color: Color,
    diameter: float = 12,
    *,
    y_offset: float = 0,
    is_outlined: bool = False,
) -> Options:
    """Create circles whose centers are `y_offset` pixels above the points."""
    return {
        "type": "scatter",
        "silent": True,
        "clip": False,
        "z": 5,
        "data": _stack_points(x_values, y_values),
        "symbolSize": diameter,
        "symbolOffset": [0, -y_offset],
        "itemStyle": {
            "color": format_color("card" if is_outlined else color),
            "borderColor": format_color(color),
            "opacity": 1,
        },
    }


def create_bars(values: Coordinates, color: Color) -> Options:
    """Create one bar for each label of a category axis."""
    return {
        "type": "bar",
        "silent": True,
        "barGap": "5%",
        "barMaxWidth": 28,
        "data": np.asarray(values).tolist(),
        "itemStyle": {"color": format_color(color)},
    }


def _stack_points(x_values: Coordinates, y_values: Coordinates) -> list[list[float]]:
    return np.column_stack([x_values, y_values]).tolist()
