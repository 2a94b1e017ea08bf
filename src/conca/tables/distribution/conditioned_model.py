"""A table's distribution as the model of `minimize`, `sample` and `log_partition`.

A state of the conditioned model is a row with one value state per free column. Missing states are
excluded, so the distribution is over complete rows.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from conca.inference.conditioning import parse_initial_state
from conca.inference.enumeration import draw_indices
from conca.inference.protocols import Candidates, Optimizer, SamplerConfig, SearchConfig
from conca.runtime.budget import Budget
from conca.tables.distribution.joint import JointDistribution
from conca.tables.distribution.rbm import sample_states


@dataclass(frozen=True)
class TableInferenceConfig:
    """The cost model and the search schedule. They are heuristic, and determine seeded results."""

    chain_batch_size: int = 64
    #: The estimated seconds of a Gibbs sweep of one chain: per free state, and per free column.
    state_cost: float = 1e-7
    column_cost: float = 3e-6
    #: The estimated seconds per enumerated row, for fewer than `max_enumerated_count` rows.
    enumerated_row_cost: float = 3e-6
    max_enumerated_count: int = 5_000_000
    #: `minimize` enumerates up to this many rows, and anneals if there are more.
    max_exhaustive_search_count: int = 50_000
    #: Annealing raises the inverse temperature geometrically from `initial_beta` by `beta_ratio`.
    initial_beta: float = 0.5
    beta_ratio: float = 20
    #: The final sweeps have a nearly zero temperature, so that each chain reaches a local minimum.
    quench_beta: float = 1e6
    quench_sweep_count: int = 3


INFERENCE = TableInferenceConfig()


class ConditionedTableModel:
    """The complete rows that agree with `fixed_values`, which is NaN for each free column.

    `parse_row` converts the user's `initial_state` to values like `fixed_values`.
    """

    is_thread_safe = True
    transition_names: tuple[str, ...] = ()
    optimizer_names = ("auto",)

    def __init__(
        self,
        joint: JointDistribution,
        fixed_values: np.ndarray,
        parse_row: Callable[[Any], np.ndarray],
    ) -> None:
        self.joint = joint
        self._parse_row = parse_row
        # Derived columns, which come last, are not variables: they are always marginalized out.
        is_derived = np.array([column.derivation is not None for column in joint.columns])
        self._columns = joint.columns[: int(np.count_nonzero(~is_derived))]
        self._fixed_values = fixed_values[~is_derived]
        self._fixed_codes = joint.encode_row(np.where(is_derived, np.nan, fixed_values))
        self.free_indices: list[int] = np.flatnonzero(np.isnan(self._fixed_values)).tolist()
        #: The number of value states of each free column.
        self.state_counts = [joint.columns[index].value_state_count for index in self.free_indices]

    @property
    def variables(self) -> list[Hashable]:
        return [column.name for column in self._columns]

    @property
    def combination_count(self) -> int:
        """The number of distinct states of the conditioned model."""
        return math.prod(self.state_counts)

    @property
    def sweep_cost(self) -> float:
        """The estimated seconds of one Gibbs sweep of one chain."""
        state_cost = INFERENCE.state_cost * sum(self.state_counts)
        return state_cost + INFERENCE.column_cost * (1 + len(self.free_indices))

    def to_codes(self, states: np.ndarray) -> np.ndarray:
        """Insert the states of the fixed columns into `states`."""
        codes = np.tile(self._fixed_codes, (len(states), 1))
        codes[:, self.free_indices] = states
        return codes

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        return self.joint.compute_energies(self.to_codes(states))

    def insert_fixed_values(self, states: np.ndarray) -> np.ndarray:
        """Return an object matrix of cells, with a typical value for each of `states`."""
        columns = self._columns
        values = np.tile(self._fixed_values, (len(states), 1))
        for column_index, column_states in zip(self.free_indices, states.T, strict=True):
            values[:, column_index] = columns[column_index].get_typical_values(column_states)
        cells = [
            column.to_predictions(column_values).to_numpy(object)
            for column, column_values in zip(columns, values.T, strict=True)
        ]
        return np.column_stack(cells)

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        row = self._parse_row(initial_state)
        column_count = len(self._columns)
        values = parse_initial_state(row[:column_count], self._fixed_values, self.variables)
        return self.joint.encode_row(np.append(values, row[column_count:]))[self.free_indices]

    def run_warmup(
        self, temperature: float, transition: str, rng: np.random.Generator
    ) -> GibbsChainFactory:
        """Return the chain factory at `temperature`. Gibbs sampling has nothing to adapt."""
        return GibbsChainFactory(self, temperature)

    def create_optimizer(self, method: str) -> Optimizer:
        if self.combination_count <= INFERENCE.max_exhaustive_search_count:
            return ExhaustiveOptimizer(self)
        return AnnealingOptimizer(self)

    def enumerate_states(self) -> np.ndarray:
        """Return all states, as a matrix of shape (combination_count, free_column_count)."""
        grid = np.indices(self.state_counts, np.int16)
        return grid.reshape(len(self.state_counts), self.combination_count).T

    def estimate_enumeration_cost(self, temperature: float) -> float:
        if self.combination_count >= INFERENCE.max_enumerated_count:
            return np.inf
        return INFERENCE.enumerated_row_cost * self.combination_count

    def compute_exact_log_z(self, temperature: float) -> float:
        energies = self.compute_energies(self.enumerate_states())
        return float(np.logaddexp.reduce(-energies / temperature))

    def draw_exact_samples(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> np.ndarray:
        states = self.enumerate_states()
        return states[draw_indices(-self.compute_energies(states) / temperature, sample_count, rng)]


@dataclass(frozen=True)
class GibbsChainFactory:
    """Creates chains whose reference distribution is uniform over the states of `model`."""

    model: ConditionedTableModel
    temperature: float

    @property
    def config(self) -> SamplerConfig:
        return SamplerConfig(self.model.sweep_cost, INFERENCE.chain_batch_size)

    @property
    def reference_log_z(self) -> float:
        return float(np.log(self.model.state_counts).sum())

    def create_chains(self, chain_count: int, rng: np.random.Generator) -> GibbsChains:
        state_counts = np.array(self.model.state_counts, int)
        states = rng.integers(state_counts, size=(chain_count, len(state_counts)))
        return GibbsChains(self.model, self.model.to_codes(states), self.temperature, rng)


@dataclass(eq=False)
class GibbsChains:
    """Systematic-scan Gibbs chains. One step resamples each free column once."""

    model: ConditionedTableModel
    #: Shape (chain_count, column_count): the current states, including the fixed columns.
    codes: np.ndarray
    temperature: float
    rng: np.random.Generator

    def advance(self, betas: np.ndarray) -> None:
        model = self.model
        for step_betas in betas:
            logit_scales = step_betas[:, None] / self.temperature
            for index, state_count in zip(model.free_indices, model.state_counts, strict=True):
                logits = model.joint.compute_logits(self.codes, index)[:, :state_count]
                self.codes[:, index] = sample_states(logits * logit_scales, self.rng)

    def compute_log_density(self, betas: np.ndarray) -> np.ndarray:
        return -betas * self.model.joint.compute_energies(self.codes) / self.temperature

    def get_states(self, chain_indices: np.ndarray) -> np.ndarray:
        return self.codes[np.ix_(chain_indices, self.model.free_indices)]


class _TableOptimizer(Optimizer):
    """The cost limits and candidate selection that both search methods share."""

    def __init__(self, model: ConditionedTableModel) -> None:
        self._model = model
        self._batch_sweep_cost = INFERENCE.chain_batch_size * model.sweep_cost
        self.config = SearchConfig.from_sweep_cost(self._batch_sweep_cost)

    def _select_candidates(self, states: np.ndarray) -> Candidates:
        """Select at most one batch of `states`, in ascending order of energy."""
        energies = self._model.compute_energies(states)
        best_indices = energies.argsort(kind="stable")[: INFERENCE.chain_batch_size]
        return Candidates(states[best_indices], energies[best_indices])


class ExhaustiveOptimizer(_TableOptimizer):
    """Evaluates every state, which proves the minimum."""

    @cached_property
    def _best_candidates(self) -> Candidates:
        return self._select_candidates(self._model.enumerate_states())

    @property
    def lower_bound(self) -> float:
        return float(self._best_candidates.energies[0])

    def run_restart(self, budget: Budget) -> Candidates:
        return self._best_candidates


class AnnealingOptimizer(_TableOptimizer):
    """Simulated annealing of one batch of Gibbs chains."""

    def run_restart(self, budget: Budget) -> Candidates:
        factory = GibbsChainFactory(self._model, temperature=1.0)
        chains = factory.create_chains(INFERENCE.chain_batch_size, budget.rng)
        used_fraction = 0.0
        while used_fraction < 1:
            beta = INFERENCE.initial_beta * INFERENCE.beta_ratio**used_fraction
            chains.advance(np.array([[beta]]))
            used_fraction = budget.record_cost(self._batch_sweep_cost)
        chains.advance(np.full((INFERENCE.quench_sweep_count, 1), INFERENCE.quench_beta))
        return self._select_candidates(chains.get_states(np.arange(INFERENCE.chain_batch_size)))

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        chains = GibbsChains(self._model, self._model.to_codes(state[None]), 1.0, budget.rng)
        chains.advance(np.full((INFERENCE.quench_sweep_count, 1), INFERENCE.quench_beta))
        return chains.get_states(np.arange(1))
