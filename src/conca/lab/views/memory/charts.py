"""The thumbnail of a pattern, and the chart of the energy during recall."""

import numpy as np
from markupsafe import Markup

from conca.lab.components.charts import Chart, create_axis, create_line, create_markers
from conca.lab.components.markup import render_element


def render_thumbnail(pattern: np.ndarray) -> Markup:
    """Render one unit square per foreground cell."""
    path_data = "".join(f"M{column} {row}h1v1h-1z" for row, column in np.argwhere(pattern > 0))
    view_box = f"0 0 {len(pattern)} {len(pattern)}"
    return render_element("svg", render_element("path", d=path_data), viewBox=view_box)


def show_energies(chart: Chart, energies: np.ndarray, step: int) -> None:
    """Show `energies`, which may be empty, up to index `step` on axes that fit all of them."""
    steps = np.arange(len(energies))
    chart.show_series(
        create_axis("step", min=0, max=max(1, len(energies) - 1), minInterval=1),
        create_axis("energy", scale=True, splitNumber=3),
        [
            create_line(steps[: step + 1], energies[: step + 1], "primary"),
            create_markers(steps[step : step + 1], energies[step : step + 1], "accent"),
            # Invisible markers keep the y axis fixed during the replay.
            create_markers(steps, energies, "card", diameter=0),
        ],
    )
