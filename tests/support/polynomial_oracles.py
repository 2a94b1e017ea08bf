"""Higher-order problems, and exact results that share no code with conca."""

import collections
import itertools

import dimod
import numpy as np


def create_random_polynomial(variable_count, term_count, vartype, seed, *, integer=False):
    """Return terms of degree 0 to 4 over the variables 0 to `variable_count` - 1, all used."""
    rng = np.random.default_rng(seed)
    terms = [(index,) for index in range(variable_count)]
    for degree in rng.integers(0, 5, term_count):
        terms.append(tuple(rng.choice(variable_count, degree, replace=False).tolist()))
    weights = rng.choice([-1.0, 1.0], len(terms)) if integer else rng.normal(size=len(terms))
    return dimod.BinaryPolynomial(zip(terms, weights.tolist(), strict=True), vartype)


def compute_polynomial_energies(polynomial, states):
    """Return the energy of each row of `states`, whose column i is the variable i."""
    return sum(bias * states[:, list(term)].prod(axis=1) for term, bias in polynomial.items())


def create_labs_polynomial(length):
    """Return the sum of the squared autocorrelations of a sequence of spins."""
    terms = collections.Counter()
    for lag in range(1, length):
        for i, j in itertools.product(range(length - lag), repeat=2):
            terms[frozenset({i, i + lag} ^ {j, j + lag})] += 1
    return dimod.BinaryPolynomial(terms, "SPIN")


def create_random_clauses(variable_count, clause_count, rng):
    """Return clauses of 1 to 4 literals, which may repeat a variable with either sign."""
    return [
        (rng.integers(1, variable_count + 1, length) * rng.choice([-1, 1], length)).tolist()
        for length in rng.integers(1, 5, clause_count)
    ]


def find_violated_clauses(clauses, states):
    """Return the mask (states, clauses) of the clauses that each row of 0 and 1 violates."""
    is_violated = np.ones((len(states), len(clauses)), bool)
    for index, clause in enumerate(clauses):
        for literal in clause:
            is_violated[:, index] &= states[:, abs(literal) - 1] != (literal > 0)
    return is_violated
