"""The chart of the best objective value against elapsed time."""

import numpy as np

from conca.lab.components.charts import Chart, create_axis, create_line, create_markers

_MIN_SECONDS = 1e-3


def show_convergence(
    chart: Chart, times: np.ndarray, values: np.ndarray, elapsed_seconds: float, objective_name: str
) -> None:
    """Show the objective `values` of the improvements at `times`, as a step chart.

    The time axis is logarithmic, because most improvements occur early.
    """
    times = np.maximum([*times, elapsed_seconds], _MIN_SECONDS)
    min_seconds = 10 ** np.floor(np.log10(times[0]))
    max_seconds = max(10 ** np.ceil(np.log10(times[-1])), 10 * min_seconds)
    chart.show_series(
        create_axis("seconds", type="log", min=float(min_seconds), max=float(max_seconds)),
        create_axis(f"best {objective_name}", scale=True, splitNumber=4),
        [
            create_line(np.repeat(times, 2)[1:-1], np.repeat(values, 2), "primary"),
            create_markers(times[:-1], values, "primary", diameter=6),
            create_markers(times[-1:], values[-1:], "accent"),
        ],
    )
