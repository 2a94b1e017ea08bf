"""The network diagram and the sigmoid chart. Points in the diagram are complex numbers."""

import math
from collections.abc import Sequence

import numpy as np
from markupsafe import Markup

from conca.lab.components.charts import Chart, create_axis, create_line, create_markers
from conca.lab.components.markup import (
    format_number,
    format_percent,
    join_markup,
    render_element,
    render_legend,
)
from conca.utils.numerics import sigmoid

# Geometry of the network diagram, in SVG user units.
_DIAGRAM_WIDTH = 420
_INPUT_SPACING = 40
_INPUT_X = 92
_INPUT_RADIUS = 13
_NEURON_X = 302
_NEURON_RADIUS = 29


def render_network(
    input_names: Sequence[str], inputs: np.ndarray, weights: np.ndarray, max_abs_weight: float
) -> Markup:
    """Render the inputs, the weights and the neuron.

    The width of an arrow increases with its weight relative to `max_abs_weight`. The arrow of an
    input of 0 is translucent.
    """
    height = _INPUT_SPACING * len(input_names)
    neuron_center = complex(_NEURON_X, height / 2)
    elements = []
    for index, (name, value, weight) in enumerate(zip(input_names, inputs, weights, strict=True)):
        y = _INPUT_SPACING * (index + 0.5)
        elements.append(_render_connection(y, neuron_center, value, weight / max_abs_weight))
        elements.append(_render_input(y, name, value, weight))
    elements.append(_render_neuron(neuron_center, logit=float(inputs @ weights)))
    diagram = render_element(
        "svg",
        *elements,
        viewBox=f"0 0 {_DIAGRAM_WIDTH} {height}",
        role="img",
        aria_label="The inputs, their weights and their sum",
    )
    return diagram + render_legend([("primary", "pushes to yes"), ("accent", "pushes to no")])


def show_sigmoid(
    chart: Chart,
    query_logit: float,
    training_logits: np.ndarray,
    targets: np.ndarray,
    max_abs_logit: float,
) -> None:
    """Show the sigmoid, with the query on the curve and the training rows at their targets."""
    limit = 2 * math.ceil(max_abs_logit / 2)
    logits = np.linspace(-limit, limit, 100)
    percent = 100 * float(sigmoid(query_logit))
    chart.show_series(
        create_axis("sum of the weights", min=-limit, max=limit, interval=limit / 2),
        create_axis("% chance of a yes", min=0, max=100, interval=50),
        [
            create_line(logits, 100 * sigmoid(logits), "primary"),
            create_markers(training_logits, 100 * targets, "text", diameter=8, is_outlined=True),
            create_line(
                [query_logit, query_logit, -limit], [0, percent, percent], "accent", is_dashed=True
            ),
            create_markers([query_logit], [percent], "accent", diameter=14),
        ],
    )


def _render_text(
    x: float, y: float, text: str, anchor: str = "middle", css_class: str = ""
) -> Markup:
    """Render `text` vertically centered on `y`."""
    return render_element("text", text, x=x, y=y, dy="0.35em", text_anchor=anchor, class_=css_class)


def _render_connection(
    y: float, neuron_center: complex, input_value: float, relative_weight: float
) -> Markup:
    start = complex(_INPUT_X + 72, y)
    direction = (neuron_center - start) / abs(neuron_center - start)
    tip = neuron_center - direction * (_NEURON_RADIUS + 14)
    css_class = "primary" if relative_weight >= 0 else "accent"
    if input_value == 0:
        css_class += " inactive"
    return _render_arrow(start, tip, 1 + 8 * abs(relative_weight), css_class)


def _render_input(y: float, name: str, value: float, weight: float) -> Markup:
    is_active = value != 0
    circle_class = "unit on" if is_active else "unit"
    elements = [
        _render_text(_INPUT_X - 20, y, name, "end", "strong"),
        render_element("circle", cx=_INPUT_X, cy=y, r=_INPUT_RADIUS, class_=circle_class),
        _render_text(_INPUT_X, y, f"{value:g}", css_class="inverse" if is_active else ""),
        _render_text(_INPUT_X + 67, y, _format_signed(weight), "end", "strong"),
    ]
    return join_markup(elements)


def _render_neuron(center: complex, logit: float) -> Markup:
    right_edge = center + _NEURON_RADIUS
    output_x = center.real + 92
    probability = float(sigmoid(logit))
    elements = [
        render_element("circle", cx=center.real, cy=center.imag, r=_NEURON_RADIUS, class_="unit"),
        _render_text(center.real, center.imag - 9, "sum"),
        _render_text(center.real, center.imag + 8, _format_signed(logit), css_class="strong"),
        _render_arrow(right_edge + 4, right_edge + 32, 2, "neutral"),
        _render_text(output_x, center.imag - 9, "yes"),
        _render_text(output_x, center.imag + 8, format_percent(probability), css_class="strong"),
    ]
    return join_markup(elements)


def _render_arrow(start: complex, tip: complex, width: float, css_class: str) -> Markup:
    direction = (tip - start) / abs(tip - start)
    head_base = tip - direction * (7 + width)
    head_half_width = direction * 1j * (3 + 0.7 * width)  # Multiplying by 1j rotates by 90°.
    vertices = (tip, head_base + head_half_width, head_base - head_half_width)
    points = " ".join(f"{vertex.real:.1f},{vertex.imag:.1f}" for vertex in vertices)
    shaft = render_element(
        "line",
        x1=start.real,
        y1=start.imag,
        x2=head_base.real,
        y2=head_base.imag,
        stroke_width=width,
    )
    head = render_element("polygon", points=points)
    return render_element("g", shaft, head, class_=f"arrow {css_class}")


def _format_signed(value: float) -> str:
    return format_number(value, "+.1f") if abs(value) >= 0.05 else "0"
