"""A weighted sum of products of literals, which represents both polynomials and clauses."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from conca.kernels.polynomial.terms import LANES, Occurrences, Terms, compute_energies

MAX_LITERAL_COUNT = 10**8

_MAX_CHUNK_VALUES = 2**22  # bounds the memory of the literal values of many states


def create_indptr(lengths: np.ndarray) -> np.ndarray:
    """Return the CSR offsets of rows with these `lengths`."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


@dataclass(frozen=True, eq=False)
class TermSum:
    """The sum of `terms` over spins of ±1, or over 0/1 variables that may be negated.

    A state is an int8 row of 0 and 1 in either domain, with 0 for the spin -1.
    """

    variable_count: int
    terms: Terms
    is_spin: bool

    @property
    def low_value(self) -> int:
        """The value of a variable that is not 1."""
        return -1 if self.is_spin else 0

    @property
    def term_count(self) -> int:
        """The number of terms, including constants."""
        return len(self.terms.weights)

    @property
    def literal_count(self) -> int:
        """The total number of factors in all terms."""
        return len(self.terms.literals)

    @cached_property
    def degrees(self) -> np.ndarray:
        """The number of literals in each term."""
        return np.diff(self.terms.indptr)

    @cached_property
    def term_indices(self) -> np.ndarray:
        """The term of each entry of `terms.literals`."""
        return np.repeat(np.arange(self.term_count, dtype=np.uint32), self.degrees)

    @cached_property
    def occurrences(self) -> Occurrences:
        """The terms of each variable."""
        literals = self.terms.literals
        variables = literals >> 1
        codes = 2 * self.term_indices + (literals & 1)
        indptr = create_indptr(np.bincount(variables, minlength=self.variable_count))
        return Occurrences(indptr, codes[variables.argsort(kind="stable")])

    def compute_lower_bound(self) -> float:
        """Return the energy of a state in which every term takes its lowest value."""
        weights = self.terms.weights
        minima = -np.abs(weights) if self.is_spin else np.minimum(weights, 0)
        return math.fsum(np.where(self.degrees == 0, weights, minima))

    def replace_weights(self, weights: np.ndarray) -> TermSum:
        """Return the same terms with other `weights`."""
        return replace(self, terms=self.terms._replace(weights=weights))

    def select_terms(self, mask: np.ndarray) -> TermSum:
        """Return the sum of the terms at which `mask` is true."""
        literals = self.terms.literals[mask[self.term_indices]]
        terms = Terms(create_indptr(self.degrees[mask]), literals, self.terms.weights[mask])
        return replace(self, terms=terms)

    def count_false_literals(self, values: np.ndarray) -> np.ndarray:
        """Count each term's false literals, given `values` of 0, 1 or NaN for each variable."""
        literals = self.terms.literals
        is_false = values[literals >> 1] == literals & 1
        return np.bincount(self.term_indices[is_false], minlength=self.term_count)

    def fix_variables(self, fixed_values: np.ndarray) -> TermSum:
        """Substitute `fixed_values` of 0 or 1, and renumber the variables at which it is NaN.

        Every term keeps its index. One that is now zero becomes a constant of weight zero.
        """
        is_free = np.isnan(fixed_values)
        if is_free.all():
            return self
        _, literals, weights = self.terms
        false_counts = self.count_false_literals(fixed_values)
        is_retained = is_free[literals >> 1]
        if self.is_spin:
            weights = np.where(false_counts % 2, -weights, weights)
        else:
            weights = np.where(false_counts, 0.0, weights)
            is_retained &= (false_counts == 0)[self.term_indices]
        degrees = np.bincount(self.term_indices[is_retained], minlength=self.term_count)
        literals = literals[is_retained]
        new_indices = np.cumsum(is_free) - 1
        literals = (2 * new_indices[literals >> 1] + (literals & 1)).astype(np.uint32)
        terms = Terms(create_indptr(degrees), literals, weights)
        return TermSum(int(is_free.sum()), terms, self.is_spin)

    def to_batches(self, states: np.ndarray) -> np.ndarray:
        """Return the values of all literals in `states`, shape (batches, literals, `LANES`)."""
        batch_count = math.ceil(len(states) / LANES)
        padded = np.zeros((batch_count * LANES, self.variable_count), bool)
        padded[: len(states)] = states
        is_high = padded.reshape(batch_count, LANES, self.variable_count).swapaxes(1, 2)
        batches = np.empty((batch_count, 2 * self.variable_count, LANES), np.float32)
        batches[:, 0::2] = np.where(is_high, 1, self.low_value)
        batches[:, 1::2] = np.where(is_high, self.low_value, 1)
        return batches

    def compute_batch_energies(self, batches: np.ndarray) -> np.ndarray:
        """Return the float64 energy of every lane of `batches`."""
        energies = np.empty(len(batches) * LANES)
        compute_energies(self.terms, batches, energies)
        return energies

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the float64 energy of each row of `states`."""
        chunk_size = LANES * (1 + _MAX_CHUNK_VALUES // (LANES * (1 + self.variable_count)))
        energies = np.empty(len(states))
        for start in range(0, len(states), chunk_size):
            chunk = states[start : start + chunk_size]
            chunk_energies = self.compute_batch_energies(self.to_batches(chunk))
            energies[start : start + chunk_size] = chunk_energies[: len(chunk)]
        return energies
