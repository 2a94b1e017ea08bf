"""Products of literals: their storage, their energies, and heat-bath chains over them.

Literal 2 i is variable i, and literal 2 i + 1 is its negation. A batch of states is an array with
one row of `LANES` values per literal, so a term is a product of rows in either domain.
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.random import RANDOM_LANES, draw_uniform
from conca.kernels.simd import Vector, convert, load, splat, store, where
from conca.kernels.vector_math import log

LANES = RANDOM_LANES


class Terms(NamedTuple):
    """Term t is `weights[t]` times the product of `literals[indptr[t] : indptr[t + 1]]`.

    A term contains each variable at most once. An empty term is a constant.
    """

    indptr: np.ndarray  # int64
    literals: np.ndarray  # uint32
    weights: np.ndarray  # float64


class Occurrences(NamedTuple):
    """The terms of each variable in CSR format: 2 t for term t, plus 1 where it is negated."""

    indptr: np.ndarray  # int64
    codes: np.ndarray  # uint32


@inline
def _load_literal(values: np.ndarray, literal: int) -> Vector:
    return load(values, literal * LANES, LANES)


@kernel
def compute_energies(terms: Terms, batches: np.ndarray, out: np.ndarray) -> None:
    """Write the energies of `batches`, float32 (batches, literals, lanes), to `out`.

    Knuth's TwoSum keeps the rounding errors, so that large terms can cancel beside small ones.
    """
    indptr, literals, weights = terms
    for batch_index in range(len(batches)):
        values = batches[batch_index]
        energy = splat(0, np.float64, LANES)
        error = energy
        for term in range(weights.size):
            product = splat(1, np.float32, LANES)
            for k in range(indptr[term], indptr[term + 1]):
                product *= _load_literal(values, literals[k])
            addend = convert(product, np.float64) * weights[term]
            total = energy + addend
            rounded_addend = total - energy
            error += (energy - (total - rounded_addend)) + (addend - rounded_addend)
            energy = total
        store(out, batch_index * LANES, energy + error)


@inline
def _compute_local_field(
    terms: Terms, occurrences: Occurrences, values: np.ndarray, variable: int
) -> Vector:
    """Return the derivative of the energy by `variable`, whose two literal rows must be 1."""
    indptr, literals, weights = terms
    field = splat(0, np.float64, LANES)
    for index in range(occurrences.indptr[variable], occurrences.indptr[variable + 1]):
        code = occurrences.codes[index]
        term = code >> 1
        product = splat(1 - 2 * (code & 1), np.float32, LANES)
        for k in range(indptr[term], indptr[term + 1]):
            product *= _load_literal(values, literals[k])
        field += convert(product, np.float64) * weights[term]
    return field


@kernel
def run_heat_bath_sweeps(
    terms: Terms,
    occurrences: Occurrences,
    batches: np.ndarray,
    low_value: float,
    betas: np.ndarray,
    stream: np.ndarray,
) -> None:
    """Resample each variable once per row of `betas`, which has one entry per lane of `batches`.

    A variable is `low_value` or 1.
    """
    ones = splat(1, np.float32, LANES)
    for batch_index in range(len(batches)):
        values = batches[batch_index]
        for sweep in range(len(betas)):
            field_scales = load(betas[sweep], batch_index * LANES, LANES) * (1 - low_value)
            for variable in range(occurrences.indptr.size - 1):
                store(values, 2 * variable * LANES, ones)
                store(values, (2 * variable + 1) * LANES, ones)
                field = _compute_local_field(terms, occurrences, values, variable)
                uniform = draw_uniform(stream)
                logistic_noise = convert(log(uniform / (1 - uniform)), np.float64)
                is_high = field * field_scales < logistic_noise
                store(values, 2 * variable * LANES, where(is_high, ones, low_value))
                store(values, (2 * variable + 1) * LANES, where(is_high, low_value, ones))
