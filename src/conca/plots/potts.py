"""Plots of a Potts model of a sequence family."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from conca.sequences.estimator import PottsMachine
from conca.sequences.parameters import rank_contacts
from conca.utils.exceptions import ParameterError


def contact_map(
    model: PottsMachine,
    n: int | None = None,
    *,
    contacts: ArrayLike | None = None,
    min_separation: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """Plot the pairs of columns with the highest contact scores.

    Parameters
    ----------
    model : PottsMachine
        A fitted model.
    n : int, optional
        The number of pairs; by default the number of columns.
    contacts : array-like of bool, of shape (n_columns, n_columns), optional
        The contacts of a known structure. They are shaded, and color each prediction.
    min_separation : int, default 5
        Pairs of columns that are closer than this are skipped.
    ax : Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    Axes
    """
    scores = model.score_contacts()
    column_count = len(scores)
    pairs = np.array(rank_contacts(scores, column_count if n is None else n, min_separation))
    is_contact = None if contacts is None else _validate_contacts(contacts, scores.shape)
    ax = ax or plt.subplots(layout="constrained")[1]
    if is_contact is None:
        _plot_pairs(ax, pairs, column_count, "tab:blue", "predicted")
    else:
        ax.imshow(is_contact, cmap="Greys", vmin=0, vmax=5)
        is_correct = is_contact[pairs[0], pairs[1]]
        _plot_pairs(ax, pairs[:, is_correct], column_count, "tab:blue", "true positive")
        _plot_pairs(ax, pairs[:, ~is_correct], column_count, "tab:red", "false positive")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    limits = (-0.5, column_count - 0.5)
    ax.set(xlim=limits, ylim=limits[::-1], aspect="equal", xlabel="position", ylabel="position")
    return ax


def _validate_contacts(contacts: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Return `contacts` as a symmetric mask."""
    matrix = np.asarray(contacts)
    if matrix.shape != shape:
        raise ParameterError("contacts", f"has shape {matrix.shape}, expected {shape}")
    if not np.isin(matrix, (0, 1)).all():
        raise ParameterError("contacts", "must be boolean: for distances, pass distances < 8")
    return np.logical_or(matrix, matrix.T)


def _plot_pairs(ax: Axes, pairs: np.ndarray, column_count: int, color: str, label: str) -> None:
    """Plot `pairs`, of shape (2, pair_count), on both sides of the diagonal."""
    marker_area = np.clip((220 / column_count) ** 2, 1, 80)  # about one cell, in squared points
    ax.scatter(pairs.ravel(), pairs[::-1].ravel(), marker_area, color, linewidths=0, label=label)
