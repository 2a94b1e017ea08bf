"""Plots of an optimization run and of a spin lattice."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from numpy.typing import ArrayLike

from conca.inference.results import Solution
from conca.plots._style import BACKGROUND_COLOR, FOREGROUND_COLOR, resolve_axes


def energy_trace(solution: Solution, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the best energy against elapsed time.

    Parameters
    ----------
    solution : Solution
        The result of `conca.minimize`.
    label : str, optional
        Legend entry, for comparing several runs on the same axes.
    ax : Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    Axes
    """
    ax = resolve_axes(ax)
    seconds, energies = np.vstack([solution.trace, [solution.seconds, solution.energy]]).T
    ax.step(seconds, energies, where="post", marker="o", markersize=3, label=label)
    ax.set(xscale="log", xlabel="seconds", ylabel="best energy")
    if label:
        ax.legend()
    return ax


def lattice(
    state: ArrayLike, shape: tuple[int, int] | None = None, *, ax: Axes | None = None
) -> Axes:
    """Plot a state as a grid in row-major order, with dark cells for variables equal to 1.

    Parameters
    ----------
    state : array-like of shape (n_variables,) or (height, width)
    shape : (int, int), optional
        Height and width of the grid. The default for a flat state is a square.
    ax : Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    Axes
    """
    values = np.asarray(state)
    if shape is None:
        side = math.isqrt(values.size)
        shape = values.shape if values.ndim == 2 else (side, side)
    if math.prod(shape) != values.size:
        raise ValueError(
            f"state has {values.size} variables, but shape={shape} has {math.prod(shape)} cells: "
            "pass the lattice's shape"
        )
    ax = resolve_axes(ax)
    colormap = ListedColormap([BACKGROUND_COLOR, FOREGROUND_COLOR])
    ax.imshow(values.reshape(shape) > 0, cmap=colormap, vmin=0, vmax=1, interpolation="nearest")
    ax.set(xticks=[], yticks=[])
    return ax
