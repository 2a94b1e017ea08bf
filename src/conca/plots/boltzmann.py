"""Plots of a Boltzmann machine: its filters, its samples and its learning curve."""

import math

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

from conca.plots._style import resolve_axes
from conca.utils.random import Seed
from conca.utils.validation import check_integer
lazy from conca.boltzmann.estimators.base import BaseBoltzmannEstimator

# The color scale ends at this quantile of |weight|, so that outliers do not compress it.
_COLOR_LIMIT_QUANTILE = 0.998
_BORDER_COLOR = "#d9d2c3"


def filters(
    model: BaseBoltzmannEstimator,
    n: int = 100,
    shape: tuple[int, int] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot the weights between the visible units and each hidden unit as an image.

    Positive weights are red, and negative weights are blue.

    Parameters
    ----------
    model : RBM, BoltzmannMachine or DeepBoltzmannMachine
    n : int, default 100
        Maximum number of hidden units to plot.
    shape : (int, int), optional
        Height and width of each image. The default is a square if possible, and one row otherwise.
    ax : Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    Axes
    """
    weights = model.receptive_fields()[: check_integer("n", n)]
    if not len(weights):
        raise ValueError("model has 0 hidden units, expected at least 1 to plot filters")
    limit = np.quantile(np.abs(weights), _COLOR_LIMIT_QUANTILE) or 1.0
    return _draw_mosaic(weights, shape, ax, "RdBu_r", vmin=-limit, vmax=limit)


def samples(
    model: BaseBoltzmannEstimator,
    n: int = 64,
    shape: tuple[int, int] | None = None,
    *,
    seed: Seed = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot samples from the model as images, in which higher values are darker.

    Parameters
    ----------
    model : RBM, BoltzmannMachine or DeepBoltzmannMachine
    n : int, default 64
        Number of samples.
    shape : (int, int), optional
        Height and width of each image. The default is a square if possible, and one row otherwise.
    seed : int, Generator or None, default None
    ax : Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    Axes
    """
    colormap = plt.get_cmap("Greys").with_extremes(bad=_BORDER_COLOR)
    return _draw_mosaic(model.sample(n, seed=seed), shape, ax, colormap)


def learning_curve(model: BaseBoltzmannEstimator, *, ax: Axes | None = None) -> Axes:
    """Plot the training and validation log-likelihood after each stage of the fit.

    Parameters
    ----------
    model : RBM, BoltzmannMachine or DeepBoltzmannMachine
    ax : Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    Axes
    """
    history = getattr(model, "history_", None)
    if not history:
        raise ValueError(
            "model.history_ is empty: fit the model with validation rows and a larger n_iter"
        )
    ax = resolve_axes(ax)
    epochs = [stage["passes"] for stage in history]
    for split in "training", "validation":
        ax.plot(epochs, [stage[split] for stage in history], marker="o", label=split)
    ax.set(xscale="log", xlabel="passes over the data", ylabel="log-likelihood per row (nats)")
    ax.legend()
    return ax


def _resolve_tile_shape(unit_count: int, shape: tuple[int, int] | None) -> tuple[int, int]:
    if shape is None:
        side = math.isqrt(unit_count)
        return (side, side) if side**2 == unit_count else (1, unit_count)
    if math.prod(shape) != unit_count:
        raise ValueError(
            f"shape={shape} has {math.prod(shape)} cells, expected {unit_count}: one for each "
            "visible unit"
        )
    return shape


def _draw_mosaic(
    rows: np.ndarray,
    shape: tuple[int, int] | None,
    ax: Axes | None,
    colormap: Colormap | str,
    *,
    vmin: float | None = None,
    vmax: float | None = None,
) -> Axes:
    """Draw each of `rows` as a tile of one image, with a border of NaN between the tiles."""
    tile_count, unit_count = rows.shape
    height, width = _resolve_tile_shape(unit_count, shape)
    column_count = 1 if height == 1 else math.ceil(math.sqrt(tile_count))
    row_count = math.ceil(tile_count / column_count)
    tiles = np.full((row_count * column_count, height + 1, width + 1), np.nan)
    tiles[:tile_count, :-1, :-1] = rows.reshape(tile_count, height, width)
    tile_grid = tiles.reshape(row_count, column_count, height + 1, width + 1)
    mosaic = tile_grid.swapaxes(1, 2).reshape(row_count * (height + 1), -1)[:-1, :-1]
    ax = resolve_axes(ax)
    ax.imshow(mosaic, colormap, aspect="auto" if height == 1 else "equal", vmin=vmin, vmax=vmax)
    ax.set_axis_off()
    return ax
