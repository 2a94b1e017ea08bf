"""The Ising model, which also represents QUBO and MaxCut problems."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy import dimod
lazy from scipy import sparse

from conca.inference.conditioning import parse_given
from conca.inference.results import Solution
from conca.io.model_file import SavedModel
from conca.ising.conditioned_model import ConditionedIsing, OutputDecoder
from conca.ising.graph.coefficients import (
    MatrixEntries,
    extract_upper_triangle,
    read_matrix,
    read_terms,
    read_vector,
    validate_entries,
    validate_values,
)
from conca.ising.graph.quadratic_model import QuadraticModel
from conca.ising.graph.spin_graph import canonicalize_edges
from conca.ising.labels import decode_label, encode_label
from conca.ising.metadata import ProblemMetadata
from conca.utils.exceptions import ParameterError
from conca.utils.validation import check_finite


class Ising:
    """A model over spins s of ±1 with the energy offset + h·s + Σ_{i<j} J_ij s_i s_j.

    This is dimod's sign convention, so a ferromagnet has J < 0. A model created from a QUBO takes
    and returns 0/1 instead of spins.

    Parameters
    ----------
    J : array-like or SciPy sparse array of shape (n, n)
        The couplings: upper-triangular or symmetric, with a zero diagonal. Each pair counts once
        in either form.
    h : float or array-like of shape (n,), optional
        The external fields; zero by default.
    offset : float, default 0
        The constant term.

    Attributes
    ----------
    variables : tuple or None
        The variable labels in the order of a state's entries, or None if there are no labels.
    source : ProblemMetadata or None
        How `read_problem` interpreted the file, or None for any other model.
    """

    coefficients: QuadraticModel
    variables: tuple[Hashable, ...] | None
    source: ProblemMetadata | None = None

    def __init__(
        self, J: ArrayLike | sparse.sparray, h: ArrayLike | None = None, offset: float = 0
    ) -> None:
        entries = read_matrix(J, "J")
        hint = "for the energy xᵀQx of a general matrix, use Ising.from_qubo"
        is_diagonal = entries.rows == entries.columns
        if is_diagonal.any():
            index = entries.rows[is_diagonal.argmax()]
            raise ParameterError(
                "J", f"has a nonzero diagonal at ({index}, {index}): pass fields as h or, {hint}"
            )
        entries = extract_upper_triangle(entries, "J", hint)
        fields = read_vector(h, entries.variable_count, "h")
        self.coefficients = _create_coefficients(entries, fields, offset, is_binary=False)
        self.variables = None

    @classmethod
    def from_qubo(
        cls, Q: ArrayLike | sparse.sparray | Mapping[Any, float], offset: float = 0
    ) -> Self:
        """Create the model with the energy offset + xᵀQx over 0/1 variables x.

        Parameters
        ----------
        Q : array-like, SciPy sparse array or mapping
            Any square matrix, or `{(u, v): coefficient}` with variable labels u and v.
            The key `(u,)` is a linear term, and `()` adds to the offset.
        offset : float, default 0
            The constant term.

        Returns
        -------
        Ising
        """
        if isinstance(Q, Mapping):
            offset = check_finite("offset", offset) + check_finite("Q[()]", Q.get((), 0))
        return cls.from_entries(read_terms(Q, "Q", has_linear_keys=True), offset, is_binary=True)

    @classmethod
    def from_maxcut(cls, graph: Any) -> Self:
        """Create the model whose energy is minus the weight of the cut between +1 and -1 spins.

        Parameters
        ----------
        graph : array-like, SciPy sparse array, mapping or NetworkX graph
            A symmetric or upper-triangular matrix, `{(u, v): weight}`, or an undirected graph
            whose edges have an optional "weight". Self-loops are ignored.

        Returns
        -------
        Ising
        """
        entries = read_terms(graph, "graph")
        if entries.variables is None:
            entries = extract_upper_triangle(entries, "graph", "a cut requires an undirected graph")
        return cls.from_cut_edges(entries)

    @classmethod
    def from_bqm(cls, bqm: dimod.BinaryQuadraticModel) -> Self:
        """Create the model with the energies, labels and variable domain of a dimod model.

        Parameters
        ----------
        bqm : dimod.BinaryQuadraticModel
            A model of either vartype.

        Returns
        -------
        Ising
        """
        if not hasattr(bqm, "to_numpy_vectors"):
            raise ParameterError(
                "bqm", f"must be a dimod BinaryQuadraticModel, got a {type(bqm).__name__}"
            )
        linear, (rows, columns, values), offset, labels = bqm.to_numpy_vectors(
            sort_labels=False, return_labels=True
        )
        entries = MatrixEntries(len(labels), rows, columns, values, tuple(labels))
        return cls.from_entries(
            validate_values(entries, "bqm"),
            float(offset),
            is_binary=bqm.vartype.name == "BINARY",
            linear=read_vector(linear, len(labels), "bqm.linear", labels),
        )

    @classmethod
    def from_entries(
        cls,
        entries: MatrixEntries,
        offset: float = 0,
        *,
        is_binary: bool,
        linear: np.ndarray | None = None,
    ) -> Self:
        """Create a model with one term per validated entry. `linear` defaults to the diagonal."""
        if linear is None:
            linear = entries.extract_diagonal()
        coefficients = _create_coefficients(entries, linear, offset, is_binary=is_binary)
        return cls._from_coefficients(coefficients, entries.variables)

    @classmethod
    def from_cut_edges(cls, entries: MatrixEntries) -> Self:
        """Create a MaxCut model with one edge per validated entry."""
        # An edge of weight w contributes -w (1 - s_i s_j) / 2.
        couplings = entries.values / 2
        offset = -float(couplings.sum(where=entries.rows != entries.columns))
        fields = np.zeros(entries.variable_count)
        return cls.from_entries(
            entries._replace(values=couplings), offset, is_binary=False, linear=fields
        )

    @classmethod
    def _from_coefficients(
        cls, coefficients: QuadraticModel, variables: tuple[Hashable, ...] | None
    ) -> Self:
        model = cls.__new__(cls)
        model.coefficients = coefficients
        model.variables = variables
        return model

    @property
    def n_variables(self) -> int:
        """The number of variables."""
        return self.coefficients.variable_count

    @property
    def values(self) -> tuple[int, int]:
        """The domain of a variable: (-1, 1), or (0, 1) for a QUBO."""
        return (0, 1) if self.coefficients.is_binary else (-1, 1)

    @property
    def J(self) -> sparse.csr_array:
        """The couplings of the model over spins, upper-triangular and of shape (n, n)."""
        return self._create_augmented_couplings()[:, :-1]

    @property
    def h(self) -> np.ndarray:
        """The external fields of the model over spins, of shape (n,)."""
        return self._create_augmented_couplings()[:, [-1]].toarray().ravel()

    @property
    def offset(self) -> float:
        """The constant term of the model over spins."""
        return self.coefficients.to_spin_graph().offset

    def __neg__(self) -> Self:
        """Return the model with the negated energy, whose minimum is this model's maximum."""
        return self._from_coefficients(-self.coefficients, self.variables)

    def __repr__(self) -> str:
        domain = "0/1 variables" if self.coefficients.is_binary else "spins"
        coupling_count = self.coefficients.coupling_count
        return f"<Ising: {self.n_variables:,} {domain}, {coupling_count:,} couplings>"

    def energy(self, states: ArrayLike | Mapping[Any, float]) -> Any:
        """Compute the energy of one state or of a batch of states.

        Parameters
        ----------
        states : array-like of shape (..., n), or mapping
            States with entries from `values`. A mapping gives the value of every variable.

        Returns
        -------
        float or ndarray of shape (...)
            The energies, in float64.
        """
        if isinstance(states, Mapping):
            states = parse_given(states, (self.n_variables,), self.variables)
        array = np.asarray(states)
        if array.shape[-1:] != (self.n_variables,):
            raise ParameterError(
                "states", f"has shape {array.shape}, expected (..., {self.n_variables})"
            )
        self.coefficients.check_domain(array, "states")
        batch_shape = array.shape[:-1]
        rows = array.reshape(math.prod(batch_shape), self.n_variables)
        return self.coefficients.compute_energies(rows).reshape(batch_shape)[()]

    def answer(self, solution: Solution) -> dict[str, Any]:
        """Convert a solution to JSON-serializable data, in the terms of the problem file.

        Parameters
        ----------
        solution : Solution
            A result of `minimize` for this model.

        Returns
        -------
        dict
            `value` (the objective), `state`, `feasible`, `violations`, `seconds`, `format`,
            `objective`, `sense`, `optimal`, `hits` and `restarts`, and `variables` if they have
            labels.
        """
        source = self.source or ProblemMetadata(format="", objective="energy", maximize=False)
        return source.describe_solution(solution)

    def condition_on(
        self, given: Any = None, *, output_decoder: OutputDecoder | None = None
    ) -> ConditionedIsing:
        """Return the model over the variables that `given` leaves free.

        `output_decoder` converts complete states to another family's encoding. It must be
        picklable, because restarts may run in other processes.
        """
        fixed_values = None
        if given is not None:
            fixed_values = parse_given(given, (self.n_variables,), self.variables)
            self.coefficients.check_domain(fixed_values[~np.isnan(fixed_values)], "given")
        return ConditionedIsing.from_coefficients(
            self.coefficients, self.variables, fixed_values, output_decoder
        )

    def to_saved(self) -> SavedModel:
        """Return the content of the model file. Its keys are fixed by the file format."""
        coefficients = self.coefficients
        arrays = {
            "heads": coefficients.edges.rows,
            "tails": coefficients.edges.columns,
            "weights": coefficients.edges.weights,
            "linear": coefficients.linear,
        }
        settings: dict[str, Any] = {
            "constant": coefficients.offset,
            "binary": coefficients.is_binary,
            "variables": None,
            "source": None,
        }
        if self.variables is not None:
            settings["variables"] = [encode_label(label) for label in self.variables]
        if self.source is not None:
            settings["source"] = {
                "format": self.source.format,
                "objective": self.source.objective,
                "maximize": self.source.maximize,
            }
        return SavedModel(arrays, settings)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Validate the content of a model file, and return its model."""
        arrays = saved.arrays
        settings = saved.settings
        variable_count = len(arrays["linear"])
        variables = settings["variables"]
        if variables is not None:
            variables = tuple(map(decode_label, variables))
        entries = MatrixEntries(
            variable_count, arrays["heads"], arrays["tails"], arrays["weights"], variables
        )
        model = cls.from_entries(
            validate_entries(entries, "the saved model"),
            settings["constant"],
            is_binary=settings["binary"],
            linear=read_vector(arrays["linear"], variable_count, "the saved model"),
        )
        source = settings["source"]
        if source:
            model.source = ProblemMetadata(
                source["format"], source["objective"], source["maximize"]
            )
        return model

    def _create_augmented_couplings(self) -> sparse.csr_array:
        """Return `J` with `h` as an additional last column."""
        graph = self.coefficients.to_spin_graph()
        rows, columns, weights = graph.edges
        shape = (graph.spin_count, graph.spin_count + 1)
        return sparse.csr_array((weights, (rows, columns)), shape=shape)


def _create_coefficients(
    entries: MatrixEntries, linear: np.ndarray, offset: float, *, is_binary: bool
) -> QuadraticModel:
    """Return the model whose couplings are the off-diagonal `entries`."""
    variable_count, rows, columns, values, _ = entries
    edges = canonicalize_edges(variable_count, rows, columns, values)
    return QuadraticModel(edges, linear, check_finite("offset", offset), is_binary)
