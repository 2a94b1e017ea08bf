"""The validated coefficients of a quadratic energy over spins or binary variables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from conca.inference.conditioning import check_binary_values
from conca.inference.precision import Magnitudes, is_well_conditioned, split_values
from conca.ising.graph.spin_graph import SpinGraph, compute_quadratic_energies
from conca.kernels.ising.edge_list import ENERGY_LANES, EdgeList, add_local_fields

_MAX_CHUNK_VALUES = 2**22  # bounds the memory of the transposed copy of the states


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """The energy offset + linear·x + Σ weight x[row] x[column], in the user's domain."""

    edges: EdgeList
    linear: np.ndarray
    offset: float
    #: Whether x is 0/1. Otherwise it is ±1.
    is_binary: bool

    @property
    def variable_count(self) -> int:
        """The length of a state."""
        return len(self.linear)

    @property
    def coupling_count(self) -> int:
        """The number of nonzero quadratic terms."""
        return len(self.edges.weights)

    @cached_property
    def magnitudes(self) -> Magnitudes:
        """Statistics of the linear and quadratic coefficients."""
        return Magnitudes.from_values(np.concatenate([self.linear, self.edges.weights]))

    @cached_property
    def is_well_conditioned(self) -> bool:
        """Whether plain float64 sums of the coefficients resolve the small ones."""
        return is_well_conditioned(np.concatenate([self.linear, self.edges.weights]))

    @cached_property
    def _split_models(self) -> list[QuadraticModel]:
        models = []
        for part in split_values(np.concatenate([[self.offset], self.linear, self.edges.weights])):
            edges = self.edges._replace(weights=part[1 + self.variable_count :])
            linear = part[1 : 1 + self.variable_count]
            models.append(QuadraticModel(edges, linear, float(part[0]), self.is_binary))
        return models

    def check_domain(self, values: np.ndarray, parameter: str) -> None:
        """Raise a `ParameterError` for `parameter` unless variables can take all `values`."""
        check_binary_values(parameter, values, 0 if self.is_binary else -1)

    def get_parts(self) -> list[QuadraticModel]:
        """Return models that sum to this one and that lose no term to rounding, largest first."""
        return [self] if self.is_well_conditioned else self._split_models

    def __neg__(self) -> QuadraticModel:
        edges = self.edges._replace(weights=-self.edges.weights)
        return QuadraticModel(edges, -self.linear, -self.offset, self.is_binary)

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the float64 energy of each row of `states`, without validating them."""
        first_part, *other_parts = self.get_parts()
        energies = first_part._sum_terms(states)
        for part in other_parts:
            energies += part._sum_terms(states)
        return energies

    def _sum_terms(self, states: np.ndarray) -> np.ndarray:
        if states.size <= _MAX_CHUNK_VALUES:
            return compute_quadratic_energies(self.edges, self.linear, self.offset, states)
        batch_count = 1 + _MAX_CHUNK_VALUES // (1 + self.variable_count) // ENERGY_LANES
        chunk_size = batch_count * ENERGY_LANES
        energies = np.empty(len(states))
        for start in range(0, len(states), chunk_size):
            chunk = slice(start, start + chunk_size)
            energies[chunk] = compute_quadratic_energies(
                self.edges, self.linear, self.offset, states[chunk]
            )
        return energies

    def to_spin_graph(self) -> SpinGraph:
        """Return the same energy over spins s, with x = (1 + s) / 2 for binary variables."""
        spin_count = self.variable_count
        edges = self.edges
        fields = self.linear
        offset = self.offset
        if self.is_binary:
            offset += float(fields.sum()) / 2 + float(edges.weights.sum()) / 4
            edges = edges._replace(weights=edges.weights / 4)
            fields = fields / 2
            add_local_fields(edges, np.ones(spin_count, np.int8), fields)
        field_indices = np.flatnonzero(fields).astype(np.uint32)
        if field_indices.size:
            ghost_indices = np.full(len(field_indices), spin_count, np.uint32)
            edges = EdgeList(
                np.concatenate([edges.rows, field_indices]),
                np.concatenate([edges.columns, ghost_indices]),
                np.concatenate([edges.weights, fields[field_indices]]),
            )
        return SpinGraph(spin_count, edges, offset)
