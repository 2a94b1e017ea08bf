"""The conversion of a dimod `ConstrainedQuadraticModel` to arrays.

dimod's public iterators yield one Python object per term, which takes seconds for a million terms.
This module reads the arrays that dimod's own file writer uses: `_iindices`, `_ilinear` and
`_iquadratic`.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import sparse
lazy import dimod

from conca.constrained.program import NO_PRODUCTS, Constraints, IntegerProgram, Products
from conca.ising.graph.coefficients import MAX_COEFFICIENT
from conca.utils.exceptions import ParameterError

MAX_VARIABLE_COUNT = 5 * 10**6
MAX_CONSTRAINT_COUNT = 5 * 10**6
MAX_TERM_COUNT = 10**8
#: The defaults of `ConstrainedQuadraticModel.check_feasible`.
ABSOLUTE_TOLERANCE = 1e-8
RELATIVE_TOLERANCE = 1e-6
#: An optimizer exploits any tolerance, and dimod's admits n = 5,000,005 for n == 5,000,000.
#: It is capped at `MAX_TOLERANCE` plus the relative rounding error of a long float64 sum.
MAX_TOLERANCE = 1e-3
RELATIVE_ROUNDING_ERROR = 1e-14


def convert_cqm(cqm: dimod.ConstrainedQuadraticModel) -> IntegerProgram:
    """Validate `cqm`, and return it with the same order of variables and constraints."""
    variable_count = len(cqm.variables)
    _check_size("variables", variable_count, MAX_VARIABLE_COUNT)
    _check_size("constraints", len(cqm.constraint_labels), MAX_CONSTRAINT_COUNT)
    _check_size("terms in its objective", cqm.objective.num_interactions, MAX_TERM_COUNT)
    lower, upper, is_spin = _read_domains(cqm)
    indices = cqm.objective._iindices()
    linear = np.zeros(variable_count)
    linear[indices] = cqm.objective._ilinear()
    terms = cqm.objective._iquadratic()
    offset = float(cqm.objective.offset)
    for values in (linear, terms["bias"], np.array([offset])):
        if (index := _find_invalid_value(values)) is not None:
            raise _create_value_error("the objective", values[index])
    quadratic = sparse.csr_array(
        (terms["bias"], (indices[terms["u"]], indices[terms["v"]])), (variable_count,) * 2
    )
    constraints = _read_constraints(cqm)
    _check_constraint_values(constraints, cqm.constraint_labels)
    return IntegerProgram(lower, upper, is_spin, offset, linear, quadratic, constraints)


def _check_size(noun: str, count: int, limit: int) -> None:
    if count > limit:
        raise ParameterError(
            "model", f"has {count:,} {noun}, above the limit of {limit:,}: decompose the problem"
        )


def _read_domains(cqm: dimod.ConstrainedQuadraticModel) -> tuple[np.ndarray, ...]:
    """Return the lower bounds, the upper bounds and the mask of the spins."""
    lower = np.zeros(len(cqm.variables))
    upper = np.ones(len(cqm.variables))
    is_spin = np.zeros(len(cqm.variables), bool)
    binary = dimod.BINARY
    for index, label in enumerate(cqm.variables):
        vartype = cqm.vartype(label)
        if vartype is binary:
            continue
        lower_bound = cqm.lower_bound(label)
        upper_bound = cqm.upper_bound(label)
        # Modeling tools write the objective's constant as a real variable that is fixed at 1.
        is_fixed_integer = lower_bound == upper_bound and lower_bound % 1 == 0
        if vartype is dimod.REAL and not (is_fixed_integer and abs(lower_bound) < 2**53):
            raise ParameterError(
                "model",
                f"has the real variable {label!r}, but only binary, spin and integer variables are "
                "supported: scale it to a dimod.Integer",
            )
        lower[index] = np.ceil(lower_bound)
        upper[index] = np.floor(upper_bound)
        is_spin[index] = vartype is dimod.SPIN
    return lower, upper, is_spin


def _read_constraints(cqm: dimod.ConstrainedQuadraticModel) -> Constraints:
    # Each of dimod's arrays references several objects that slow the garbage collector if kept.
    index_buffer = bytearray()
    coefficient_buffer = bytearray()
    indptr = [0]
    product_blocks = [NO_PRODUCTS]
    # For each row: the right-hand side, the offset, the sense, the weight and the exponent.
    scalars: list[float] = []
    product_count = 0
    sense_signs = {dimod.sym.Le: -1, dimod.sym.Eq: 0, dimod.sym.Ge: 1}
    for row, comparison in enumerate(map(cqm.constraints.__getitem__, cqm.constraint_labels)):
        expression = comparison.lhs
        indices = expression._iindices()
        index_buffer += indices.tobytes()
        coefficient_buffer += expression._ilinear().tobytes()
        indptr.append(indptr[-1] + len(indices))
        sign = sense_signs[type(comparison)]
        exponent = 2 if expression.penalty() == "quadratic" else 1
        scalars += (comparison.rhs, expression.offset, sign, expression.weight(), exponent)
        is_linear = expression.is_linear()
        if not is_linear:
            product_count += expression.num_interactions
        _check_size("terms in its constraints", indptr[-1] + product_count, MAX_TERM_COUNT)
        if not is_linear:
            terms = expression._iquadratic()
            rows = np.full(len(terms), row)
            product_blocks.append(
                Products(rows, indices[terms["u"]], indices[terms["v"]], terms["bias"])
            )
    right_sides, offsets, signs, weights, exponents = np.array(scalars, float).reshape(-1, 5).T
    matrix = sparse.csr_array(
        (np.frombuffer(coefficient_buffer), np.frombuffer(index_buffer, cqm.index_dtype), indptr),
        (len(signs), len(cqm.variables)),
    )
    matrix.eliminate_zeros()
    matrix.sort_indices()
    return Constraints(
        matrix,
        Products(*map(np.concatenate, zip(*product_blocks, strict=True))),
        lower=np.where(signs >= 0, right_sides - offsets, -np.inf),
        upper=np.where(signs <= 0, right_sides - offsets, np.inf),
        tolerances=_compute_tolerances(np.abs(right_sides)),
        weights=weights.copy(),
        is_squared=exponents == 2,
    )


def _compute_tolerances(magnitudes: np.ndarray) -> np.ndarray:
    """Return the tolerances for right-hand sides of `magnitudes`, which never exceed dimod's."""
    return np.minimum(
        ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * magnitudes,
        MAX_TOLERANCE + RELATIVE_ROUNDING_ERROR * magnitudes,
    )


def _check_constraint_values(constraints: Constraints, labels: Sequence[Hashable]) -> None:
    all_rows = np.arange(constraints.count)
    # An infinite right-hand side is valid only where it makes an inequality hold always.
    lower = np.where(constraints.lower == -np.inf, 0, constraints.lower)
    upper = np.where(constraints.upper == np.inf, 0, constraints.upper)
    for values, rows in (
        (constraints.matrix.data, constraints.entry_rows),
        (constraints.products.values, constraints.products.rows),
        (lower, all_rows),
        (upper, all_rows),
        (np.where(constraints.is_hard, 0, constraints.weights), all_rows),
    ):
        if (index := _find_invalid_value(values)) is not None:
            raise _create_value_error(f"constraint {labels[int(rows[index])]!r}", values[index])


def _find_invalid_value(values: np.ndarray) -> int | None:
    is_valid = np.abs(values) <= MAX_COEFFICIENT
    return None if is_valid.all() else int(is_valid.argmin())


def _create_value_error(location: str, value: float) -> ParameterError:
    return ParameterError(
        "model",
        f"has the value {value} in {location}: use finite numbers of magnitude at most "
        f"{MAX_COEFFICIENT:g}",
    )
