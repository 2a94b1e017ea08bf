"""A polynomial or a MaxSAT formula over its free variables, as inference sees it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from conca.inference.conditioning import check_binary_values, parse_initial_state
from conca.inference.energy_enumeration import EnumerationOptimizer
from conca.inference.enumeration import check_enumeration_cost
from conca.inference.precision import split_values
from conca.inference.protocols import Optimizer
from conca.polynomial.chains import TermChainFactory
from conca.polynomial.enumeration import create_enumeration, estimate_enumeration_cost
from conca.polynomial.optimizers import LocalSearchOptimizer, WeightingOptimizer
from conca.polynomial.term_sum import TermSum

_MAX_AUTO_ENUMERATION_COST = 0.1  # estimated seconds
_EXACT_INFERENCE_PASSES = 2  # the cost of log Z or exact sampling, relative to one enumeration


@dataclass(frozen=True, eq=False)
class _ConditionedTerms:
    """The states of `term_sum`, which has the free variables, and their conversion to values."""

    term_sum: TermSum
    variables: Sequence[Hashable] | None
    #: The user's value of each variable, with NaN for the free ones.
    fixed_values: np.ndarray

    is_thread_safe: ClassVar[bool] = True

    def insert_fixed_values(self, states: np.ndarray) -> np.ndarray:
        """Return the values of all variables, as ±1 or as 0/1."""
        values = np.tile(np.nan_to_num(self.fixed_values).astype(np.int8), (len(states), 1))
        values[:, np.isnan(self.fixed_values)] = np.where(states, 1, self.term_sum.low_value)
        return values

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        """Validate the values of all variables, and return them as a state."""
        values = parse_initial_state(initial_state, self.fixed_values, self.variables)
        check_binary_values("initial_state", values, self.term_sum.low_value)
        return (values[np.isnan(self.fixed_values)] > 0).astype(np.int8)

    def _create_exact_optimizer(self, term_sum: TermSum, method: str) -> Optimizer | None:
        """Return the enumeration of `term_sum` if `method` selects it or it is cheap."""
        if method not in ("auto", "exact") and term_sum.variable_count:
            return None
        cost = estimate_enumeration_cost(term_sum)
        if method == "auto" and term_sum.variable_count and cost > _MAX_AUTO_ENUMERATION_COST:
            return None
        check_enumeration_cost(cost)
        return EnumerationOptimizer(create_enumeration(term_sum), cost, self.compute_energies)

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the float64 energy of each state."""
        return self.term_sum.compute_energies(states)


class ConditionedPolynomial(_ConditionedTerms):
    """An unconstrained sum of terms, which supports all three inference functions."""

    transition_names = ()
    optimizer_names = ("auto", "annealing", "tabu", "exact")

    def create_optimizer(self, method: str) -> Optimizer:
        """Return the optimizer for `method`, one of `optimizer_names`."""
        exact_optimizer = self._create_exact_optimizer(self.term_sum, method)
        return exact_optimizer or LocalSearchOptimizer(self.term_sum, method)

    def run_warmup(
        self, temperature: float, transition: str, rng: np.random.Generator
    ) -> TermChainFactory:
        """Return the factory of heat-bath chains, which have nothing to adapt."""
        return TermChainFactory(self.term_sum, temperature)

    def estimate_enumeration_cost(self, temperature: float) -> float:
        """Return the estimated cost in seconds of exact log Z or exact sampling."""
        part_count = len(split_values(self.term_sum.terms.weights))
        return _EXACT_INFERENCE_PASSES * part_count * estimate_enumeration_cost(self.term_sum)

    def compute_exact_log_z(self, temperature: float) -> float:
        """Return log Z by enumeration."""
        return create_enumeration(self.term_sum).compute_log_z(temperature)

    def draw_exact_samples(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return independent draws by enumeration."""
        return create_enumeration(self.term_sum).draw_samples(sample_count, temperature, rng)


@dataclass(frozen=True, eq=False)
class ConditionedPartialMaxSat(_ConditionedTerms):
    """Clauses of which some are hard, with weight 1 in `term_sum`. It supports only `minimize`."""

    is_hard: np.ndarray

    optimizer_names: ClassVar[tuple[str, ...]] = ("auto", "weighting", "exact")

    @cached_property
    def _hard_terms(self) -> TermSum:
        return self.term_sum.select_terms(self.is_hard)

    @cached_property
    def _soft_terms(self) -> TermSum:
        return self.term_sum.select_terms(~self.is_hard)

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the weight of the violated soft clauses, or infinity for an infeasible state."""
        violation_counts, costs = self.evaluate_infeasible_states(states)
        return np.where(violation_counts > 0, math.inf, costs)

    def evaluate_infeasible_states(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's number of violated hard clauses, and its cost."""
        return self._hard_terms.compute_energies(states), self._soft_terms.compute_energies(states)

    def find_violations(self, state: np.ndarray) -> dict[Hashable, float]:
        """Return a violation of 1 for the index of each hard clause that `state` violates."""
        term_sum = self.term_sum
        is_violated = (term_sum.count_false_literals(state) == 0) & (term_sum.terms.weights > 0)
        return dict.fromkeys(np.flatnonzero(is_violated & self.is_hard).tolist(), 1.0)

    def create_optimizer(self, method: str) -> Optimizer:
        """Return the optimizer for `method`, one of `optimizer_names`."""
        violation_cost = 2 * float(self._soft_terms.terms.weights.sum()) + 1
        weights = self.term_sum.terms.weights * np.where(self.is_hard, violation_cost, 1)
        penalized_terms = self.term_sum.replace_weights(weights)
        return self._create_exact_optimizer(penalized_terms, method) or WeightingOptimizer(
            self._hard_terms, self._soft_terms, violation_cost, self.compute_energies
        )
