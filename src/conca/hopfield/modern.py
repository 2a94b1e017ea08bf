"""The modern (continuous) Hopfield network, whose update is attention."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from conca.hopfield.attention import Attention, compute_squared_norms
from conca.hopfield.base import AssociativeMemory
from conca.hopfield.conditioned_model import ConditionedMemory, PatternTerms
from conca.hopfield.dynamics import RecallOptions, UpdateBatch, Updates
from conca.hopfield.encoding import encode_given
from conca.hopfield.network import Network
from conca.hopfield.results import Matches
from conca.utils.validation import check_choice, check_positive

MAX_FLOAT32_BETA = 1e30


@dataclass(frozen=True)
class ModernConfig:
    """Batch limits and tolerances of the modern network. The values are heuristic."""

    #: Multiply-adds in one update of a batch, charging a pattern at least `min_charged_cells`.
    max_batch_cost: int = 10**10
    min_charged_cells: int = 64
    max_cells_per_batch: int = 2**22
    #: A state this close to a pattern counts as recalled. Relative to the patterns' RMS radius.
    match_tolerance: float = 0.05
    #: Iteration stops at a step this short. Relative to the patterns' RMS radius.
    step_tolerance: float = 1e-6


MODERN_CONFIG = ModernConfig()


class ModernNetwork(Network):
    """Real vectors that are updated by attention. An infinite `beta` selects the hard maximum."""

    def __init__(self, patterns: np.ndarray, beta: float, *, uses_dot_product: bool) -> None:
        config = MODERN_CONFIG
        pattern_count, cell_count = patterns.shape
        cost_per_cue = pattern_count * max(cell_count, config.min_charged_cells)
        batch_size = min(
            config.max_batch_cost // cost_per_cue, config.max_cells_per_batch // cell_count
        )
        super().__init__(patterns, batch_size)
        self.beta = beta
        self.is_hard_max = beta == math.inf
        #: Whether an update returns the nearest pattern, which is then a fixed point.
        self.is_nearest_neighbor = self.is_hard_max and not uses_dot_product
        self.has_exact_initialization = self.is_nearest_neighbor
        self._attention = Attention(patterns, uses_dot_product=uses_dot_product)
        self._length_scale = self._attention.rms_radius or self._attention.norm_bound
        self._match_radius = config.match_tolerance * self._length_scale

    @cached_property
    def _distance_index(self) -> Attention:
        """Nearest-neighbor search over the patterns, whichever similarity the updates use."""
        if self._attention.uses_dot_product:
            return Attention(self.patterns, uses_dot_product=False)
        return self._attention

    def initialize_unknown_cells(self, rows: np.ndarray, unknown_mask: np.ndarray) -> None:
        """Take the unknown cells from one update whose similarities use only the known cells."""
        np.copyto(rows, self._compute_update(rows, ~unknown_mask), where=unknown_mask)

    def retrieve_directly(self, rows: np.ndarray, unknown_mask: np.ndarray) -> np.ndarray:
        if not self.is_nearest_neighbor:
            return super().retrieve_directly(rows, unknown_mask)
        # The pattern that completes a cue remains the nearest one after the completion.
        rows[:] = self._compute_update(rows, ~unknown_mask)
        return np.ones(len(rows), bool)

    def iterate_updates(self, batch: UpdateBatch) -> Updates:
        step_tolerance = self._compute_step_tolerance()
        converges_in_one_step = self.is_nearest_neighbor and batch.free_mask is None
        while True:
            active_indices = np.flatnonzero(batch.is_active)
            states = batch.rows[active_indices]
            new_states = self._compute_update(states)
            if batch.free_mask is not None:
                new_states = np.where(batch.free_mask[active_indices], new_states, states)
            if converges_in_one_step:
                batch.is_active[active_indices] = False
            else:
                squared_steps = compute_squared_norms(new_states - states)
                batch.is_active[active_indices] = squared_steps > step_tolerance**2
            batch.rows[active_indices] = new_states
            yield None

    def compute_batch_energies(self, rows: np.ndarray) -> np.ndarray:
        attention = self._attention
        rows = rows.astype(np.float64, copy=False)
        if self.is_hard_max:
            best_indices = attention.find_most_similar(rows)
            similarities = attention.compute_exact_similarities(rows, best_indices)
        else:
            similarities = attention.compute_smooth_maximum(rows, self.beta)
        norm_terms = compute_squared_norms(rows) / 2 if attention.uses_dot_product else 0.0
        return norm_terms - similarities

    def match_batch(self, rows: np.ndarray) -> Matches:
        nearest_indices = self._distance_index.find_most_similar(rows)
        distances = np.sqrt(compute_squared_norms(rows - self.patterns[nearest_indices]))
        outcomes = np.where(distances <= self._match_radius, "recalled", "spurious")
        return Matches(outcomes, nearest_indices, distances)

    def create_stability_hint(self) -> str:
        if self.is_hard_max:
            return (
                "patterns with a larger norm dominate the dot product; normalize the patterns, or "
                "use similarity='distance'"
            )
        return (
            f"at beta={self.beta:g} they merge with other patterns; ModernHopfield() with default "
            "parameters makes them all stable"
        )

    def validate_options(self, options: RecallOptions) -> RecallOptions:
        if options.temperature:
            raise ValueError(
                f"temperature={options.temperature:g} is not supported by the recall of a "
                "ModernHopfield: use conca.sample(memory, n, given=cue, temperature=...)"
            )
        # Every update is synchronous and none increases the energy, so cycles need no detection.
        return replace(options, synchronous=False)

    def compute_stable_mask(self, pattern_indices: np.ndarray) -> np.ndarray:
        """Return whether one update keeps each selected pattern within the match tolerance."""
        is_stable = np.ones(len(pattern_indices), bool)
        if self.is_nearest_neighbor:
            return is_stable
        for batch in self.create_batch_slices(len(pattern_indices)):
            rows = self.patterns[pattern_indices[batch]].astype(np.float64)
            squared_steps = compute_squared_norms(self._compute_update(rows) - rows)
            is_stable[batch] = squared_steps <= self._match_radius**2
        return is_stable

    def compute_pattern_terms(self, fixed_values: np.ndarray) -> PatternTerms:
        """Return each pattern's energy term, given a row with NaN in the free cells."""
        is_fixed = ~np.isnan(fixed_values)
        min_energies = []
        for chunk in self._attention.iterate_chunks():
            doubled_energies = compute_squared_norms(chunk[:, is_fixed] - fixed_values[is_fixed])
            if self._attention.uses_dot_product:  # ½|x|² - x·ξ = ½|x - ξ|² - ½|ξ|².
                doubled_energies -= compute_squared_norms(chunk)
            min_energies.append(doubled_energies / 2)
        return PatternTerms(self.patterns, np.concatenate(min_energies), self.beta)

    def _compute_update(self, rows: np.ndarray, known_mask: np.ndarray | None = None) -> np.ndarray:
        if self.is_hard_max:
            return self.patterns[self._attention.find_most_similar(rows, known_mask)]
        return self._attention.compute_attention(rows, self.beta, known_mask)

    def _compute_step_tolerance(self) -> float:
        """Return the step length at or below which a state has converged."""
        if self.is_hard_max:
            return 0.0
        rounding_error = 8 * float(np.finfo(self.patterns.dtype).eps) * self._attention.norm_bound
        return MODERN_CONFIG.step_tolerance * self._length_scale + rounding_error


@dataclass(eq=False)
class ModernHopfield(AssociativeMemory[ModernNetwork]):
    """Modern Hopfield network for real vectors.

    The update is x ← softmax(beta * similarity(x, patterns)) @ patterns, and the energy is
    -log Σ exp(beta * similarity) / beta.

    Parameters
    ----------
    similarity : {"distance", "dot"}, default "distance"
        "distance" is -½|x - ξ|². "dot" is x·ξ, which makes the update dot-product attention and
        adds ½|x|² to the energy.
    beta : float, optional
        Inverse temperature of the softmax. A small value merges similar patterns into one
        attractor. The default is the limit beta → ∞, which retrieves the most similar pattern at
        any scale of the data.
    n_jobs : int, optional
        Number of threads. The default is all cores.

    References
    ----------
    Ramsauer et al. (2021), "Hopfield networks is all you need".
    Millidge et al. (2022), "Universal Hopfield networks: a general framework for single-shot
    associative memory models".
    """

    similarity: str = "distance"
    beta: float | None = None
    _: KW_ONLY
    n_jobs: int | None = None

    is_binary: ClassVar[bool] = False

    @property
    def beta_(self) -> float:
        """The `beta` in use, which is infinite by default."""
        return self._fitted.network.beta

    def condition_on(self, given: Any = None) -> ConditionedMemory:
        """Return the model over the cells that `given` leaves free."""
        fitted = self._fitted
        fixed_values = encode_given(given, fitted.encoding)
        terms = fitted.network.compute_pattern_terms(fixed_values)
        return ConditionedMemory(fitted.network, fitted.encoding, fixed_values, terms)

    def _build_network(self, patterns: np.ndarray) -> ModernNetwork:
        similarity = check_choice("similarity", self.similarity, ("distance", "dot"))
        if self.beta is None or self.beta == math.inf:
            beta = math.inf
        else:
            beta = check_positive("beta", self.beta)
            if beta > MAX_FLOAT32_BETA and patterns.dtype == np.float32:
                raise ValueError(
                    f"beta is {beta:g}, above the limit of {MAX_FLOAT32_BETA:g} for float32 "
                    "patterns: omit beta for the limit of infinite beta"
                )
        return ModernNetwork(patterns, beta, uses_dot_product=similarity == "dot")

    def _compute_stable_mask(self, pattern_indices: np.ndarray) -> np.ndarray:
        return self._fitted.network.compute_stable_mask(pattern_indices)
