"""Incremental flip deltas: the energy change from flipping each variable of one state.

A state is an int8 array of 0 and 1. Over spins, a term changes sign with every flip of one of its
variables. Over 0/1 variables, a term is *active* while none of its literals is false.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.polynomial.terms import Occurrences, Terms

#: Indices into `Tracker.totals`.
ENERGY = 0
ACTIVE_COUNT = 1


class Tracker(NamedTuple):
    """The cached quantities of one state under one set of terms."""

    terms: Terms
    occurrences: Occurrences
    is_spin: bool
    #: Over spins, each term's current value. Otherwise its weight, which a search may raise.
    term_values: np.ndarray  # float64
    false_counts: np.ndarray  # int32
    #: The XOR of the variables of a term's false literals, which identifies a sole one.
    false_variables: np.ndarray  # uint32
    #: The active terms in any order, and the index of each in that list.
    active_terms: np.ndarray  # uint32
    active_indices: np.ndarray  # uint32
    deltas: np.ndarray  # float64
    totals: np.ndarray  # float64


@inline
def add_to_deltas(tracker: Tracker, term: int, amount: float) -> None:
    """Add `amount` to the delta of each variable of `term`."""
    indptr, literals, _ = tracker.terms
    for k in range(np.uint64(indptr[term]), np.uint64(indptr[term + 1])):
        tracker.deltas[literals[k] >> np.uint32(1)] += amount


@inline
def _activate_term(tracker: Tracker, term: int) -> None:
    index = int(tracker.totals[ACTIVE_COUNT])
    tracker.totals[ACTIVE_COUNT] += 1
    tracker.active_terms[index] = term
    tracker.active_indices[term] = index
    add_to_deltas(tracker, term, -tracker.term_values[term])


@inline
def _deactivate_term(tracker: Tracker, term: int) -> None:
    tracker.totals[ACTIVE_COUNT] -= 1
    last_term = tracker.active_terms[int(tracker.totals[ACTIVE_COUNT])]
    tracker.active_terms[tracker.active_indices[term]] = last_term
    tracker.active_indices[last_term] = tracker.active_indices[term]
    add_to_deltas(tracker, term, tracker.term_values[term])


@kernel
def initialize_tracker(tracker: Tracker, state: np.ndarray) -> None:
    """Compute all cached quantities for `state`. `deltas` and `totals` must contain zeros."""
    indptr, literals, weights = tracker.terms
    for term in range(weights.size):
        false_count = 0
        false_variable = 0
        for k in range(indptr[term], indptr[term + 1]):
            if state[literals[k] >> 1] == literals[k] & 1:
                false_count += 1
                false_variable ^= literals[k] >> 1
        tracker.false_counts[term] = false_count
        tracker.false_variables[term] = false_variable
        value = -weights[term] if tracker.is_spin and false_count % 2 else weights[term]
        tracker.term_values[term] = value
        if tracker.is_spin:
            tracker.totals[ENERGY] += value
            add_to_deltas(tracker, term, -2 * value)
        elif false_count == 0:
            tracker.totals[ENERGY] += value
            _activate_term(tracker, term)
        elif false_count == 1:
            tracker.deltas[false_variable] += value


@inline
def update_tracker(tracker: Tracker, variable: int, new_value: int) -> None:
    """Account for a flip of `variable` to `new_value`."""
    indptr, codes = tracker.occurrences
    deltas = tracker.deltas
    delta = deltas[variable]
    for index in range(indptr[variable], indptr[variable + 1]):
        term = codes[index] >> np.uint32(1)
        value = tracker.term_values[term]
        if tracker.is_spin:
            tracker.term_values[term] = -value
            add_to_deltas(tracker, term, 4 * value)
            continue
        previous_count = tracker.false_counts[term]
        previous_variable = tracker.false_variables[term]
        tracker.false_variables[term] ^= variable
        if new_value == codes[index] & 1:  # the literal becomes false
            tracker.false_counts[term] += 1
            if previous_count == 0:
                _deactivate_term(tracker, term)
            elif previous_count == 1:
                deltas[previous_variable] -= value
        else:
            tracker.false_counts[term] -= 1
            if previous_count == 1:
                _activate_term(tracker, term)
            elif previous_count == 2:
                deltas[tracker.false_variables[term]] += value
    deltas[variable] = -delta
    tracker.totals[ENERGY] += delta
