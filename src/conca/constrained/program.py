"""An integer program with a quadratic objective and quadratic constraints, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse


class Products(NamedTuple):
    """Term k adds `values[k] * x[firsts[k]] * x[seconds[k]]` to constraint `rows[k]`."""

    rows: np.ndarray
    firsts: np.ndarray
    seconds: np.ndarray
    values: np.ndarray

    def select_terms(self, mask: np.ndarray) -> Products:
        return Products(self.rows[mask], self.firsts[mask], self.seconds[mask], self.values[mask])


NO_PRODUCTS = Products(np.empty(0, int), np.empty(0, int), np.empty(0, int), np.empty(0))


@dataclass(frozen=True, eq=False)
class Constraints:
    """Row r requires `lower[r]` <= activity <= `upper[r]`, to within `tolerances[r]`.

    Its activity is `matrix[r] @ x` plus its `products`.
    """

    matrix: sparse.csr_array
    products: Products
    lower: np.ndarray
    upper: np.ndarray
    tolerances: np.ndarray
    #: The penalty per unit of violation; infinite for a hard constraint.
    weights: np.ndarray
    #: Whether a soft constraint's penalty applies to the square of its violation.
    is_squared: np.ndarray

    @property
    def count(self) -> int:
        return len(self.lower)

    @cached_property
    def is_hard(self) -> np.ndarray:
        return np.isinf(self.weights)

    @cached_property
    def is_hard_linear(self) -> np.ndarray:
        return self.is_hard & (np.bincount(self.products.rows, minlength=self.count) == 0)

    @cached_property
    def entry_rows(self) -> np.ndarray:
        """The row of each stored entry of `matrix`."""
        return np.repeat(np.arange(self.count), np.diff(self.matrix.indptr))

    @cached_property
    def is_cardinality(self) -> np.ndarray:
        """Whether each row is a hard constraint on the plain sum of its variables."""
        return self.is_hard_linear & (self.sum_entries(self.matrix.data != 1) == 0)

    def sum_entries(self, values: np.ndarray) -> np.ndarray:
        """Return each row's sum of `values`, which has one value per stored entry of `matrix`."""
        return np.bincount(self.entry_rows, values, self.count)

    def get_variables(self, row: int) -> np.ndarray:
        """Return the variables that have a linear coefficient in `row`."""
        return self.matrix.indices[self.matrix.indptr[row] : self.matrix.indptr[row + 1]]

    def compute_violations(self, states: np.ndarray) -> np.ndarray:
        """Return violations of shape (state_count, count), which are 0 within the tolerances."""
        columns = np.ascontiguousarray(states.T, np.float64)
        activities = self.matrix @ columns
        rows, firsts, seconds, values = self.products
        if len(rows):
            term_matrix = sparse.coo_array(
                (values, (rows, np.arange(len(rows)))), (self.count, len(rows))
            )
            activities += term_matrix @ (columns[firsts] * columns[seconds])
        violations = np.maximum(self.lower - activities.T, activities.T - self.upper)
        return np.where(violations > self.tolerances, violations, 0.0)

    def select_rows(self, mask: np.ndarray) -> Constraints:
        if mask.all():
            return self
        products = self.products.select_terms(mask[self.products.rows])
        new_rows = np.cumsum(mask) - 1
        return Constraints(
            self.matrix[mask],
            products._replace(rows=new_rows[products.rows]),
            self.lower[mask],
            self.upper[mask],
            self.tolerances[mask],
            self.weights[mask],
            self.is_squared[mask],
        )


class Evaluation(NamedTuple):
    """Arrays with one value per state."""

    #: The objective plus the penalties of the soft constraints.
    objectives: np.ndarray
    #: The sum of the violations of the hard constraints.
    violations: np.ndarray

    @property
    def energies(self) -> np.ndarray:
        """`objectives`, with infinity for the infeasible states."""
        return np.where(self.violations > 0, np.inf, self.objectives)


@dataclass(frozen=True, eq=False)
class IntegerProgram:
    """Minimize offset + linear·x + xᵀ quadratic x over integers `lower` <= x <= `upper`."""

    lower: np.ndarray
    upper: np.ndarray
    #: A spin has the bounds -1 and 1, and excludes 0.
    is_spin: np.ndarray
    offset: float
    linear: np.ndarray
    quadratic: sparse.csr_array
    constraints: Constraints

    @property
    def variable_count(self) -> int:
        return len(self.linear)

    @property
    def term_count(self) -> int:
        """The number of values that an evaluation reads."""
        constraints = self.constraints
        constraint_size = constraints.count + constraints.matrix.nnz + len(constraints.products[0])
        return self.variable_count + self.quadratic.nnz + constraint_size

    @cached_property
    def is_binary(self) -> bool:
        return bool((self.lower == 0).all() and (self.upper == 1).all())

    def fix_variables(self, fixed_values: np.ndarray) -> IntegerProgram:
        """Return the program whose bounds equal `fixed_values` wherever that is not NaN."""
        is_free = np.isnan(fixed_values)
        return replace(
            self,
            lower=np.where(is_free, self.lower, fixed_values),
            upper=np.where(is_free, self.upper, fixed_values),
        )

    def evaluate_states(self, states: np.ndarray) -> Evaluation:
        """Evaluate the rows of `states` in float64."""
        columns = np.ascontiguousarray(states.T, np.float64)
        gradients = self.quadratic @ columns + self.linear[:, None]
        objectives = self.offset + np.einsum("is,is->s", gradients, columns)
        constraints = self.constraints
        violations = constraints.compute_violations(columns.T)
        if not constraints.is_hard.all():
            is_soft = ~constraints.is_hard
            exponents = np.where(constraints.is_squared[is_soft], 2, 1)
            penalties = violations[:, is_soft] ** exponents * constraints.weights[is_soft]
            objectives += penalties.sum(axis=1)
            violations = violations[:, constraints.is_hard]
        return Evaluation(objectives, violations.sum(axis=1))
