"""The Potts model, which also represents dimod's discrete quadratic models."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
lazy import dimod

from conca.inference.conditioning import parse_given
from conca.io.model_file import SavedModel
from conca.ising.labels import decode_label, encode_label
from conca.potts.coefficients import PottsCoefficients
from conca.potts.conditioned_model import ConditionedPotts, check_state_values
from conca.potts.parsing import (
    UnitPairs,
    create_coefficients,
    parse_dense_model,
    parse_sparse_model,
    read_array,
)
from conca.utils.exceptions import ParameterError


class Potts:
    """A model over categorical variables with the energy offset + Σ h_i(x_i) + Σ J_ij(x_i, x_j).

    Variable i takes the integers from 0 to q_i - 1, and the second sum is over pairs i < j. The
    sign is that of `Ising`, so a ferromagnet has J_ij = -identity.

    Parameters
    ----------
    J : array-like of shape (n, n, q, q), or mapping
        The couplings. An array is upper-triangular in its first two axes, or symmetric, with
        `J[j, i]` the transpose of `J[i, j]`; each pair counts once in either form. A mapping is
        `{(u, v): array of shape (q_u, q_v)}`, with indices or other labels as variables.
    h : array-like of shape (n, q) or (q,), or mapping, optional
        The fields; zero by default. If `J` is a mapping, `h` may be `{u: array of shape (q_u,)}`.
    offset : float, default 0
        The constant term.

    Attributes
    ----------
    variables : tuple or None
        The variable labels in the order of a state's entries, or None if they are indices.
    """

    coefficients: PottsCoefficients
    variables: tuple[Hashable, ...] | None

    def __init__(
        self,
        J: ArrayLike | Mapping[Any, ArrayLike],
        h: ArrayLike | Mapping[Any, ArrayLike] | None = None,
        offset: float = 0,
    ) -> None:
        if isinstance(J, Mapping):
            self.coefficients, self.variables = parse_sparse_model(J, h, offset)
        else:
            self.coefficients, self.variables = parse_dense_model(J, h, offset)

    @classmethod
    def from_dqm(cls, dqm: dimod.DiscreteQuadraticModel) -> Self:
        """Create the model with the energies and labels of a dimod model.

        Parameters
        ----------
        dqm : dimod.DiscreteQuadraticModel
            Its variables may have different numbers of cases. States are case indices.

        Returns
        -------
        Potts
        """
        if not hasattr(dqm, "num_cases"):
            raise ParameterError(
                "dqm", f"must be a dimod DiscreteQuadraticModel, got a {type(dqm).__name__}"
            )
        vectors = dqm.to_numpy_vectors(return_offset=True)
        rows, columns, weights = vectors.quadratic
        fields = read_array(vectors.linear_biases, "dqm's linear biases")
        coefficients = create_coefficients(
            np.diff(vectors.case_starts.astype(np.int64), append=len(fields)),
            fields,
            UnitPairs(rows, columns, read_array(weights, "dqm's quadratic biases")),
            float(vectors.offset),
        )
        return cls.from_coefficients(coefficients, tuple(vectors.labels))

    @classmethod
    def from_coefficients(
        cls, coefficients: PottsCoefficients, variables: tuple[Hashable, ...] | None = None
    ) -> Self:
        """Create a model that shares the validated `coefficients`."""
        model = cls.__new__(cls)
        model.coefficients = coefficients
        model.variables = variables
        return model

    @property
    def n_variables(self) -> int:
        """The number of variables."""
        return self.coefficients.variable_count

    @property
    def n_states(self) -> np.ndarray:
        """The number of states of each variable, of shape (n,)."""
        return self.coefficients.state_counts.copy()

    @property
    def J(self) -> np.ndarray:
        """The symmetric couplings, of shape (n, n, q, q), padded with zeros to the largest q."""
        matrix = sparse.coo_array(self.coefficients.couplings)
        variables, values = np.nonzero(self._is_valid_state)
        state_count = self.coefficients.max_state_count
        blocks = np.zeros((self.n_variables, self.n_variables, state_count, state_count))
        rows, columns = matrix.coords
        blocks[variables[rows], variables[columns], values[rows], values[columns]] = matrix.data
        return blocks

    @property
    def h(self) -> np.ndarray:
        """The fields, of shape (n, q), padded with zeros to the largest q."""
        fields = np.zeros(self._is_valid_state.shape)
        fields[self._is_valid_state] = self.coefficients.fields
        return fields

    @property
    def offset(self) -> float:
        """The constant term."""
        return self.coefficients.offset

    @property
    def _is_valid_state(self) -> np.ndarray:
        return np.arange(self.coefficients.max_state_count) < self.n_states[:, None]

    def __neg__(self) -> Self:
        """Return the model with the negated energy, whose minimum is this model's maximum."""
        return self.from_coefficients(-self.coefficients, self.variables)

    def __repr__(self) -> str:
        state_count = self.coefficients.max_state_count
        bound = "" if np.all(self.n_states == state_count) else "up to "
        return f"<Potts: {self.n_variables:,} variables of {bound}{state_count:,} states>"

    def energy(self, states: ArrayLike | Mapping[Any, int]) -> Any:
        """Compute the energy of one state or of a batch of states.

        Parameters
        ----------
        states : array-like of shape (..., n), or mapping
            Integers from 0 to q_i - 1. A mapping gives the value of every variable.

        Returns
        -------
        float or ndarray of shape (...)
            The energies, in float64.
        """
        if isinstance(states, Mapping):
            states = parse_given(states, (self.n_variables,), self.variables, "states")
        array = np.asarray(states)
        if array.shape[-1:] != (self.n_variables,):
            raise ParameterError(
                "states", f"has shape {array.shape}, expected (..., {self.n_variables})"
            )
        check_state_values("states", array, self.coefficients.state_counts, self.variables)
        batch_shape = array.shape[:-1]
        rows = array.reshape(math.prod(batch_shape), self.n_variables)
        return self.coefficients.compute_energies(rows).reshape(batch_shape)[()]

    def condition_on(self, given: Any = None) -> ConditionedPotts:
        """Return the model over the variables that `given` leaves free."""
        return ConditionedPotts.from_coefficients(self.coefficients, self.variables, given)

    def to_saved(self) -> SavedModel:
        """Return the content of the model file. Its keys are fixed by the file format."""
        triangle = sparse.triu(self.coefficients.couplings, format="coo")
        arrays = {
            "state_counts": self.coefficients.state_counts,
            "fields": self.coefficients.fields,
            "rows": triangle.row.astype(np.int32),
            "columns": triangle.col.astype(np.int32),
            "weights": triangle.data,
        }
        labels = None if self.variables is None else list(map(encode_label, self.variables))
        return SavedModel(arrays, {"offset": self.offset, "variables": labels})

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Validate the content of a model file, and return its model."""
        arrays = saved.arrays
        weights = read_array(arrays["weights"], "the saved couplings")
        coefficients = create_coefficients(
            arrays["state_counts"],
            read_array(arrays["fields"], "the saved fields"),
            UnitPairs(arrays["rows"], arrays["columns"], weights),
            saved.settings["offset"],
        )
        labels = saved.settings["variables"]
        if labels is None:
            return cls.from_coefficients(coefficients)
        if len(labels) != coefficients.variable_count:
            raise ValueError(
                f"the saved model has {len(labels)} labels, expected {coefficients.variable_count}"
            )
        return cls.from_coefficients(coefficients, tuple(map(decode_label, labels)))
