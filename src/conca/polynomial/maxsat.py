"""Weighted partial MaxSAT."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from conca.inference.conditioning import check_binary_values, parse_given
from conca.inference.results import Solution
from conca.ising.graph.coefficients import MAX_COEFFICIENT, MAX_VARIABLES
from conca.ising.metadata import ProblemMetadata
from conca.kernels.polynomial.terms import Terms
from conca.polynomial.conditioned_model import ConditionedPartialMaxSat, ConditionedPolynomial
from conca.polynomial.term_sum import MAX_LITERAL_COUNT, TermSum, create_indptr
from conca.utils.exceptions import ParameterError
from conca.utils.validation import check_integer, check_limit

_DEFAULT_METADATA = ProblemMetadata(format="", objective="violated weight", maximize=False)


class MaxSat:
    """A formula over 0/1 variables, whose energy is the total weight of its violated soft clauses.

    Variable v of the clauses is entry v - 1 of a state.

    Parameters
    ----------
    clauses : sequence of sequences of int
        Each clause is a disjunction of literals, as in DIMACS: v for "variable v is 1" and -v for
        "variable v is 0", with v from 1.
    weights : array-like of shape (n_clauses,), optional
        Non-negative weights; 1 by default. An infinite weight makes a clause hard, and
        `Solution.violations` has the index of each violated hard clause.
    n_variables : int, optional
        The number of variables; by default the highest one in `clauses`.

    Attributes
    ----------
    source : ProblemMetadata or None
        How `read_problem` interpreted the file, or None for any other model.
    """

    source: ProblemMetadata | None = None

    def __init__(
        self,
        clauses: Iterable[Sequence[int]],
        weights: ArrayLike | None = None,
        n_variables: int | None = None,
    ) -> None:
        try:
            clauses = list(clauses)
            lengths = np.array([len(clause) for clause in clauses], np.int64)
            literals = np.array([0, *itertools.chain.from_iterable(clauses)])[1:]
        except (TypeError, ValueError) as error:
            raise ParameterError(
                "clauses", f"must contain sequences of integers: {error}"
            ) from None
        self._set_clauses(literals, lengths, weights, n_variables)

    @classmethod
    def from_literals(
        cls, literals: np.ndarray, lengths: np.ndarray, weights: np.ndarray, n_variables: int | None
    ) -> Self:
        """Create a formula from the concatenated `literals` of clauses with these `lengths`."""
        formula = cls.__new__(cls)
        formula._set_clauses(literals, lengths, weights, n_variables)
        return formula

    def _set_clauses(
        self,
        literals: np.ndarray,
        lengths: np.ndarray,
        weights: ArrayLike | None,
        n_variables: int | None,
    ) -> None:
        check_limit("the number of literals", len(literals), MAX_LITERAL_COUNT)
        if literals.dtype.kind != "i" or not literals.all():
            found = "0" if literals.dtype.kind == "i" else f"values of dtype {literals.dtype}"
            raise ParameterError("clauses", f"must contain only nonzero integers, got {found}")
        max_variable = int(np.abs(literals).max(initial=0))
        variable_count = check_integer(
            "n_variables",
            max_variable if n_variables is None else n_variables,
            minimum=max_variable,
            maximum=MAX_VARIABLES,
        )
        clause_weights = _validate_weights(weights, len(lengths))
        self._is_hard = np.isinf(clause_weights)
        terms = _negate_clauses(literals, lengths, np.where(self._is_hard, 1, clause_weights))
        self._term_sum = TermSum(variable_count, terms, is_spin=False)

    @property
    def n_variables(self) -> int:
        """The number of variables."""
        return self._term_sum.variable_count

    @property
    def n_clauses(self) -> int:
        """The number of hard and soft clauses."""
        return self._term_sum.term_count

    def __repr__(self) -> str:
        return f"<MaxSat: {self.n_variables:,} variables, {self.n_clauses:,} clauses>"

    def energy(self, states: ArrayLike) -> Any:
        """Compute the total weight of the violated soft clauses.

        Parameters
        ----------
        states : array-like of shape (..., n_variables)
            States of 0 and 1.

        Returns
        -------
        float or ndarray of shape (...)
            The energies, in float64. Hard clauses do not count.
        """
        array = np.asarray(states)
        if array.shape[-1:] != (self.n_variables,):
            raise ParameterError(
                "states", f"has shape {array.shape}, expected (..., {self.n_variables})"
            )
        check_binary_values("states", array, 0)
        rows = array.reshape(math.prod(array.shape[:-1]), self.n_variables)
        energies = self._term_sum.select_terms(~self._is_hard).compute_energies(rows)
        return energies.reshape(array.shape[:-1])[()]

    def answer(self, solution: Solution) -> dict[str, Any]:
        """Convert a solution to JSON-serializable data, as `Ising.answer` does.

        Parameters
        ----------
        solution : Solution
            A result of `minimize` for this model.

        Returns
        -------
        dict
        """
        return (self.source or _DEFAULT_METADATA).describe_solution(solution)

    def condition_on(self, given: Any = None) -> ConditionedPolynomial | ConditionedPartialMaxSat:
        """Return the formula over the variables that `given` leaves free."""
        fixed_values = parse_given(given, (self.n_variables,))
        check_binary_values("given", fixed_values[~np.isnan(fixed_values)], 0)
        free_terms = self._term_sum.fix_variables(fixed_values)
        if self._is_hard.any():
            return ConditionedPartialMaxSat(free_terms, None, fixed_values, self._is_hard)
        return ConditionedPolynomial(free_terms, None, fixed_values)


def _validate_weights(weights: ArrayLike | None, clause_count: int) -> np.ndarray:
    if weights is None:
        return np.ones(clause_count)
    try:
        array = np.array(weights, np.float64)
    except (TypeError, ValueError) as error:
        raise ParameterError("weights", f"must contain only numbers: {error}") from None
    if array.shape != (clause_count,):
        raise ParameterError("weights", f"has shape {array.shape}, expected ({clause_count},)")
    is_valid = (array >= 0) & ((array <= MAX_COEFFICIENT) | np.isinf(array))
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise ParameterError(
            "weights",
            f"is {array[index]:g} at index {index}, expected a number from 0 to "
            f"{MAX_COEFFICIENT:g}, or infinity for a hard clause",
        )
    return array


def _negate_clauses(literals: np.ndarray, lengths: np.ndarray, weights: np.ndarray) -> Terms:
    """Return one term per clause that is nonzero where the clause is violated.

    Repeated literals are merged, and a clause with both literals of a variable gets weight zero.
    """
    negations = 2 * (np.abs(literals).astype(np.int64) - 1) + (literals > 0)
    keys = np.sort(np.repeat(np.arange(len(lengths)), lengths) << 32 | negations)
    keys = keys[np.diff(keys, prepend=-1) != 0]
    clause_indices = keys >> 32
    is_tautology = np.zeros(len(lengths), bool)
    is_tautology[clause_indices[np.diff(keys >> 1, prepend=-1) == 0]] = True
    keys = keys[~is_tautology[clause_indices]]
    indptr = create_indptr(np.bincount(keys >> 32, minlength=len(lengths)))
    return Terms(indptr, keys.astype(np.uint32), np.where(is_tautology, 0.0, weights))
