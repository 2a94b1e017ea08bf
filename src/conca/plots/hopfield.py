"""Plots of an associative memory: its patterns, one recall, and its capacity."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.animation import FuncAnimation
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from conca.hopfield import Hopfield, Trace, capacity_curve
from conca.hopfield.base import AssociativeMemory
from conca.hopfield.learning_rules import LEARNING_RULES
from conca.io.files import FilePath, replace_atomically
from conca.plots._style import (
    ACCENT_COLOR,
    BACKGROUND_COLOR,
    FOREGROUND_COLOR,
    UNKNOWN_COLOR,
    resolve_axes,
)
from conca.utils.validation import check_choice, check_integer

_COLORMAP = LinearSegmentedColormap.from_list(
    "pattern", [BACKGROUND_COLOR, FOREGROUND_COLOR]
).with_extremes(bad=UNKNOWN_COLOR)
_MAX_PATTERN_COUNT = 52
_PATTERNS_PER_ROW = 13
_MAX_MARKER_COUNT = 39
_MAX_FRAME_COUNT = 40
_LAST_FRAME_REPEATS = 5
_ANIMATION_MILLISECONDS = 2000
_MIN_FRAME_MILLISECONDS = 100
_OUTPUT_SUFFIXES = (".png", ".svg", ".pdf", ".gif")


class _RecallFigure(NamedTuple):
    figure: Figure
    state_image: AxesImage
    energy_ax: Axes


def patterns(memory: AssociativeMemory) -> Figure:
    """Plot the first 52 stored patterns, and label those that are not stable.

    Parameters
    ----------
    memory : Hopfield, DenseHopfield or ModernHopfield

    Returns
    -------
    Figure
    """
    stored_patterns = memory.patterns_[:_MAX_PATTERN_COUNT]
    column_count = min(len(stored_patterns), _PATTERNS_PER_ROW)
    row_count = math.ceil(len(stored_patterns) / column_count)
    figure, axes = plt.subplots(
        row_count,
        column_count,
        figsize=(1.1 * column_count, 1.6 * row_count),
        layout="constrained",
        squeeze=False,
    )
    for index, ax in enumerate(axes.flat):
        if index >= len(stored_patterns):
            ax.set_axis_off()
            continue
        title = memory.names_[index] if memory.names_ else str(index)
        _draw_state(ax, stored_patterns[index], title, stored_patterns)
        if not memory.stable_[index]:
            ax.set_xlabel("not stable", color=ACCENT_COLOR)
    return figure


def recall(trace: Trace) -> Figure:
    """Plot the cue (with unknown cells in gray), the final state, and the energy at each step.

    Parameters
    ----------
    trace : Trace
        The result of a memory's `trace` method.

    Returns
    -------
    Figure
    """
    return _create_recall_figure(trace).figure


def animate(trace: Trace) -> FuncAnimation:
    """Animate the state and the energy during a recall.

    Parameters
    ----------
    trace : Trace
        The result of a memory's `trace` method.

    Returns
    -------
    FuncAnimation
        In a notebook, display its `to_jshtml()`.
    """
    return _create_animation(trace, _create_recall_figure(trace))


def save_recall(trace: Trace, path: FilePath) -> None:
    """Write the figure of `recall`, or the animation of `animate`, to a file.

    Parameters
    ----------
    trace : Trace
        The result of a memory's `trace` method.
    path : str or path-like
        Ends in .png, .svg or .pdf for the figure, or in .gif for the animation.
    """
    suffix = check_choice("plot file suffix", Path(path).suffix.lower(), _OUTPUT_SUFFIXES)
    with replace_atomically(path) as temporary_path:
        recall_figure = _create_recall_figure(trace)
        try:
            if suffix == ".gif":
                _create_animation(trace, recall_figure).save(temporary_path, writer="pillow")
            else:
                recall_figure.figure.savefig(temporary_path, dpi=150)
        finally:
            plt.close(recall_figure.figure)


def capacity(
    memories: Mapping[str, AssociativeMemory] | None = None,
    n_neurons: int = 64,
    loads: Iterable[float] | None = None,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Plot the fraction of random patterns recalled against the number stored per neuron.

    Parameters
    ----------
    memories : mapping from legend label to memory, optional
        The default is a `Hopfield` for each learning rule.
    n_neurons : int, default 64
    loads : iterable of float, optional
        Patterns per neuron. The default ranges from 0.05 to 2.
    ax : Axes, optional
        The axes to draw on. The default is a new figure.
    **options
        Passed to `capacity_curve`. `trials` defaults to 5.

    Returns
    -------
    Axes
    """
    n_neurons = check_integer("n_neurons", n_neurons)
    if not memories:
        memories = {rule: Hopfield(rule) for rule in LEARNING_RULES}
    if loads is None:
        loads = np.concatenate([np.arange(0.05, 0.5, 0.05), np.arange(0.5, 2.05, 0.1)])
    options.setdefault("trials", 5)
    pattern_counts = np.unique([max(1, round(load * n_neurons)) for load in loads])
    ax = resolve_axes(ax)
    for label, memory in memories.items():
        recall_rates = capacity_curve(memory, n_neurons, pattern_counts, **options)
        ax.plot(pattern_counts / n_neurons, recall_rates, marker="o", markersize=3, label=label)
    ax.set(xlabel=f"patterns per neuron ({n_neurons} neurons)", ylabel="share recalled")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1))
    return ax


def _to_image(state: np.ndarray) -> np.ndarray:
    """Convert a state to 2-D: average color channels, and fold a vector of square length."""
    state = np.atleast_1d(np.squeeze(state)).astype(np.float64)
    side = math.isqrt(state.size)
    if state.ndim == 1 and side**2 == state.size:
        return state.reshape(side, side)
    if state.ndim == 3:
        channel_axis = int(np.argmin(state.shape))
        return state.mean(axis=channel_axis)
    return state.reshape(-1, state.shape[-1])


def _draw_state(ax: Axes, state: np.ndarray, title: str, reference_states: np.ndarray) -> AxesImage:
    """Draw `state` on a color scale that spans the values of `reference_states`."""
    vmin = float(reference_states.min())
    vmax = float(reference_states.max())
    if vmin == vmax:
        vmin = min(vmin, 0)
        vmax = max(vmax, 1)
    ax.set(xticks=[], yticks=[])
    ax.set_title(title, parse_math=False)
    image = _to_image(state)
    return ax.imshow(
        image,
        _COLORMAP,
        vmin=vmin,
        vmax=vmax,
        interpolation="nearest",
        aspect="auto" if len(image) == 1 else "equal",
    )


def _create_recall_figure(trace: Trace) -> _RecallFigure:
    figure, (cue_ax, state_ax, energy_ax) = plt.subplots(
        1, 3, figsize=(9, 3.2), width_ratios=[1, 1, 1.6], layout="constrained"
    )
    _draw_state(cue_ax, trace.cue, "cue", trace.states)
    state_image = _draw_state(state_ax, trace.state, trace.summary, trace.states)
    marker = "o" if len(trace.energies) <= _MAX_MARKER_COUNT else ""
    energy_ax.plot(trace.energies, color=FOREGROUND_COLOR, marker=marker, markersize=4)
    energy_ax.set(xlabel="step", ylabel="energy")
    energy_ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    energy_ax.spines[["top", "right"]].set_visible(False)
    return _RecallFigure(figure, state_image, energy_ax)


def _create_animation(trace: Trace, recall_figure: _RecallFigure) -> FuncAnimation:
    figure, state_image, energy_ax = recall_figure
    (energy_marker,) = energy_ax.plot([], [], "o", color=ACCENT_COLOR, markersize=10)
    # Compute the layout once and freeze it, since recomputing it for each frame is slow.
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    last_step = len(trace.states) - 1

    def draw_frame(step: int) -> list[Artist]:
        state_image.set_data(_to_image(trace.states[step]))
        state_image.axes.title.set_text(trace.summary if step == last_step else f"step {step}")
        energy_marker.set_data([step], [trace.energies[step]])
        return [state_image, energy_marker]

    frame_count = min(len(trace.states), _MAX_FRAME_COUNT)
    frame_steps = np.linspace(0, last_step, frame_count).round().astype(int).tolist()
    frame_steps += [last_step] * _LAST_FRAME_REPEATS
    interval = max(_MIN_FRAME_MILLISECONDS, _ANIMATION_MILLISECONDS // len(frame_steps))
    return FuncAnimation(figure, draw_frame, frame_steps, interval=interval)
