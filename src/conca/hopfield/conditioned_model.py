"""The inference protocols, implemented for dense and modern memories.

A *state* contains the free cells only. A *row* contains all cells, as a `Network` expects.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from conca.hopfield.dynamics import RecallOptions, UpdateBatch, run_updates
from conca.hopfield.encoding import Encoding, encode_given
from conca.hopfield.network import Network
from conca.hopfield.pattern_mixture import MixtureChainFactory, PatternMixture
from conca.inference.conditioning import parse_initial_state
from conca.inference.enumeration import decode_spins, draw_indices
from conca.inference.protocols import Candidates, Optimizer, SamplerConfig, SearchConfig
from conca.runtime.budget import Budget
from conca.utils.numerics import logsumexp

_MAX_ENUMERATED_CELLS = 24
_STATES_PER_ENUMERATION_BLOCK = 2**14
# beta * temperature counts as 1 within this tolerance.
_UNIT_TOLERANCE = 1e-12
# Minima are equal if their energies differ by this fraction of |energy| + 1 / beta.
_MINIMUM_TOLERANCE = 1e-7
_SEARCH_BATCH_SIZE = 32


@dataclass(frozen=True)
class CostConfig:
    """Heuristic costs in estimated seconds. Changing them changes seeded results."""

    #: One energy evaluation costs this for each pattern and for each cell...
    per_pattern_or_cell: float = 2e-8
    #: ...and this for each cell of each pattern.
    per_pattern_cell: float = 5e-11
    chain_step_overhead: float = 1e-5
    #: One step of a chain costs as much as this many energy evaluations.
    evaluations_per_chain_step: int = 5
    update_overhead: float = 1e-4
    restart_overhead: float = 1e-3


@dataclass(frozen=True)
class MixtureConfig:
    """How the reference mixture is built. The values are heuristic."""

    #: Number of patterns, and of mixture states, from which attractors are searched.
    start_count: int = 256
    #: Components whose log weight is this far below the maximum are dropped.
    max_log_weight_gap: float = 60.0
    #: A kernel over spins is nearly uniform at this variance.
    near_uniform_variance: float = 4.0
    binary_variance_count: int = 5
    continuous_variance_count: int = 3


COST_CONFIG = CostConfig()
MIXTURE_CONFIG = MixtureConfig()


class PatternTerms(NamedTuple):
    """An energy as a combination of one term per pattern."""

    #: Shape (term_count, cell_count).
    patterns: np.ndarray
    #: Each term's energy at the state that equals its pattern in the free cells.
    min_energies: np.ndarray
    #: The energy is the soft minimum of the terms at this beta, or their sum if it is None.
    beta: float | None


class ConditionedMemory:
    """A dense or modern memory with `fixed_values` applied: a row with NaN in the free cells."""

    variables = None
    is_thread_safe = False  # BLAS already uses all cores.
    transition_names = ()
    optimizer_names = ("auto", "descent")

    def __init__(
        self, network: Network, encoding: Encoding, fixed_values: np.ndarray, terms: PatternTerms
    ) -> None:
        self.network = network
        self.terms = terms
        self.is_binary = encoding.levels is not None
        self.free_mask = np.isnan(fixed_values)
        self.free_count = int(self.free_mask.sum())
        self._encoding = encoding
        self._fixed_row = np.nan_to_num(fixed_values).astype(
            np.int8 if self.is_binary else np.float64
        )
        term_count, cell_count = terms.patterns.shape
        #: The cost of the energy of one state.
        self.energy_cost = (
            COST_CONFIG.per_pattern_or_cell * (term_count + cell_count)
            + COST_CONFIG.per_pattern_cell * term_count * cell_count
        )

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        return self.network.compute_energies(self.to_rows(states))

    def insert_fixed_values(self, states: np.ndarray) -> np.ndarray:
        rows = self.to_rows(states)
        if self.is_binary or self._encoding.dtype.kind == "f":
            return self._encoding.decode_rows(rows)
        # Samples of a continuous energy are not rounded to the patterns' integer dtype.
        return rows.reshape(len(rows), *self._encoding.shape)

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        row = encode_given(initial_state, self._encoding, "initial_state")
        values = parse_initial_state(row, np.where(self.free_mask, np.nan, self._fixed_row))
        return values[self.free_mask].astype(self._fixed_row.dtype)

    def create_optimizer(self, method: str) -> DescentOptimizer:
        return DescentOptimizer(self)

    def run_warmup(
        self, temperature: float, transition: str, rng: np.random.Generator
    ) -> MixtureChainFactory:
        if not self.free_count:
            raise ValueError(
                f"given fixes all {self.network.cell_count} cells, but Markov chains need a free "
                "cell: use method='auto'"
            )
        evaluation_cost = COST_CONFIG.evaluations_per_chain_step * self.energy_cost
        config = SamplerConfig(step_cost=COST_CONFIG.chain_step_overhead + evaluation_cost)
        mixture = self._build_mixture(temperature)
        return MixtureChainFactory(mixture, self.compute_energies, temperature, config)

    def estimate_enumeration_cost(self, temperature: float) -> float:
        if self._is_mixture_exact(temperature) or not self.free_count:
            return 0.0
        if self.is_binary and self.free_count <= _MAX_ENUMERATED_CELLS:
            return 2**self.free_count * self.energy_cost
        return math.inf

    def compute_exact_log_z(self, temperature: float) -> float:
        if self._is_mixture_exact(temperature):
            return self._build_mixture(temperature).log_mass
        return float(logsumexp(self._enumerate_log_weights(temperature)))

    def draw_exact_samples(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> np.ndarray:
        if self._is_mixture_exact(temperature):
            return self._build_mixture(temperature).draw_samples(sample_count, rng)
        state_indices = draw_indices(self._enumerate_log_weights(temperature), sample_count, rng)
        return self._decode_states(state_indices)

    def to_rows(self, states: np.ndarray) -> np.ndarray:
        """Return new rows with `states` in the free cells and the fixed values elsewhere."""
        rows = np.tile(self._fixed_row, (len(states), 1))
        rows[:, self.free_mask] = states
        return rows

    def get_best_pattern_states(self, state_count: int) -> np.ndarray:
        """Return the free cells of the patterns whose terms have the lowest energies."""
        ranking = np.argsort(self.terms.min_energies, kind="stable")
        return self._get_pattern_states(ranking[:state_count])

    def draw_pattern_states(self, state_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return the free cells of uniformly drawn patterns."""
        return self._get_pattern_states(rng.integers(len(self.terms.patterns), size=state_count))

    def draw_mixture_states(self, state_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return majorities or means of three random patterns, which lie near spurious minima."""
        states = self.draw_pattern_states(3 * state_count, rng)
        sums = states.reshape(3, state_count, self.free_count).sum(axis=0)
        return np.sign(sums) if self.is_binary else sums / 3

    def iterate_descent(self, rows: np.ndarray, rng: np.random.Generator) -> Iterator[float]:
        """Update the free cells of `rows` in place to convergence, yielding between updates."""
        free_mask = np.tile(self.free_mask, (len(rows), 1))
        batch = UpdateBatch(rows, free_mask, RecallOptions(), order_rng=rng, noise_rng=rng)
        statuses = np.zeros(len(rows), np.int8)
        return run_updates(batch, self.network.iterate_updates(batch), statuses)

    def _get_pattern_states(self, pattern_indices: np.ndarray | slice) -> np.ndarray:
        return self.terms.patterns[pattern_indices][:, self.free_mask].astype(self._fixed_row.dtype)

    def _is_mixture_exact(self, temperature: float) -> bool:
        """Return whether `temperature` is 1 / beta, where the mixture equals the target."""
        beta = self.terms.beta
        return beta is not None and abs(beta * temperature - 1) <= _UNIT_TOLERANCE

    def _build_mixture(self, temperature: float) -> PatternMixture:
        """Build the reference distribution at `temperature`.

        At or above 1 / beta, one component per pattern matches the target to within a factor of
        the pattern count. Below it, or for a polynomial, the modes shift and widen, so the mixture
        also needs components at the attractors, and larger variances.
        """
        centers = self._get_pattern_states(slice(None))
        energies = self.terms.min_energies
        variances = np.array([temperature])
        beta = self.terms.beta
        if beta is None or beta * temperature < 1 - _UNIT_TOLERANCE:
            attractors = self._find_attractors()
            centers = np.concatenate([centers, attractors])
            energies = np.concatenate([energies, self.compute_energies(attractors)])
            variances = self._create_variances(temperature)
        is_significant = (
            energies <= energies.min() + MIXTURE_CONFIG.max_log_weight_gap * temperature
        )
        return PatternMixture(
            centers[is_significant].astype(np.float64),
            energies[is_significant] / -temperature,
            variances,
            is_binary=self.is_binary,
        )

    def _find_attractors(self) -> np.ndarray:
        """Return the distinct states that descents from patterns and mixture states reach."""
        rng = np.random.default_rng(0)  # The mixture depends on the model only, not on the seed.
        pattern_states = self.get_best_pattern_states(MIXTURE_CONFIG.start_count)
        mixture_states = self.draw_mixture_states(MIXTURE_CONFIG.start_count, rng)
        rows = self.to_rows(np.concatenate([pattern_states, mixture_states]))
        for batch in self.network.create_batch_slices(len(rows)):
            for _ in self.iterate_descent(rows[batch], rng):
                pass
        return np.unique(rows, axis=0)[:, self.free_mask]

    def _create_variances(self, temperature: float) -> np.ndarray:
        """Return kernel variances in geometric progression, starting at `temperature`."""
        config = MIXTURE_CONFIG
        if not self.is_binary:
            return np.geomspace(temperature, 2 * temperature, config.continuous_variance_count)
        max_variance = max(config.near_uniform_variance, 4 * temperature)
        variances = np.geomspace(temperature, max_variance, config.binary_variance_count)
        return np.append(variances, np.inf)

    def _decode_states(self, state_indices: np.ndarray) -> np.ndarray:
        """Return the states in which free cell i is +1 if bit i of the index is set."""
        return -decode_spins(state_indices, self.free_count)

    def _enumerate_log_weights(self, temperature: float) -> np.ndarray:
        """Return -energy / temperature for all 2**free_count states."""
        state_indices = np.arange(2**self.free_count)
        block_count = 1 + len(state_indices) // _STATES_PER_ENUMERATION_BLOCK
        blocks = np.array_split(state_indices, block_count)
        energies = [self.compute_energies(self._decode_states(block)) for block in blocks]
        return np.concatenate(energies) / -temperature


class DescentOptimizer(Optimizer):
    """Repeated descent from the best states so far, random patterns and random mixture states."""

    def __init__(self, model: ConditionedMemory) -> None:
        descent_cost = 2 * _SEARCH_BATCH_SIZE * model.energy_cost
        self.config = SearchConfig(initial_cost=COST_CONFIG.restart_overhead + descent_cost)
        self._model = model
        # A batch consists of three groups of starts.
        self._group_size = max(1, min(_SEARCH_BATCH_SIZE, model.network.batch_size) // 3)
        self._initial_states = model.get_best_pattern_states(self._group_size)
        self._lower_bound = _compute_lower_bound(model.terms)
        self._best_state: np.ndarray | None = None
        self._best_energy = math.inf

    @property
    def lower_bound(self) -> float:
        return self._lower_bound

    def run_restart(self, budget: Budget) -> Candidates:
        best_states = self._initial_states
        while True:
            candidates = self._run_descents(best_states, budget)
            best_states = candidates.states
            budget.report_energy(candidates.energies[0])
            reaches_target = candidates.energies[0] <= max(budget.target_energy, self.lower_bound)
            if budget.record_cost() >= 1 or reaches_target:
                return candidates

    def improve_state(self, state: np.ndarray, budget: Budget) -> np.ndarray:
        return self._run_descents(state[None], budget).states

    def deduplicate_minima(self, candidates: Candidates) -> Candidates:
        """Replace repetitions of the best minimum by its first occurrence.

        Continuous descents stop at slightly different energies near one minimum, so restarts would
        otherwise never agree.
        """
        beta = self._model.terms.beta
        if beta is None or self._model.is_binary:
            return candidates
        states, energies = candidates
        if self._best_state is not None:
            tolerance = _MINIMUM_TOLERANCE * (abs(self._best_energy) + 1 / beta)
            is_duplicate = np.abs(energies - self._best_energy) <= tolerance
            states = np.where(is_duplicate[:, None], self._best_state, states)
            energies = np.where(is_duplicate, self._best_energy, energies)
        if energies[0] < self._best_energy:
            self._best_state = states[0].copy()
            self._best_energy = float(energies[0])
        return Candidates(states, energies)

    def _run_descents(self, best_states: np.ndarray, budget: Budget) -> Candidates:
        """Descend from one batch of starts, and return its best group, sorted by energy."""
        model = self._model
        pattern_states = model.draw_pattern_states(self._group_size, budget.rng)
        mixture_states = model.draw_mixture_states(self._group_size, budget.rng)
        rows = model.to_rows(np.concatenate([best_states, pattern_states, mixture_states]))
        update_cost = COST_CONFIG.update_overhead + len(rows) * model.energy_cost
        budget.record_cost(3 * update_cost)  # The setup, the last update and the final energies.
        for _ in model.iterate_descent(rows, budget.rng):
            budget.record_cost(update_cost)
            if budget.is_expired:
                break
        energies = model.network.compute_energies(rows)
        best_indices = np.argsort(energies, kind="stable")[: self._group_size]
        return Candidates(rows[best_indices][:, model.free_mask], energies[best_indices])


def _compute_lower_bound(terms: PatternTerms) -> float:
    """Bound a soft minimum of terms by the soft minimum of their minima. A sum gets no bound."""
    if terms.beta is None:
        return -math.inf
    if terms.beta == math.inf:
        return float(terms.min_energies.min())
    return float(logsumexp(-terms.beta * terms.min_energies) / -terms.beta)
