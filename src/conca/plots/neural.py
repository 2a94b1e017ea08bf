"""The plot of a continuous energy of one or two variables, with states and trajectories."""

from typing import Any

import numpy as np
import torch
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from conca.api import sample
from conca.inference.results import Samples
from conca.neural.inference.conditioned_model import ConditionedPotential
from conca.neural.inference.potential import Potential
from conca.neural.tensors import as_array, as_tensor
from conca.plots._style import resolve_axes
from conca.plots._trajectories import record_annealing_runs, record_descents
from conca.utils.random import Seed
from conca.utils.validation import check_integer
lazy from conca.neural import EBM, Energy

# Grid points per axis, by the number of free variables.
_GRID_SIZES = {1: 400, 2: 120}
# The default limits extend beyond the states by this fraction of their range.
_MARGIN_FRACTION = 0.12
_DEFAULT_SAMPLE_COUNT = 1000
_MAX_POINT_COUNT = 5000
_MAX_TRAJECTORY_COUNT = 1000
_POINT_COLORS = {"data": "0.1", "samples": "tab:orange"}
_CONTOUR_LEVEL_COUNT = 16
_MAX_CONTOUR_QUANTILE = 0.9


def landscape(
    model: Energy | EBM,
    *,
    data: ArrayLike | None = None,
    samples: ArrayLike | Samples | None = None,
    descents: int = 0,
    annealings: int = 0,
    given: Any = None,
    limits: ArrayLike | None = None,
    seed: Seed = 0,
    ax: Axes | None = None,
) -> Axes:
    """Plot an energy as a curve over one free variable, or as contours over two.

    Parameters
    ----------
    model : Energy or EBM
    data, samples : array-like of shape (n_states, *state_shape) or Samples, optional
        States to plot as points. The first 5,000 of each are shown.
    descents, annealings : int, default 0
        Number of gradient descent and of annealing trajectories, from random starts.
    given : mapping or array-like, optional
        Fixes all but one or two variables, as in `conca.sample`.
    limits : array-like of shape (n_free_variables, 2), optional
        Lower and upper limit of each free variable. The default covers `data` and `samples`, or
        else samples drawn from the model.
    seed : int, Generator or None, default 0
    ax : Axes, optional
        The axes to draw on. The default is a new figure.

    Returns
    -------
    Axes
    """
    conditioned = model.condition_on(given)
    potential = conditioned.potential
    if potential.dimension not in _GRID_SIZES:
        raise ValueError(
            f"model has {potential.dimension} free variables, expected 1 or 2: fix the others "
            "with given="
        )
    descents = check_integer("descents", descents, minimum=0, maximum=_MAX_TRAJECTORY_COUNT)
    annealings = check_integer("annealings", annealings, minimum=0, maximum=_MAX_TRAJECTORY_COUNT)
    points = {
        name: _extract_free_values(potential, name, states)[:_MAX_POINT_COUNT]
        for name, states in (("data", data), ("samples", samples))
        if states is not None
    }
    if limits is None and points:
        limits = _compute_default_limits(np.concatenate(list(points.values())))
    elif limits is None:
        draws = sample(model, _DEFAULT_SAMPLE_COUNT, given=given, seed=seed)
        limits = _compute_default_limits(_extract_free_values(potential, "samples", draws))
    bounds = _validate_limits(limits, potential.dimension)

    ax = resolve_axes(ax)
    _draw_energy(ax, conditioned, bounds)
    for name, rows in points.items():
        x, y = _to_plot_coordinates(conditioned, rows)
        color = _POINT_COLORS[name]
        ax.scatter(x, y, s=5, color=color, alpha=0.6, linewidths=0, label=name, zorder=3)
    bounds_tensor = torch.from_numpy(bounds).to(potential.reference_tensor)
    if annealings:
        trajectories = record_annealing_runs(potential, bounds_tensor, annealings, seed)
        _draw_trajectories(ax, conditioned, trajectories, "annealing", "tab:green")
    if descents:
        trajectories = record_descents(potential, bounds_tensor, descents, seed)
        _draw_trajectories(ax, conditioned, trajectories, "descent", "tab:red")
    if points or descents or annealings:
        ax.legend(loc="upper right")
    return ax


def _extract_free_values(
    potential: Potential, name: str, states: ArrayLike | Samples
) -> np.ndarray:
    """Return the free variables of the argument `name`, with shape (state_count, dimension)."""
    tensor = as_tensor(name, getattr(states, "states", states))
    if not tensor.dim() or tensor.numel() != len(tensor) * potential.shape.numel():
        raise ValueError(
            f"{name} has shape {tuple(tensor.shape)}, expected a batch of states of shape "
            f"{tuple(potential.shape)}"
        )
    return as_array(potential.extract_free_values(tensor))


def _compute_default_limits(rows: np.ndarray) -> np.ndarray:
    lower, upper = np.nanquantile(rows, [0, 1], axis=0)
    margins = np.where(upper > lower, _MARGIN_FRACTION * (upper - lower), 1.0)
    return np.stack([lower - margins, upper + margins], axis=1)


def _validate_limits(limits: ArrayLike, dimension: int) -> np.ndarray:
    bounds = np.asarray(limits, dtype=np.float64).reshape(-1, 2)
    is_increasing = np.isfinite(bounds).all() and (np.diff(bounds) > 0).all()
    if len(bounds) != dimension or not is_increasing:
        raise ValueError(
            f"limits is {bounds.tolist()}, expected finite (lower, upper) with lower < upper for "
            f"each of {dimension} free variables"
        )
    return bounds


def _draw_energy(ax: Axes, conditioned: ConditionedPotential, bounds: np.ndarray) -> None:
    dimension = len(bounds)
    grid_size = _GRID_SIZES[dimension]
    grid = np.meshgrid(*(np.linspace(lower, upper, grid_size) for lower, upper in bounds))
    grid_states = np.stack(grid, axis=-1).reshape(-1, dimension)
    energies = np.ma.masked_invalid(conditioned.compute_energies(grid_states))
    if dimension == 1:
        ax.plot(grid[0], energies, color="0.2")
        ax.set(xlim=bounds[0], ylabel="energy")
        return
    # Quadratically spaced levels resolve both the minima and the steep regions around them.
    max_level = np.quantile(energies.compressed(), _MAX_CONTOUR_QUANTILE)
    level_range = max(max_level - energies.min(), 1e-6)
    levels = energies.min() + level_range * np.linspace(0, 1, _CONTOUR_LEVEL_COUNT) ** 2
    ax.contourf(*grid, energies.reshape(grid[0].shape), levels, cmap="Blues_r", extend="max")
    ax.set(xlim=bounds[0], ylim=bounds[1])


def _to_plot_coordinates(conditioned: ConditionedPotential, rows: np.ndarray) -> np.ndarray:
    """Return x and y, with shape (2, row_count). With one free variable, y is the energy."""
    if rows.shape[1] == 2:
        return rows.T
    return np.stack([rows[:, 0], conditioned.compute_energies(rows)])


def _draw_trajectories(
    ax: Axes, conditioned: ConditionedPotential, trajectories: np.ndarray, label: str, color: str
) -> None:
    """Draw lines with a marker at each end point, and one legend entry for all of them."""
    for index, trajectory in enumerate(trajectories):
        x, y = _to_plot_coordinates(conditioned, trajectory)
        line_label = label if index == 0 else None
        ax.plot(x, y, "o-", markevery=[-1], color=color, linewidth=1, label=line_label)
