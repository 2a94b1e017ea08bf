"""The conversion of a dimod `BinaryPolynomial` to a model."""

import itertools
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import dimod

from conca.inference.conditioning import check_binary_values, parse_given
from conca.ising.graph.coefficients import MatrixEntries, read_vector
from conca.ising.labels import compute_canonical_order
from conca.ising.model import Ising
from conca.kernels.polynomial.terms import Terms
from conca.polynomial.conditioned_model import ConditionedPolynomial
from conca.polynomial.term_sum import MAX_LITERAL_COUNT, TermSum, create_indptr
from conca.utils.validation import check_limit


@dataclass(frozen=True, eq=False)
class Polynomial:
    """The `Model` of a sum of products of labeled variables."""

    term_sum: TermSum
    variables: tuple[Hashable, ...]

    def condition_on(self, given: Any = None) -> ConditionedPolynomial:
        """Return the model over the variables that `given` leaves free."""
        fixed_values = parse_given(given, (len(self.variables),), self.variables)
        check_binary_values("given", fixed_values[~np.isnan(fixed_values)], self.term_sum.low_value)
        free_terms = self.term_sum.fix_variables(np.maximum(fixed_values, 0))
        return ConditionedPolynomial(free_terms, self.variables, fixed_values)


def convert_polynomial(polynomial: dimod.BinaryPolynomial) -> Polynomial | Ising:
    """Return the model of `polynomial`: an `Ising` model, which is faster, if it is quadratic.

    Variables and terms are sorted, because the order of a set of strings differs among processes.
    """
    degrees = np.fromiter(map(len, polynomial), np.int64, len(polynomial))
    check_limit("the polynomial's number of factors", int(degrees.sum()), MAX_LITERAL_COUNT)
    weights = read_vector(list(polynomial.values()), len(degrees), "model", list(polynomial))
    labels = list(polynomial.variables)
    order = compute_canonical_order(labels)
    variables = tuple(labels if order is None else [labels[index] for index in order])
    literal_by_label = {label: 2 * index for index, label in enumerate(variables)}
    products = [sorted(map(literal_by_label.__getitem__, term)) for term in polynomial]
    term_order = sorted(range(len(products)), key=products.__getitem__)
    literals = itertools.chain.from_iterable(products[index] for index in term_order)
    terms = Terms(
        create_indptr(degrees[term_order]), np.fromiter(literals, np.uint32), weights[term_order]
    )
    term_sum = TermSum(len(variables), terms, is_spin=polynomial.vartype.name == "SPIN")
    if degrees.max(initial=0) <= 2:
        return _convert_to_ising(term_sum, variables)
    return Polynomial(term_sum, variables)


def _convert_to_ising(term_sum: TermSum, variables: tuple[Hashable, ...]) -> Ising:
    indptr, literals, weights = term_sum.terms
    is_constant = term_sum.degrees == 0
    rows = literals[indptr[:-1][~is_constant]] >> 1
    columns = literals[indptr[1:][~is_constant] - 1] >> 1  # a linear term is on the diagonal
    entries = MatrixEntries(len(variables), rows, columns, weights[~is_constant], variables)
    offset = float(weights[is_constant].sum())
    return Ising.from_entries(entries, offset, is_binary=not term_sum.is_spin)
