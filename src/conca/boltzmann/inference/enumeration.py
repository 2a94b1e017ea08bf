"""Exact log Z and exact samples, by enumerating the cheaper layer and marginalizing the other."""

from abc import ABC, abstractmethod

import numpy as np

from conca.boltzmann.inference.costs import estimate_layer_enumeration_costs
from conca.boltzmann.matrices import map_row_chunks, pad_to_lanes, sum_softplus
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.units import BINARY, VisibleUnits
from conca.inference.enumeration import BlockEnumeration

# A block has at most this many entries in its temporary arrays, or else this many states.
_BLOCK_ENTRIES = 2**16
_MIN_BLOCK_SIZE_LIMIT = 256


class LayerEnumerator(ABC):
    """The states of one layer, indexed as mixed-radix numbers whose first variable varies fastest.

    A block contains all values of the first few variables, so each block equals the first block
    plus a constant row of units.
    """

    def __init__(self, parameters: RBMParameters, levels: np.ndarray) -> None:
        self._parameters = parameters
        self._layer = VisibleUnits(levels)
        self._radices = np.maximum(levels, 2)
        prefix_state_counts = np.cumprod(np.append(1, self._radices))
        self._radix_strides = prefix_state_counts[:-1]
        entries_per_state = 1 + parameters.visible_count + parameters.hidden_count
        max_block_size = max(_MIN_BLOCK_SIZE_LIMIT, _BLOCK_ENTRIES // entries_per_state)
        self._block_size = int(prefix_state_counts[prefix_state_counts <= max_block_size][-1])
        self._block_count = int(prefix_state_counts[-1]) // self._block_size
        self._first_block = self._decode_states(np.arange(self._block_size))

    @abstractmethod
    def _compute_shifted_log_weights(self, shift: np.ndarray) -> np.ndarray:
        """Compute the unnormalized log probabilities of the states `_first_block + shift`."""

    @abstractmethod
    def _sample_visible(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Sample one row of visible units given each of the enumerated layer's `states`."""

    def _decode_states(self, state_indices: np.ndarray) -> np.ndarray:
        digits = state_indices[:, None] // self._radix_strides % self._radices
        return self._layer.encode_variables(digits)

    def _compute_block_log_weights(self, block_index: int) -> np.ndarray:
        first_state = self._decode_states(np.array([block_index * self._block_size]))[0]
        return self._compute_shifted_log_weights(first_state - self._first_block[0])

    def _create_enumeration(self) -> BlockEnumeration:
        return BlockEnumeration(self._block_count, self._compute_block_log_weights)

    def compute_log_z(self) -> float:
        return self._create_enumeration().compute_log_z()

    def draw_samples(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw independent rows of visible units."""
        return map_row_chunks(
            lambda state_indices: self._sample_visible(self._decode_states(state_indices), rng),
            self._create_enumeration().draw_state_indices(sample_count, rng),
            self._parameters.visible_count,
        )


class _VisibleEnumerator(LayerEnumerator):
    """Enumerates a discrete visible layer, at any temperature."""

    def __init__(self, parameters: RBMParameters, temperature: float) -> None:
        super().__init__(parameters, parameters.units.levels)
        self._temperature = temperature

    def _compute_shifted_log_weights(self, shift: np.ndarray) -> np.ndarray:
        return -self._parameters.compute_free_energy(self._first_block + shift) / self._temperature

    def _sample_visible(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return states


class _HiddenEnumerator(LayerEnumerator):
    """Enumerates the hidden layer of a model without couplings, at temperature 1."""

    def __init__(self, parameters: RBMParameters) -> None:
        super().__init__(parameters, np.full(parameters.hidden_count, BINARY))
        units = parameters.units
        visible_input = self._first_block @ parameters.weights.T
        self._binary_input = pad_to_lanes(visible_input[:, units.is_binary])
        self._non_binary_input = visible_input[:, ~units.is_binary]
        self._non_binary_units = units.select_variables(units.levels != BINARY)
        self._hidden_terms = self._first_block @ parameters.hidden_bias

    def _compute_shifted_log_weights(self, shift: np.ndarray) -> np.ndarray:
        parameters = self._parameters
        is_binary = parameters.units.is_binary
        bias = parameters.visible_bias + parameters.weights @ shift
        log_weights = self._hidden_terms + shift @ parameters.hidden_bias
        log_weights += sum_softplus(self._binary_input, bias[is_binary])
        if len(self._non_binary_units):
            log_normalizers = self._non_binary_units.compute_log_normalizers(
                self._non_binary_input + bias[~is_binary], parameters.precision[~is_binary]
            )
            log_weights += log_normalizers.sum(axis=1)
        return log_weights

    def _sample_visible(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        parameters = self._parameters
        fields = states @ parameters.weights.T + parameters.visible_bias
        return parameters.units.sample_units(fields, parameters.precision, rng)


def create_enumerator(parameters: RBMParameters, temperature: float = 1.0) -> LayerEnumerator:
    """Return the enumerator of the layer with the lower estimated cost."""
    costs = estimate_layer_enumeration_costs(parameters, temperature)
    if costs.hidden < costs.visible:
        return _HiddenEnumerator(parameters)
    return _VisibleEnumerator(parameters, temperature)
