"""The recovery of a polynomial from a QUBO whose auxiliary variables stand for products.

Rosenberg's penalty P (3 z - 2 z x - 2 z y + x y) enforces z = x y. Substituting the product for z
cancels the penalty, and leaves the higher-order polynomial that was quadratized.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from conca.constrained.qubo import Qubo
from conca.inference.protocols import Optimizer
from conca.kernels.polynomial.terms import Terms
from conca.polynomial.optimizers import LocalSearchOptimizer
from conca.polynomial.term_sum import TermSum, create_indptr

type _Polynomial = dict[tuple[int, ...], float]

# Terms are substituted in Python, which takes about a second at these counts.
_MAX_COUPLING_COUNT = 10**6
_MAX_SPIN_EXPANSION = 3 * 10**6
_RELATIVE_NOISE = 1e-13  # the rounding error of a canceled penalty


@dataclass(frozen=True, eq=False)
class RecoveredPolynomial:
    """A polynomial over the QUBO's variables other than its products."""

    term_sum: TermSum
    #: The QUBO's index of each variable of `term_sum`.
    variables: np.ndarray
    #: Row i marks the variables of `term_sum` whose product is the QUBO's variable i.
    factors: sparse.csr_array

    def create_optimizer(self) -> Optimizer:
        return LocalSearchOptimizer(self.term_sum, "auto")

    def expand_states(self, states: np.ndarray) -> np.ndarray:
        """Return the spin graph's states, in which each product has its value."""
        spins = np.ones((len(states), self.factors.shape[0] + 1), np.int8)
        spins[:, :-1][(1 - states) @ self.factors.T > 0] = -1
        return spins


def recover_polynomial(qubo: Qubo) -> RecoveredPolynomial | None:
    """Return the polynomial if every large linear term belongs to a product's penalty."""
    max_linear = qubo.linear.max()  # about 3 P
    is_product = qubo.linear > max_linear / 2
    if max_linear <= 0 or is_product.all() or qubo.couplings.nnz > 2 * _MAX_COUPLING_COUNT:
        return None
    variables = np.flatnonzero(~is_product)
    factors = _find_factors(qubo.couplings < -max_linear / 3, variables)
    if factors is None:
        return None

    sums: _Polynomial = defaultdict(float, {(): qubo.offset})
    for factor_set, weight in zip(factors, qubo.linear.tolist(), strict=True):
        sums[tuple(sorted(factor_set))] += weight
    for (first, second), weight in sparse.triu(qubo.couplings, 1).todok().items():
        sums[tuple(sorted(factors[first] | factors[second]))] += float(weight)
    noise = _RELATIVE_NOISE * max_linear
    polynomial = {term: weight for term, weight in sums.items() if abs(weight) > noise}
    spin_polynomial = _convert_to_spins(polynomial, noise)
    term_sum = _create_term_sum(
        spin_polynomial or polynomial, len(variables), bool(spin_polynomial)
    )
    indices = list(itertools.chain.from_iterable(factors))
    indptr = create_indptr(np.array([len(factor_set) for factor_set in factors]))
    factor_matrix = sparse.csr_array((np.ones(len(indices)), indices, indptr))
    return RecoveredPolynomial(term_sum, variables, factor_matrix)


def _find_factors(links: sparse.csr_array, variables: np.ndarray) -> list[frozenset[int]] | None:
    """Return each variable's factors, as indices into `variables`, or None if any is undefined.

    `links` joins a product to its two factors, which may themselves be products.
    """
    factors = {variable: frozenset([index]) for index, variable in enumerate(variables.tolist())}
    is_resolved = np.zeros(links.shape[0])
    is_resolved[variables] = 1
    while not is_resolved.all():
        products = np.flatnonzero((links @ is_resolved == 2) & (is_resolved == 0))
        if not len(products):
            return None
        for product in products.tolist():
            neighbors = links.indices[links.indptr[product] : links.indptr[product + 1]]
            first, second = neighbors[is_resolved[neighbors] > 0].tolist()
            factors[product] = factors[first] | factors[second]
        is_resolved[products] = 1
    return [factors[variable] for variable in range(len(factors))]


def _convert_to_spins(polynomial: _Polynomial, noise: float) -> _Polynomial | None:
    """Return the same function of spins if that has fewer terms."""
    if sum(2 ** len(term) for term in polynomial) > _MAX_SPIN_EXPANSION:
        return None
    sums: _Polynomial = defaultdict(float)
    for term, weight in polynomial.items():
        share = weight / 2 ** len(term)
        for degree in range(len(term) + 1):
            for subset in itertools.combinations(term, degree):
                sums[subset] += share
    result = {term: weight for term, weight in sums.items() if abs(weight) > noise}
    return result if len(result) < len(polynomial) else None


def _create_term_sum(polynomial: _Polynomial, variable_count: int, is_spin: bool) -> TermSum:
    indptr = create_indptr(np.fromiter(map(len, polynomial), np.int64))
    literals = 2 * np.fromiter(itertools.chain.from_iterable(polynomial), np.uint32)
    weights = np.fromiter(polynomial.values(), np.float64)
    return TermSum(variable_count, Terms(indptr, literals, weights), is_spin)
