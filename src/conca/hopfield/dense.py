"""Dense associative memory, with an exponential or a polynomial interaction."""

import math
from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from conca.hopfield.base import AssociativeMemory
from conca.hopfield.conditioned_model import ConditionedMemory, PatternTerms
from conca.hopfield.dynamics import RecallOptions, UpdateBatch, Updates
from conca.hopfield.encoding import encode_given
from conca.hopfield.network import Network
from conca.hopfield.packed_patterns import PackedPatterns, pack_bits, unpack_spins
from conca.hopfield.results import Matches
from conca.kernels.hopfield.dense import TIE_TOLERANCE, Interaction, SweepWorkspace, run_dense_sweep
from conca.utils.numerics import logsumexp
from conca.utils.random import Seed
from conca.utils.validation import check_choice, check_integer, check_positive

MAX_DEGREE = 50

_DEFAULT_DEGREE = 3
# Pattern cells that one update of a batch reads. A pattern occupies at least one 64-bit word.
_CELL_READS_PER_BATCH = 2 * 10**8
# The table of exponential terms clips beta and the exponents, so that no term is denormal.
_MAX_TABULATED_BETA = 100
_MAX_EXPONENT = 600


class DenseNetwork(Network):
    """Binary neurons whose energy is a function of the Hamming distances to the patterns."""

    interaction: Interaction
    #: The inverse temperature of the exponential interaction, or None for the polynomial one.
    beta: float | None = None

    def __init__(self, patterns: np.ndarray) -> None:
        reads_per_cue = len(patterns) * max(patterns.shape[1], 64)
        super().__init__(patterns, batch_size=_CELL_READS_PER_BATCH // reads_per_cue)
        self.packed_patterns = PackedPatterns(patterns)

    @abstractmethod
    def compute_pattern_terms(self, fixed_values: np.ndarray) -> PatternTerms:
        """Return each pattern's energy term, given a row with NaN in the free cells."""

    def iterate_updates(self, batch: UpdateBatch) -> Updates:
        states = pack_bits(batch.rows > 0)
        full_masks = pack_bits(batch.rows != 0)
        free_masks = full_masks if batch.free_mask is None else pack_bits(batch.free_mask)
        workspace = SweepWorkspace(
            distances=np.empty(self.pattern_count, np.int32),
            candidate_indices=np.empty(self.pattern_count, np.uint32),
            full_mask=full_masks[0],
        )
        words = self.packed_patterns.words
        while True:
            order = batch.draw_sweep_order()
            run_dense_sweep(
                words, self.interaction, states, free_masks, order, workspace, batch.is_active
            )
            batch.rows[:] = unpack_spins(states, self.cell_count)
            yield order

    def match_batch(self, rows: np.ndarray) -> Matches:
        return self.packed_patterns.match_rows(rows)

    def create_stability_hint(self) -> str:
        return "DenseHopfield() with default parameters makes them all stable"

    def validate_options(self, options: RecallOptions) -> RecallOptions:
        if options.synchronous:
            raise ValueError(
                "synchronous=True is not supported by DenseHopfield, which updates one neuron at "
                "a time: omit synchronous"
            )
        if options.temperature:
            raise ValueError(
                f"temperature={options.temperature:g} is not supported by the recall of a "
                "DenseHopfield: use conca.sample(memory, n, given=cue, temperature=...)"
            )
        return options

    def _compute_fixed_distances(self, fixed_values: np.ndarray) -> np.ndarray:
        """Return the Hamming distance to each pattern over the cells that are not NaN."""
        return self.packed_patterns.compute_distances(np.nan_to_num(fixed_values)[None])[0]

    def _assign_weighted_majority(
        self, rows: np.ndarray, unknown_mask: np.ndarray, pattern_weights: np.ndarray
    ) -> None:
        """Set the unknown cells to the sign of `pattern_weights` @ patterns."""
        weighted_sums = np.einsum("nk,ki->ni", pattern_weights, self.patterns)
        np.copyto(rows, np.where(weighted_sums > 0, 1, -1), casting="unsafe", where=unknown_mask)


class ExponentialNetwork(DenseNetwork):
    """The energy -log Σ exp(beta ξ·s) / beta. A `beta` of None selects the hard maximum."""

    beta: float

    def __init__(self, patterns: np.ndarray, beta: float | None) -> None:
        super().__init__(patterns)
        # At this exponent, the terms of all patterns sum to a tenth of the tie tolerance.
        negligible_exponent = math.log(10 * self.pattern_count / TIE_TOLERANCE)
        self.is_hard_max = beta is None
        self.has_exact_initialization = self.is_hard_max
        # One differing cell changes an overlap by 2.
        self.beta = negligible_exponent / 2 if beta is None else beta
        exponents = 2 * min(self.beta, _MAX_TABULATED_BETA) * np.arange(self.cell_count + 3)
        terms = np.exp(-np.minimum(exponents, _MAX_EXPONENT))
        terms[exponents >= _MAX_EXPONENT] = 0
        cutoff_distance = int(min(self.cell_count, 2 + negligible_exponent / (2 * self.beta)))
        self.interaction = Interaction(terms, is_relative=True, cutoff_distance=cutoff_distance)

    def initialize_unknown_cells(self, rows: np.ndarray, unknown_mask: np.ndarray) -> None:
        """Take the majority of the patterns, weighted by the softmax of their overlaps."""
        distances = self.packed_patterns.compute_distances(rows)
        if self.is_hard_max:  # Ties go to the first pattern, since a mixture would be spurious.
            np.copyto(rows, self.patterns[distances.argmin(axis=1)], where=unknown_mask)
            return
        term_indices = 1 + distances - distances.min(axis=1, keepdims=True)
        self._assign_weighted_majority(rows, unknown_mask, self.interaction.terms[term_indices])

    def retrieve_directly(self, rows: np.ndarray, unknown_mask: np.ndarray) -> np.ndarray:
        """Retrieve the nearest pattern of each cue, if all others are at least 2 cells farther.

        The completion and each flip toward that pattern preserve this gap, and any other flip
        increases the minimum distance, so the hard maximum rejects it.
        """
        if not self.is_hard_max:
            return super().retrieve_directly(rows, unknown_mask)
        distances = self.packed_patterns.compute_distances(rows)
        row_indices = np.arange(len(rows))
        nearest_indices = distances.argmin(axis=1)
        min_distances = distances[row_indices, nearest_indices]
        distances[row_indices, nearest_indices] = np.iinfo(distances.dtype).max
        has_gap = distances.min(axis=1) >= min_distances + 2
        rows[has_gap] = self.patterns[nearest_indices[has_gap]]
        return has_gap

    def compute_batch_energies(self, rows: np.ndarray) -> np.ndarray:
        overlaps = self.cell_count - 2.0 * self.packed_patterns.compute_distances(rows)
        return logsumexp(self.beta * overlaps, axis=-1) / -self.beta

    def compute_pattern_terms(self, fixed_values: np.ndarray) -> PatternTerms:
        min_energies = 2.0 * self._compute_fixed_distances(fixed_values) - self.cell_count
        return PatternTerms(self.patterns, min_energies, self.beta)

    def create_stability_hint(self) -> str:
        if self.is_hard_max:
            return (
                "each differs in one cell from a pattern that is stored more often; remove the "
                "duplicates"
            )
        return super().create_stability_hint()


class PolynomialNetwork(DenseNetwork):
    """The energy -(N / degree) Σ (ξ·s / N)^degree."""

    def __init__(self, patterns: np.ndarray, degree: int) -> None:
        super().__init__(patterns)
        self.degree = degree
        distances = np.arange(-1, self.cell_count + 2)
        terms = self.cell_count / degree * (1 - 2 * distances / self.cell_count) ** degree
        self.interaction = Interaction(terms, is_relative=False, cutoff_distance=self.cell_count)

    def initialize_unknown_cells(self, rows: np.ndarray, unknown_mask: np.ndarray) -> None:
        """Take the majority of the patterns, weighted by the derivatives of their terms."""
        distances = self.packed_patterns.compute_distances(rows)
        # In expectation, half of the unknown cells differ from each pattern.
        distances += unknown_mask.sum(axis=1, keepdims=True) // 2
        terms = self.interaction.terms
        central_differences = terms[distances] - terms[distances + 2]
        self._assign_weighted_majority(rows, unknown_mask, central_differences)

    def compute_batch_energies(self, rows: np.ndarray) -> np.ndarray:
        return self._get_term_energies(self.packed_patterns.compute_distances(rows)).sum(axis=1)

    def compute_pattern_terms(self, fixed_values: np.ndarray) -> PatternTerms:
        patterns = self.patterns
        distances = self._compute_fixed_distances(fixed_values)
        if self.degree % 2 == 0:  # The energy is even, so the negated patterns are attractors too.
            fixed_count = np.count_nonzero(~np.isnan(fixed_values))
            patterns = np.concatenate([patterns, -patterns])
            distances = np.concatenate([distances, fixed_count - distances])
        return PatternTerms(patterns, self._get_term_energies(distances), beta=None)

    def _get_term_energies(self, distances: np.ndarray) -> np.ndarray:
        return -self.interaction.terms[1 + distances]


@dataclass(eq=False)
class DenseHopfield(AssociativeMemory[DenseNetwork]):
    """Dense associative memory: N binary neurons with higher-order interactions.

    Its capacity is far above that of `Hopfield`. With the overlaps m = ξ·s, the exponential energy
    is -log Σ exp(beta m) / beta, and the polynomial energy is -(N / degree) Σ (m / N)^degree.

    Parameters
    ----------
    interaction : {"exponential", "polynomial"}, optional
        The default is "polynomial" if `degree` is given, and "exponential" otherwise.
    degree : int, optional
        Degree of the polynomial interaction, from 2 to 50. The default is 3.
    beta : float, optional
        Inverse temperature of the exponential interaction. The default is large enough for the
        nearest pattern to dominate the sum over all others.
    random_state : int, Generator or None, default None
        Seed of the update order.
    n_jobs : int, optional
        Number of threads. The default is all cores.

    References
    ----------
    Krotov and Hopfield (2016), "Dense associative memory for pattern recognition".
    Demircigil et al. (2017), "On a model of associative memory with huge storage capacity".
    """

    interaction: str | None = None
    degree: int | None = None
    beta: float | None = None
    _: KW_ONLY
    random_state: Seed = None
    n_jobs: int | None = None

    @property
    def beta_(self) -> float | None:
        """The `beta` in use, or None for the polynomial interaction."""
        return self._fitted.network.beta

    def condition_on(self, given: Any = None) -> ConditionedMemory:
        """Return the model over the cells that `given` leaves free."""
        fitted = self._fitted
        fixed_values = encode_given(given, fitted.encoding)
        terms = fitted.network.compute_pattern_terms(fixed_values)
        return ConditionedMemory(fitted.network, fitted.encoding, fixed_values, terms)

    def _build_network(self, patterns: np.ndarray) -> DenseNetwork:
        default_interaction = "exponential" if self.degree is None else "polynomial"
        interaction = check_choice(
            "interaction", self.interaction or default_interaction, ("exponential", "polynomial")
        )
        if interaction == "exponential":
            _reject_parameter("degree", self.degree, interaction)
            beta = None if self.beta is None else check_positive("beta", self.beta)
            return ExponentialNetwork(patterns, beta)
        _reject_parameter("beta", self.beta, interaction)
        degree = _DEFAULT_DEGREE if self.degree is None else self.degree
        degree = check_integer("degree", degree, minimum=2, maximum=MAX_DEGREE)
        return PolynomialNetwork(patterns, degree)


def _reject_parameter(name: str, value: float | None, interaction: str) -> None:
    if value is not None:
        raise ValueError(
            f"{name}={value!r} does not apply to interaction={interaction!r}: omit {name}"
        )
