"""The bit-mask layout of a dense spin polynomial whose weights have few distinct magnitudes."""

import math
from functools import cached_property

import numpy as np

from conca.kernels.polynomial.packed_terms import VECTOR_WIDTH, WORD_BITS, PackedTerms
from conca.polynomial.costs import COSTS
from conca.polynomial.term_sum import TermSum, create_indptr

#: The argument of the tabu kernel for a search that does not use packed terms.
NO_PACKED_TERMS = PackedTerms(
    indptr=np.zeros(0, np.int64),
    word_weights=np.zeros(0),
    member_masks=np.zeros((0, 0), np.uint32),
    sign_masks=np.zeros((0, 0), np.uint32),
    max_changes=np.zeros((0, 0)),
    negative_bits=np.zeros(0, np.uint32),
)


def pad_count(count: int) -> int:
    """Round `count` up to a multiple of `VECTOR_WIDTH`."""
    return math.ceil(count / VECTOR_WIDTH) * VECTOR_WIDTH


class PackedLayout:
    """Assigns each occurrence of a variable to a bit. The masks are built on first use."""

    def __init__(self, term_sum: TermSum) -> None:
        self._term_sum = term_sum
        variables = term_sum.terms.literals >> 1
        magnitudes = np.abs(term_sum.terms.weights)[term_sum.term_indices]
        order = np.lexsort((magnitudes, variables))
        variables = variables[order]
        magnitudes = magnitudes[order]
        is_group_start = np.ones(len(order), bool)
        is_group_start[1:] = (np.diff(variables) != 0) | (np.diff(magnitudes) != 0)
        indices = np.arange(len(order))
        group_starts = np.maximum.accumulate(np.where(is_group_start, indices, 0))
        bit_indices = (indices - group_starts) % WORD_BITS

        # One entry per occurrence: its term, its word, and the value of its bit.
        self._terms = term_sum.term_indices[order]
        self._words = np.cumsum(bit_indices == 0) - 1
        self._bits = 2.0**bit_indices
        self._word_variables = variables[bit_indices == 0]
        self._word_weights = 4 * magnitudes[bit_indices == 0]

    @property
    def mask_count(self) -> int:
        """The number of entries of each mask matrix."""
        return len(self._word_weights) * pad_count(self._term_sum.variable_count)

    @property
    def flip_cost(self) -> float:
        """The estimated cost in seconds of one flip."""
        vector_count = self.mask_count / VECTOR_WIDTH / self._term_sum.variable_count
        return COSTS.flip + COSTS.per_packed_vector * vector_count

    def pack_terms(self, term_values: np.ndarray) -> PackedTerms:
        """Return the kernel's arrays for a state in which the terms have `term_values`."""
        negative_bits = self._bits * (term_values[self._terms] < 0)
        words = np.bincount(self._words, negative_bits, pad_count(len(self._word_weights)))
        return self._masks._replace(negative_bits=words.astype(np.uint32))

    @cached_property
    def _masks(self) -> PackedTerms:
        term_sum = self._term_sum
        indptr, literals, _ = term_sum.terms
        padded_count = pad_count(term_sum.variable_count)
        member_masks = np.zeros((pad_count(len(self._word_weights)), padded_count), np.uint32)
        degrees = term_sum.degrees[self._terms]
        for position in range(degrees.max()):
            has_member = degrees > position
            members = literals[indptr[self._terms[has_member]] + position] >> 1
            bits = self._bits[has_member].astype(np.uint32)
            np.bitwise_or.at(member_masks, (self._words[has_member], members), bits)

        member_counts = np.bitwise_count(member_masks[: len(self._word_weights)])
        max_changes = np.zeros((term_sum.variable_count, padded_count))
        np.add.at(max_changes, self._word_variables, self._word_weights[:, None] * member_counts)
        word_counts = np.bincount(self._word_variables, minlength=term_sum.variable_count)
        return NO_PACKED_TERMS._replace(
            indptr=create_indptr(word_counts),
            word_weights=self._word_weights,
            member_masks=member_masks,
            sign_masks=member_masks.T.copy(),
            max_changes=max_changes,
        )
