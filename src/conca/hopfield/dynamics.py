"""The update loop: iterate a batch of cues until each converges, cycles or reaches `max_steps`."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

DEFAULT_MAX_STEPS = 1000

# A trajectory groups the flips of a sweep into at most this many steps, and this many cells.
_MAX_RECORDED_STEPS_PER_SWEEP = 256
_MAX_RECORDED_CELLS_PER_SWEEP = 2**24

#: Each item performs one update of a batch. It is the order in which an asynchronous sweep visited
#: the cells, or None if all cells were updated simultaneously.
type Updates = Iterator[np.ndarray | None]


class RecallStatus(IntEnum):
    """Why the updates of one cue ended."""

    CONVERGED = 0
    MAX_STEPS_REACHED = 1
    CYCLE = 2


@dataclass(frozen=True)
class RecallOptions:
    """The validated options of `recall` and `trace`."""

    clamp_known_cells: bool = False
    max_steps: int = DEFAULT_MAX_STEPS
    synchronous: bool = False
    temperature: float = 0.0
    seed: int = 0


class UpdateBatch:
    """A batch of states under iteration. An update modifies `rows` and `is_active` in place.

    Parameters
    ----------
    rows : ndarray of shape (cue_count, cell_count)
    free_mask : ndarray of shape (cue_count, cell_count) or None
        The cells that may change. None means all cells.
    options : RecallOptions
    order_rng, noise_rng : Generator
        Sources of the sweep orders and of the thermal noise.

    Attributes
    ----------
    is_active : ndarray of shape (cue_count,)
        Whether each row needs another update.
    """

    def __init__(
        self,
        rows: np.ndarray,
        free_mask: np.ndarray | None,
        options: RecallOptions,
        order_rng: np.random.Generator,
        noise_rng: np.random.Generator,
    ) -> None:
        self.rows = rows
        self.free_mask = free_mask
        self.options = options
        self.order_rng = order_rng
        self.noise_rng = noise_rng
        self.is_active = np.ones(len(rows), bool)
        if free_mask is not None:
            self.is_active = np.count_nonzero(free_mask, axis=1) > 0

    def draw_sweep_order(self) -> np.ndarray:
        """Draw a random permutation of the cell indices."""
        return self.order_rng.permutation(self.rows.shape[1]).astype(np.uint32)


def run_updates(
    batch: UpdateBatch,
    updates: Updates,
    statuses: np.ndarray,
    trajectory: list[np.ndarray] | None = None,
) -> Iterator[float]:
    """Consume `updates` until no row of `batch` is active, and write each row's `RecallStatus`.

    This yields a progress of 0 between updates, so that the caller can cancel. If `trajectory` is
    given, the intermediate states of the first row are appended to it.
    """
    rows = batch.rows
    options = batch.options
    # With symmetric weights, a cycle has a period of at most 2 (Goles and Olivos, 1980).
    may_cycle = options.synchronous and not options.temperature
    previous_rows = rows.copy() if may_cycle else rows
    statuses[:] = RecallStatus.CONVERGED
    for _ in range(options.max_steps):
        rows_two_steps_back = previous_rows
        if may_cycle:
            previous_rows = rows.copy()
        sweep_order = next(updates)
        if trajectory is not None:
            _extend_trajectory(trajectory, rows[0], sweep_order)
        if may_cycle:
            is_repeated = (rows == rows_two_steps_back).all(axis=1)
            statuses[batch.is_active & is_repeated] = RecallStatus.CYCLE
            batch.is_active &= statuses != RecallStatus.CYCLE
        if options.temperature:  # Stochastic dynamics have no fixed points.
            batch.is_active[:] = True
        if not batch.is_active.any():
            break
        yield 0.0
    statuses[batch.is_active] = RecallStatus.MAX_STEPS_REACHED


def _extend_trajectory(
    trajectory: list[np.ndarray], state: np.ndarray, sweep_order: np.ndarray | None
) -> None:
    """Append the states that one update passed through on its way to `state`, as a 2-D array."""
    previous_state = trajectory[-1][-1]
    is_changed = previous_state != state
    if not is_changed.any():
        return
    if sweep_order is None:
        trajectory.append(state[None].copy())
        return
    flipped_indices = sweep_order[is_changed[sweep_order]]
    flip_count = len(flipped_indices)
    step_count = min(
        flip_count, _MAX_RECORDED_STEPS_PER_SWEEP, 1 + _MAX_RECORDED_CELLS_PER_SWEEP // len(state)
    )
    flip_steps = np.zeros(len(state), np.int16)
    flip_steps[flipped_indices] = np.arange(flip_count) * step_count // flip_count
    is_flipped_by_step = flip_steps <= np.arange(step_count)[:, None]
    trajectory.append(np.where(is_flipped_by_step, state, previous_state))
