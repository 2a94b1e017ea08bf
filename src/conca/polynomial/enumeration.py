"""The energies of all states of a small `TermSum`, block by block."""

from typing import NamedTuple

import numpy as np
lazy from scipy import sparse

from conca.inference.energy_enumeration import EnergyEnumeration
from conca.inference.precision import split_values
from conca.polynomial.costs import COSTS
from conca.polynomial.term_sum import TermSum

_FACTOR_BITS = 8  # a block has the square of this many states, and fits in the L2 cache


class _LiteralMasks(NamedTuple):
    """For each term, the bits of its variables and the bits of the negated ones among them."""

    variables: np.ndarray
    negations: np.ndarray


class _Factor(NamedTuple):
    #: Shape (distinct products, states): each distinct product of literals in a range of bits.
    table: np.ndarray
    #: The row of `table` for each term.
    row_indices: np.ndarray


def estimate_enumeration_cost(term_sum: TermSum) -> float:
    """Return the estimated cost in seconds of computing the energies of all states once."""
    state_count = 2.0 ** min(term_sum.variable_count, 1000)  # capped to prevent overflow
    block_count = max(1.0, state_count / 4**_FACTOR_BITS)
    block_cost = COSTS.walk_setup + COSTS.enumeration_per_term * term_sum.term_count
    return COSTS.enumeration_per_state * state_count + block_count * block_cost


def create_enumeration(term_sum: TermSum) -> EnergyEnumeration:
    """Return the enumeration of `term_sum`, split so that it loses no term to rounding."""
    parts = map(term_sum.replace_weights, split_values(term_sum.terms.weights))
    return EnergyEnumeration([TermEnumerator(part) for part in parts])


class TermEnumerator:
    """The `EnergyPart` of a `TermSum`, in which variable i is bit i of a state's index.

    A term is the product of three factors: over the low bits, the middle bits and the block index.
    The energies of a block are therefore a product of three matrices.
    """

    offset = 0.0

    def __init__(self, term_sum: TermSum) -> None:
        self._term_sum = term_sum
        self.total_weight = float(np.abs(term_sum.terms.weights).sum())
        low_count = min(term_sum.variable_count, _FACTOR_BITS)
        middle_count = min(term_sum.variable_count - low_count, _FACTOR_BITS)
        high_count = term_sum.variable_count - low_count - middle_count
        self.block_count = 2**high_count
        self._low = self._tabulate_factor(0, low_count)
        self._middle = self._tabulate_factor(low_count, middle_count)
        self._high_masks = self._create_masks(low_count + middle_count, high_count)

    def compute_block_energies(self, block_index: int) -> np.ndarray:
        """Return the energies of one block."""
        high_products = self._evaluate_products(self._high_masks, np.array([block_index]))[:, 0]
        weights = self._term_sum.terms.weights * high_products
        indices = (self._middle.row_indices, self._low.row_indices)
        shape = (len(self._middle.table), len(self._low.table))
        coefficients = sparse.csr_array((weights, indices), shape=shape)
        return (self._middle.table.T @ (coefficients @ self._low.table)).ravel()

    def decode_states(self, state_indices: np.ndarray) -> np.ndarray:
        """Return the states with these indices, one per row."""
        bit_indices = np.arange(self._term_sum.variable_count)
        return (state_indices[:, None] >> bit_indices & 1).astype(np.int8)

    def _create_masks(self, first_bit: int, bit_count: int) -> _LiteralMasks:
        term_sum = self._term_sum
        literals = term_sum.terms.literals
        bits = 2.0 ** (literals >> 1)  # sums are exact for any model that can be enumerated

        def sum_bits(values: np.ndarray) -> np.ndarray:
            masks = np.bincount(term_sum.term_indices, values, term_sum.term_count)
            return masks.astype(np.int64) >> first_bit & 2**bit_count - 1

        return _LiteralMasks(sum_bits(bits), sum_bits(bits * (literals & 1)))

    def _tabulate_factor(self, first_bit: int, bit_count: int) -> _Factor:
        masks = self._create_masks(first_bit, bit_count)
        keys = masks.variables << bit_count | masks.negations
        _, first_indices, row_indices = np.unique(keys, return_index=True, return_inverse=True)
        distinct = _LiteralMasks(masks.variables[first_indices], masks.negations[first_indices])
        return _Factor(self._evaluate_products(distinct, np.arange(2**bit_count)), row_indices)

    def _evaluate_products(self, masks: _LiteralMasks, state_indices: np.ndarray) -> np.ndarray:
        """Return the product of the literals in each of `masks`, shape (masks, states)."""
        false_bits = masks.variables[:, None] & ~(state_indices ^ masks.negations[:, None])
        if self._term_sum.is_spin:
            return np.where(np.bitwise_count(false_bits) % 2, -1.0, 1.0)
        return np.where(false_bits, 0.0, 1.0)
