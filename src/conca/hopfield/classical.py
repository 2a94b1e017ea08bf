"""The classical Hopfield network: an Ising model whose couplings are learned from patterns."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from conca.hopfield.base import AssociativeMemory
from conca.hopfield.dynamics import UpdateBatch, Updates
from conca.hopfield.encoding import encode_given
from conca.hopfield.learning_rules import LEARNING_RULES, fit_pseudo_inverse_weights
from conca.hopfield.network import Network
from conca.hopfield.packed_patterns import PackedPatterns
from conca.hopfield.results import Matches
from conca.hopfield.weights import Weights
from conca.inference.protocols import ConditionedModel
from conca.io.model_file import SavedModel
from conca.utils.random import Seed
from conca.utils.validation import check_choice
lazy from conca.ising.model import Ising

MAX_TOTAL_CELL_COUNT = 10**8

_CELLS_PER_BATCH = 2**21
# Random patterns per neuron that minimum probability flow stores (docs/benchmarks/hopfield.md).
_MPF_CAPACITY = 1.5
# The stability hint fits the pseudo-inverse rule only if that takes this many multiplications.
_MAX_TRIAL_FIT_COST = 1e8


class ClassicalNetwork(Network):
    """Binary neurons with the pairwise `weights` that the learning rule `rule` produced."""

    def __init__(self, patterns: np.ndarray, weights: Weights, rule: str) -> None:
        super().__init__(patterns, batch_size=_CELLS_PER_BATCH // patterns.shape[1])
        self.weights = weights
        self.rule = rule

    @cached_property
    def _packed_patterns(self) -> PackedPatterns:
        return PackedPatterns(self.patterns)

    def initialize_unknown_cells(self, rows: np.ndarray, unknown_mask: np.ndarray) -> None:
        """Set each unknown cell to the sign of its local field."""
        signs = np.where(self.weights.compute_fields(rows) > 0, 1, -1)
        np.copyto(rows, signs, casting="unsafe", where=unknown_mask)

    def iterate_updates(self, batch: UpdateBatch) -> Updates:
        if batch.options.synchronous:
            return self._iterate_synchronous_updates(batch)
        return self._iterate_sweeps(batch)

    def compute_batch_energies(self, rows: np.ndarray) -> np.ndarray:
        return self.weights.compute_energies(rows)

    def match_batch(self, rows: np.ndarray) -> Matches:
        return self._packed_patterns.match_rows(rows)

    def create_stability_hint(self) -> str:
        if self.rule in ("hebb", "storkey") and self.pattern_count < self.cell_count:
            if self.pattern_count**2 * self.cell_count > _MAX_TRIAL_FIT_COST:
                capacity = self.cell_count - 1
                return (
                    f"{{pseudo_inverse}} stores up to {capacity:,} patterns, even correlated ones"
                )
            trial_weights = fit_pseudo_inverse_weights(self.patterns)
            if trial_weights.compute_stable_mask(self.patterns).all():
                return "{pseudo_inverse} makes them all stable"
        if self.rule != "mpf" and self.pattern_count <= _MPF_CAPACITY * self.cell_count:
            return "{mpf} has the highest capacity of any rule, and {dense} makes them all stable"
        return "store fewer patterns, or use {dense}, which makes them all stable"

    def _iterate_synchronous_updates(self, batch: UpdateBatch) -> Updates:
        while True:
            active_indices = np.flatnonzero(batch.is_active)
            states = batch.rows[active_indices]
            thresholds = _create_flip_thresholds(batch, tie_threshold=0, field_scale=1)
            thresholds = np.broadcast_to(thresholds, batch.rows.shape)[active_indices]
            is_flipped = -states * self.weights.compute_fields(states) > thresholds
            batch.rows[active_indices] = np.where(is_flipped, -states, states)
            batch.is_active[active_indices] = is_flipped.any(axis=1)
            yield None

    def _iterate_sweeps(self, batch: UpdateBatch) -> Updates:
        weights = self.weights
        run_sweep = weights.create_sweep(batch.rows)
        thresholds = _create_flip_thresholds(batch, weights.sweep_tie_threshold, weights.scale)
        while True:
            order = batch.draw_sweep_order()
            run_sweep(order, thresholds, batch.is_active)
            yield order
            if batch.options.temperature:
                thresholds = _create_flip_thresholds(batch, 0, weights.scale)


def _create_flip_thresholds(
    batch: UpdateBatch, tie_threshold: float, field_scale: float
) -> np.ndarray:
    """Return the opposing field, in units of `field_scale`, above which each neuron flips."""
    temperature = batch.options.temperature
    if temperature:
        # Logistic thresholds give Glauber dynamics: the flip probability is sigmoid(-ΔE / T).
        thresholds = batch.noise_rng.logistic(0, temperature / 2 / field_scale, batch.rows.shape)
    else:
        thresholds = np.full((1, batch.rows.shape[1]), tie_threshold)
    if batch.free_mask is None:
        return thresholds
    return np.where(batch.free_mask, thresholds, np.inf)


@dataclass(eq=False)
class Hopfield(AssociativeMemory[ClassicalNetwork]):
    """Classical Hopfield network: N binary neurons with the energy -½ sᵀWs - bias·s.

    Parameters
    ----------
    rule : {"pseudo_inverse", "hebb", "storkey", "mpf"}, default "pseudo_inverse"
        The learning rule. "pseudo_inverse" stores fewer than N patterns, even correlated ones.
        "hebb" stores 0.14 N random patterns. "storkey" stores more, and tolerates some
        correlation. "mpf" (minimum probability flow) stores 1.5 N random patterns.
    random_state : int, Generator or None, default None
        Seed of the update order, and of the noise at a positive temperature.
    n_jobs : int, optional
        Number of threads. The default is all cores.

    References
    ----------
    Hopfield (1982), "Neural networks and physical systems with emergent collective computational
    abilities".
    Storkey (1997), "Increasing the capacity of a Hopfield network without sacrificing
    functionality".
    Hillar, Sohl-Dickstein and Koepsell (2012), "Efficient and optimal binary Hopfield associative
    memory storage using minimum probability flow".
    """

    rule: str = "pseudo_inverse"
    _: KW_ONLY
    random_state: Seed = None
    n_jobs: int | None = None

    @property
    def weights_(self) -> np.ndarray:
        """The weight matrix W, of shape (N, N). It is symmetric, with a zero diagonal."""
        return self._fitted.network.weights.to_matrix()

    @property
    def bias_(self) -> np.ndarray:
        """The bias, of shape (N,). It is zero for every rule except "mpf"."""
        return self._fitted.network.weights.bias.copy()

    def to_ising(self) -> Ising:
        """Convert the network to an Ising model.

        Returns
        -------
        Ising
            A model with the same energy, over flat vectors of ±1.
        """
        return Ising(np.triu(-self.weights_), -self.bias_)

    def condition_on(self, given: Any = None) -> ConditionedModel:
        """Return the conditioned Ising model, whose outputs have the patterns' encoding."""
        encoding = self._fitted.encoding
        fixed_values = encode_given(given, encoding)
        fixed_spins = None if np.isnan(fixed_values).all() else fixed_values
        model = self.to_ising().condition_on(fixed_spins, output_decoder=encoding.decode_rows)
        input_encoder = partial(encode_given, encoding=encoding, parameter="initial_state")
        return replace(model, input_encoder=input_encoder)

    def to_saved(self) -> SavedModel:
        """Return the arrays and settings that `conca.save` writes."""
        saved = super().to_saved()
        if self._fitted.network.rule == "mpf":  # The other rules are recomputed in closed form.
            saved.arrays["weights"] = self.weights_
            saved.arrays["bias"] = self.bias_
        return saved

    def _build_network(self, patterns: np.ndarray) -> ClassicalNetwork:
        if patterns.size > MAX_TOTAL_CELL_COUNT:
            raise ValueError(
                f"patterns has {patterns.size:,} cells in total, above the limit of "
                f"{MAX_TOTAL_CELL_COUNT:,} for a classical network: use DenseHopfield"
            )
        fit_weights = LEARNING_RULES[check_choice("rule", self.rule, LEARNING_RULES)]
        return ClassicalNetwork(patterns, fit_weights(patterns), self.rule)

    def _restore_network(
        self, patterns: np.ndarray, arrays: dict[str, np.ndarray]
    ) -> ClassicalNetwork:
        if self.rule != "mpf":
            return self._build_network(patterns)
        return ClassicalNetwork(patterns, _read_saved_weights(arrays, patterns.shape[1]), self.rule)

    def _compute_stable_mask(self, pattern_indices: np.ndarray) -> np.ndarray:
        network = self._fitted.network
        if network.rule == "pseudo_inverse":
            # The field of a stored pattern ξ is (1 - leverage) ξ, which never opposes a neuron.
            is_stable = 2 * network.weights.count_coupled_neurons() >= network.cell_count
            return np.full(len(pattern_indices), is_stable)
        return network.weights.compute_stable_mask(network.patterns[pattern_indices])


def _read_saved_weights(arrays: dict[str, np.ndarray], neuron_count: int) -> Weights:
    """Validate the "weights" and "bias" arrays of a model file."""
    expected_shapes = {"weights": (neuron_count, neuron_count), "bias": (neuron_count,)}
    for name, expected_shape in expected_shapes.items():
        if arrays[name].shape != expected_shape:
            raise ValueError(
                f"{name} has shape {arrays[name].shape}, expected {expected_shape} from the saved "
                "patterns: the model file is corrupt"
            )
        if not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} contains NaN or infinity: the model file is corrupt")
    matrix = arrays["weights"].astype(np.float64)
    if not np.array_equal(matrix, matrix.T):
        raise ValueError("weights is not symmetric: the model file is corrupt")
    np.fill_diagonal(matrix, 0)
    return Weights.from_matrix(matrix, arrays["bias"].astype(np.float64))
