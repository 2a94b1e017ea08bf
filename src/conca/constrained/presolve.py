"""The reduction of a program to its free variables and its effective constraints."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from conca.constrained.program import Constraints, IntegerProgram

_MAX_PROPAGATION_ROUNDS = 12
_RELATIVE_ROUNDING_ERROR = 2e-15  # of a sum, relative to the sum of its absolute terms
_MAX_INTEGER_ROUNDING = 1e-3  # an integer row's bound is never rounded outward by more than this


class _ActivityRange(NamedTuple):
    minimum: np.ndarray
    maximum: np.ndarray


@dataclass(frozen=True, eq=False)
class VariableMap:
    """Original variable `indices[k]` is its entry of `shifts` plus `scales[k]` times variable k.

    Each other original variable is fixed at its entry of `shifts`.
    """

    indices: np.ndarray
    scales: np.ndarray
    shifts: np.ndarray

    def expand_states(self, states: np.ndarray) -> np.ndarray:
        """Return the float64 values of the original variables, for each row of `states`."""
        values = np.tile(self.shifts, (len(states), 1))
        values[:, self.indices] += states * self.scales
        return values

    def reduce_state(self, values: np.ndarray) -> np.ndarray:
        return (values - self.shifts)[self.indices] / self.scales


class Presolved(NamedTuple):
    #: It has no spins and no fixed variables, and each two-valued variable is 0/1.
    program: IntegerProgram
    variable_map: VariableMap
    is_proven_infeasible: bool


def presolve_program(program: IntegerProgram, order: np.ndarray | None = None) -> Presolved:
    """Tighten the bounds, and renumber the free variables in `order`."""
    tightened = _tighten_bounds(program)
    bounded = tightened or program
    variable_map = _create_variable_map(bounded, order)
    reduced = _substitute_variables(bounded, variable_map)
    constraints = _normalize_rows(reduced.constraints)
    minimum, maximum = _compute_activity_range(constraints, reduced.lower, reduced.upper)
    can_be_violated = (minimum < constraints.lower) | (maximum > constraints.upper)
    is_constant = minimum == maximum
    is_effective = can_be_violated & ~(is_constant & constraints.is_hard)
    is_effective[constraints.products.rows] = True
    reduced = replace(reduced, constraints=constraints.select_rows(is_effective))
    is_infeasible = tightened is None or _has_indivisible_row(reduced.constraints)
    return Presolved(reduced, variable_map, is_infeasible)


def _has_indivisible_row(constraints: Constraints) -> bool:
    """Return whether a hard integer row's bounds exclude all multiples of its coefficients' GCD."""
    data = constraints.matrix.data
    is_integer = (data == np.rint(data)) & (np.abs(data) < 2**53)
    is_bounded = np.isfinite(constraints.upper - constraints.lower)
    is_candidate = constraints.is_hard_linear & (constraints.sum_entries(~is_integer) == 0)
    rows = constraints.select_rows(is_candidate & is_bounded)
    divisors = np.zeros(rows.count, np.int64)
    np.gcd.at(divisors, rows.entry_rows, rows.matrix.data.astype(np.int64))
    return bool((rows.upper - rows.upper % np.maximum(divisors, 1) < rows.lower).any())


def _compute_activity_range(
    constraints: Constraints, lower: np.ndarray, upper: np.ndarray
) -> _ActivityRange:
    """Return the extremes of each row's linear terms within the variables' bounds."""
    matrix = constraints.matrix
    at_lower = matrix.data * lower[matrix.indices]
    at_upper = matrix.data * upper[matrix.indices]
    return _ActivityRange(
        constraints.sum_entries(np.minimum(at_lower, at_upper)),
        constraints.sum_entries(np.maximum(at_lower, at_upper)),
    )


def _tighten_bounds(program: IntegerProgram) -> IntegerProgram | None:
    """Propagate the hard linear constraints. Return None if they admit no state."""
    constraints = program.constraints.select_rows(program.constraints.is_hard_linear)
    variables = constraints.matrix.indices
    coefficients = constraints.matrix.data
    rows = constraints.entry_rows
    units = np.where(program.is_spin, 2.0, 1.0)[variables]
    lower = program.lower.copy()
    upper = program.upper.copy()
    for _ in range(_MAX_PROPAGATION_ROUNDS):
        minimum, maximum = _compute_activity_range(constraints, lower, upper)
        at_lower = np.abs(coefficients * lower[variables])
        at_upper = np.abs(coefficients * upper[variables])
        previous_width = np.subtract(upper, lower)
        spans = np.abs(coefficients) * previous_width[variables]
        new_lower = lower.copy()
        new_upper = upper.copy()
        for slacks, is_from_lower in (
            (constraints.upper - minimum, coefficients > 0),
            (maximum - constraints.lower, coefficients < 0),
        ):
            magnitudes = constraints.sum_entries(np.where(is_from_lower, at_lower, at_upper))
            slacks += constraints.tolerances + _RELATIVE_ROUNDING_ERROR * magnitudes
            if (slacks < 0).any():
                return None
            entries = np.flatnonzero(slacks[rows] < spans)
            distances = slacks[rows[entries]] / np.abs(coefficients[entries])
            distances = np.floor(distances / units[entries]) * units[entries]
            indices = variables[entries]
            is_capped = is_from_lower[entries]
            np.minimum.at(new_upper, indices[is_capped], (lower[indices] + distances)[is_capped])
            np.maximum.at(new_lower, indices[~is_capped], (upper[indices] - distances)[~is_capped])
        lower = new_lower
        upper = new_upper
        if (lower > upper).any():
            return None
        if np.array_equal(upper - lower, previous_width):
            break
    return replace(program, lower=lower, upper=upper)


def _create_variable_map(program: IntegerProgram, order: np.ndarray | None) -> VariableMap:
    widths = program.upper - program.lower
    indices = np.flatnonzero(widths) if order is None else order[widths[order] > 0]
    # A wide range is shifted to its point nearest to 0, so that no coefficient loses precision.
    nearest_values = np.clip(0, program.lower, program.upper)
    shifts = np.where(program.is_spin | (widths <= 1), program.lower, nearest_values)
    return VariableMap(indices, np.where(program.is_spin, 2.0, 1.0)[indices], shifts)


def _substitute_variables(program: IntegerProgram, variable_map: VariableMap) -> IntegerProgram:
    indices = variable_map.indices
    shifts = variable_map.shifts
    lower = variable_map.reduce_state(program.lower)
    upper = variable_map.reduce_state(program.upper)
    is_spin = np.zeros(len(indices), bool)
    if np.array_equal(indices, np.arange(program.variable_count)) and not shifts.any():
        return replace(program, lower=lower, upper=upper, is_spin=is_spin)

    shape = (program.variable_count, len(indices))
    basis = sparse.csr_array((variable_map.scales, (indices, np.arange(len(indices)))), shape)
    shifted_fields = program.quadratic @ shifts
    offset = program.offset + float((program.linear + shifted_fields) @ shifts)
    linear = (program.linear + shifted_fields + shifts @ program.quadratic) @ basis
    quadratic = basis.T.tocsr() @ program.quadratic @ basis
    constraints = _substitute_in_constraints(program.constraints, variable_map, basis)
    return IntegerProgram(lower, upper, is_spin, offset, linear, quadratic, constraints)


def _substitute_in_constraints(
    constraints: Constraints, variable_map: VariableMap, basis: sparse.csr_array
) -> Constraints:
    shifts = variable_map.shifts
    matrix = constraints.matrix
    constants = matrix @ shifts
    products = constraints.products
    rows, firsts, seconds, values = products
    if len(rows):
        constants += np.bincount(rows, values * shifts[firsts] * shifts[seconds], constraints.count)
        for variables, others in ((firsts, seconds), (seconds, firsts)):
            matrix = matrix + sparse.csr_array(
                (values * shifts[others], (rows, variables)), matrix.shape
            )
        scales = basis.sum(axis=1)
        new_indices = np.zeros(len(shifts), int)
        new_indices[variable_map.indices] = np.arange(len(variable_map.indices))
        products = products._replace(
            firsts=new_indices[firsts],
            seconds=new_indices[seconds],
            values=values * scales[firsts] * scales[seconds],
        )
        products = products.select_terms(products.values != 0)
    matrix = matrix @ basis
    matrix.sort_indices()
    return replace(
        constraints,
        matrix=matrix,
        products=products,
        lower=constraints.lower - constants,
        upper=constraints.upper - constants,
    )


def _normalize_rows(constraints: Constraints) -> Constraints:
    """Scale hard rows of equal coefficients to plain sums, and fold the tolerances into the bounds.

    An integer row gets integer bounds, so the search never exploits a large tolerance.
    """
    matrix = constraints.matrix
    rows = constraints.entry_rows
    divisors = np.ones(constraints.count)
    divisors[rows] = matrix.data
    is_uniform = constraints.sum_entries(matrix.data != divisors[rows]) == 0
    divisors[~(is_uniform & constraints.is_hard_linear)] = 1
    data = matrix.data / divisors[rows]
    lower = np.where(divisors > 0, constraints.lower, constraints.upper) / divisors
    upper = np.where(divisors > 0, constraints.upper, constraints.lower) / divisors

    is_integer = constraints.sum_entries(data != np.rint(data)) == 0
    products = constraints.products
    is_integer[products.rows[products.values != np.rint(products.values)]] = False
    margins = np.where(constraints.is_hard, constraints.tolerances / np.abs(divisors) / 2, 0)
    is_rounded = is_integer & constraints.is_hard
    margins[is_rounded] = np.minimum(margins[is_rounded], _MAX_INTEGER_ROUNDING)
    return replace(
        constraints,
        matrix=sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape),
        lower=np.where(is_rounded, np.ceil(lower - margins), lower - margins),
        upper=np.where(is_rounded, np.floor(upper + margins), upper + margins),
        tolerances=np.zeros(constraints.count),
    )
