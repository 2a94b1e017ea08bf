"""One state of a search with its cached flip deltas, and the moves that advance it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conca.ising.replicas.batch import SweepResult
from conca.kernels.ising.thresholds import THRESHOLD_TABLE, draw_seed
from conca.kernels.polynomial import search as kernels
from conca.kernels.polynomial.search import BEST_ENERGY, SOFT_FACTOR, Walk
from conca.kernels.polynomial.tracker import ACTIVE_COUNT, ENERGY, Tracker, initialize_tracker
from conca.polynomial.costs import COSTS
from conca.polynomial.packing import NO_PACKED_TERMS, PackedLayout, pad_count
from conca.polynomial.term_sum import TermSum
from conca.runtime.budget import Budget
from conca.runtime.cost_model import COST_MODEL


@dataclass(frozen=True)
class WalkConfig:
    """Parameters of the moves. The tenures were chosen on LABS of lengths 27 to 32."""

    #: Each segment of a tabu search draws its mean tenure log-uniformly from this range, in units
    #: of the square root of the variable count.
    tenure_range: tuple[float, float] = (0.5, 1.3)
    #: The assumed drift of an incrementally updated energy, relative to the total weight.
    energy_drift: float = 1e-12
    #: Terms are packed only up to this many variables, and this many entries per mask matrix.
    max_packed_variable_count: int = 512
    max_mask_count: int = 2**22
    #: The increment of the soft clauses' mean weight, relative to that of a hard clause. It was
    #: chosen on two independent sets, a set cover and a random formula.
    soft_increment: float = 1.0


WALK = WalkConfig()


class SearchLayout:
    """The non-constant terms of a `TermSum`, with the estimated costs of moves in seconds."""

    def __init__(self, term_sum: TermSum) -> None:
        is_constant = term_sum.degrees == 0
        self.offset = math.fsum(term_sum.terms.weights[is_constant])
        self.lower_bound = term_sum.compute_lower_bound()
        self.term_sum = term_sum.select_terms(~is_constant)
        self.total_weight = float(np.abs(self.term_sum.terms.weights).sum())
        variable_count = term_sum.variable_count
        if term_sum.is_spin:
            update_cost = COSTS.per_spin_occurrence * term_sum.literal_count
            update_cost += COSTS.per_delta_update * float(np.square(term_sum.degrees).sum())
        else:
            update_cost = COSTS.per_binary_occurrence * term_sum.literal_count
        self.flip_cost = COSTS.flip + update_cost / variable_count
        self.scan_cost = COSTS.per_proposal * variable_count
        self.sweep_cost = self.scan_cost + COSTS.acceptance_rate * variable_count * self.flip_cost
        self.setup_cost = COSTS.walk_setup + COSTS.per_literal * term_sum.literal_count

    @cached_property
    def packed_layout(self) -> PackedLayout | None:
        """The bit-mask layout, if it applies and makes flips cheaper."""
        term_sum = self.term_sum
        if not term_sum.is_spin or term_sum.variable_count > WALK.max_packed_variable_count:
            return None
        layout = PackedLayout(term_sum)
        is_cheaper = 0 < layout.mask_count <= WALK.max_mask_count
        return layout if is_cheaper and layout.flip_cost < self.flip_cost else None

    def create_tracker(self, state: np.ndarray) -> Tracker:
        """Return the flip deltas and the energy, without `offset`, of `state`."""
        term_sum = self.term_sum
        term_count = term_sum.term_count
        tracker = Tracker(
            term_sum.terms,
            term_sum.occurrences,
            term_sum.is_spin,
            term_values=np.empty(term_count),
            false_counts=np.empty(term_count, np.int32),
            false_variables=np.empty(term_count, np.uint32),
            active_terms=np.empty(term_count, np.uint32),
            active_indices=np.empty(term_count, np.uint32),
            deltas=np.zeros(pad_count(term_sum.variable_count)),
            totals=np.zeros(2),
        )
        initialize_tracker(tracker, state)
        return tracker


class Replica:
    """A search that starts at a copy of `state`. It runs one kind of move, or sweeps before tabu.

    For clause weighting, `layout` has the soft clauses.
    """

    def __init__(self, layout: SearchLayout, state: np.ndarray, rng: np.random.Generator) -> None:
        self.sweep_cost = layout.sweep_cost
        self._layout = layout
        self._rng = rng
        self._offset = layout.offset
        self._max_feasible_energy = math.inf
        tabu_steps = np.zeros(len(state), np.int64)
        self._walk = Walk(state.copy(), state.copy(), tabu_steps, scalars=np.zeros(3))
        self._tracker = layout.create_tracker(self._walk.state)
        self._walk.scalars[BEST_ENERGY] = self._tracker.totals[ENERGY]

    @property
    def best_state(self) -> np.ndarray:
        """The best visited state. Further moves overwrite it."""
        return self._walk.best_state

    @property
    def best_penalized_energy(self) -> float:
        """The energy of `best_state` plus its penalties, up to the drift of incremental updates."""
        return float(self._walk.scalars[BEST_ENERGY]) + self._offset

    @property
    def best_energy(self) -> float:
        """The energy of `best_state`, or infinity if it violates a hard clause."""
        energy = self.best_penalized_energy
        return energy if energy < self._max_feasible_energy else math.inf

    @property
    def flip_deltas(self) -> np.ndarray:
        """The energy change from flipping each variable of the current state."""
        return self._tracker.deltas[: len(self._walk.state)]

    def run_sweeps(self, temperatures: np.ndarray) -> SweepResult:
        """Run one Metropolis sweep per entry of `temperatures`."""
        flip_count = kernels.run_metropolis_sweeps(
            self._tracker, self._walk, temperatures, THRESHOLD_TABLE, draw_seed(self._rng)
        )
        cost = len(temperatures) * self._layout.scan_cost + flip_count * self._layout.flip_cost
        return SweepResult(len(temperatures), cost)

    def run_tabu_search(self, budget: Budget) -> None:
        """Make tabu moves until `budget` is exhausted or its target energy is reached."""
        layout = self._layout
        variable_count = len(self._walk.state)
        packed = NO_PACKED_TERMS
        flip_cost = layout.flip_cost
        if layout.packed_layout is not None:
            packed = layout.packed_layout.pack_terms(self._tracker.term_values)
            flip_cost = layout.packed_layout.flip_cost
        move_cost = flip_cost + COSTS.per_scanned_variable * variable_count
        tolerance = WALK.energy_drift * layout.total_weight
        min_tenure, max_tenure = np.multiply(WALK.tenure_range, math.sqrt(variable_count))
        while True:
            tenure = round(min_tenure * (max_tenure / min_tenure) ** self._rng.random())
            move_count = _count_slice_steps(budget, move_cost)
            seed = draw_seed(self._rng)
            kernels.run_tabu_moves(
                self._tracker, packed, self._walk, move_count, tenure, tolerance, seed
            )
            if self._finish_slice(budget, move_count * move_cost):
                return

    def run_weighting_search(
        self, hard_layout: SearchLayout, violation_cost: float, budget: Budget
    ) -> None:
        """Search with dynamic weights on the clauses of `hard_layout`, which start at 1.

        `best_penalized_energy` includes `violation_cost` for each violated hard clause.
        """
        layout = self._layout
        hard = hard_layout.create_tracker(self._walk.state)
        self._max_feasible_energy = violation_cost
        self._offset += violation_cost * hard_layout.offset
        self._walk.scalars[BEST_ENERGY] += violation_cost * hard.totals[ACTIVE_COUNT]
        mean_weight = layout.total_weight / max(1, layout.term_sum.term_count) or 1.0
        increment = WALK.soft_increment / mean_weight
        self._walk.scalars[SOFT_FACTOR] = increment / 2
        step_cost = COSTS.weighting_step + layout.flip_cost + hard_layout.flip_cost
        while True:
            step_count = _count_slice_steps(budget, step_cost)
            seed = draw_seed(self._rng)
            kernels.run_weighting_steps(
                hard, self._tracker, self._walk, step_count, violation_cost, increment, seed
            )
            if self._finish_slice(budget, step_count * step_cost):
                return

    def _finish_slice(self, budget: Budget, cost: float) -> bool:
        """Record one kernel call, and return whether the search should end."""
        budget.report_energy(self.best_energy)
        used_fraction = budget.record_cost(cost + COSTS.kernel_call)
        return used_fraction >= 1 or self.best_energy <= budget.target_energy


def _count_slice_steps(budget: Budget, step_cost: float) -> int:
    return max(1, int(min(COST_MODEL.time_slice, budget.remaining_cost) / step_cost))
