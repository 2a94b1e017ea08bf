"""Colors and axes that all plots share."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes

FOREGROUND_COLOR = "#24425f"
BACKGROUND_COLOR = "#f3ede1"
UNKNOWN_COLOR = "#b4b9bf"
ACCENT_COLOR = "#c4502e"


def resolve_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if `ax` is None."""
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    return ax
