"""An Ising model over its free variables, as the inference algorithms see it."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy import torch

from conca.inference.conditioning import parse_initial_state
from conca.inference.energy_enumeration import EnergyEnumeration
from conca.inference.protocols import ChainFactory, Optimizer, SupportsOptimization
from conca.ising.graph.clipping import clip_dominant_edges, clip_penalties
from conca.ising.graph.enumeration import SpinEnumerator, estimate_enumeration_cost
from conca.ising.graph.quadratic_model import QuadraticModel
from conca.ising.graph.spin_graph import SpinGraph
from conca.ising.labels import compute_canonical_order
from conca.ising.numba_backend import NumbaBackend
from conca.ising.solvers.optimizers import SpinProblem
from conca.kernels.ising.edge_list import add_local_fields
from conca.runtime.budget import Budget
lazy from conca.ising.torch_backend import TorchBackend

#: Converts complete states, int8 of shape (state_count, n_variables), to the caller's encoding.
type OutputDecoder = Callable[[np.ndarray], np.ndarray]
#: Converts one state in the caller's encoding to the values of all variables, NaN where omitted.
type InputEncoder = Callable[[Any], np.ndarray]

_NEGLIGIBLE_LOG_WEIGHT = 60.0  # clipped penalties leave their states this much less probable
_EXACT_INFERENCE_PASSES = 5  # the cost of log Z or exact sampling, relative to one enumeration
_RELATIVE_ROUNDING_ERROR = 1e-15  # of a float64 local field


class SpinBackend(Protocol):
    """The implementation of chains and optimizers: `NumbaBackend` or `TorchBackend`."""

    @property
    def is_thread_safe(self) -> bool:
        """Whether chains and restarts should run on several threads."""

    @property
    def optimizer_names(self) -> tuple[str, ...]:
        """The methods that `create_optimizer` accepts."""

    def create_chain_factory(self, graph: SpinGraph, temperature: float) -> ChainFactory:
        """Return the factory of chains at `temperature`."""

    def create_optimizer(self, problem: SpinProblem, method: str) -> Optimizer:
        """Return the optimizer for `method`."""


class VariableMapping(NamedTuple):
    """Variable i is `signs[i]` times spin `spin_indices[i]`. The last entry is the ghost spin.

    A fixed variable maps to the ghost spin, with its value as the sign.
    """

    spin_indices: np.ndarray
    signs: np.ndarray

    @classmethod
    def from_fixed_values(
        cls, fixed_values: np.ndarray, order: np.ndarray | None
    ) -> VariableMapping:
        """Number the variables at which `fixed_values` is NaN, in `order` if it is given."""
        is_free = np.isnan(fixed_values)
        free_indices = np.flatnonzero(is_free) if order is None else order[is_free[order]]
        spin_indices = np.full(len(fixed_values) + 1, len(free_indices), np.uint32)
        spin_indices[free_indices] = np.arange(len(free_indices))
        signs = np.ones(len(fixed_values) + 1, np.int8)
        signs[:-1][fixed_values <= 0] = -1
        return cls(spin_indices, signs)


# Registering skips the structural `isinstance` check, which is slow beside a small search.
@SupportsOptimization.register
@dataclass(frozen=True, eq=False)
class ConditionedIsing:
    """A conditioned model whose states are those of `graph`: the free spins and the ghost spin."""

    coefficients: QuadraticModel
    variables: Sequence[Hashable] | None
    #: None if spin i is variable i.
    mapping: VariableMapping | None
    graph: SpinGraph
    backend: SpinBackend
    output_decoder: OutputDecoder | None = None
    input_encoder: InputEncoder | None = None

    transition_names = ()

    @classmethod
    def from_coefficients(
        cls,
        coefficients: QuadraticModel,
        variables: Sequence[Hashable] | None,
        fixed_values: np.ndarray | None,
        output_decoder: OutputDecoder | None = None,
    ) -> ConditionedIsing:
        """Condition `coefficients` on `fixed_values`, which is NaN for the free variables."""
        order = compute_canonical_order(variables)
        mapping = None
        if fixed_values is not None:
            mapping = VariableMapping.from_fixed_values(fixed_values, order)
        elif order is not None:
            mapping = VariableMapping.from_fixed_values(np.full(len(order), np.nan), order)
        graph = _create_graph(coefficients, mapping)
        return cls(coefficients, variables, mapping, graph, NumbaBackend(), output_decoder)

    @property
    def is_thread_safe(self) -> bool:
        """Whether chains and restarts should run on several threads."""
        return self.backend.is_thread_safe

    @property
    def optimizer_names(self) -> tuple[str, ...]:
        """The values of `minimize(method=...)`."""
        return self.backend.optimizer_names

    def to_device(self, device: torch.device) -> ConditionedIsing:
        """Return a copy whose chains and restarts run on `device`."""
        return replace(self, backend=TorchBackend(device))

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the float64 energy of each state under the original coefficients."""
        return self.coefficients.compute_energies(self._decode_states(states))

    def insert_fixed_values(self, states: np.ndarray) -> np.ndarray:
        """Return the values of all variables, passed through `output_decoder` if there is one."""
        values = self._decode_states(states)
        return values if self.output_decoder is None else self.output_decoder(values)

    def encode_states(self, values: np.ndarray) -> np.ndarray:
        """Return the states for rows of the `values` of all variables."""
        states = np.ones((len(values), self.graph.spin_count + 1), np.int8)
        spin_indices = slice(-1) if self.mapping is None else self.mapping.spin_indices[:-1]
        states[:, spin_indices] = np.where(values > 0, 1, -1)
        states[:, -1] = 1  # fixed variables map to the ghost spin
        return states

    def encode_initial_state(self, initial_state: Any) -> np.ndarray:
        """Validate a complete state in the caller's encoding, and return it as a state."""
        if self.input_encoder is not None:
            initial_state = self.input_encoder(initial_state)
        values = parse_initial_state(initial_state, self._fixed_values, self.variables)
        self.coefficients.check_domain(values, "initial_state")
        return self.encode_states(values[None])[0]

    def run_warmup(
        self, temperature: float, transition: str, rng: np.random.Generator
    ) -> ChainFactory:
        """Return the factory of heat-bath chains, which have nothing to adapt."""
        coefficients = self._clip_penalties(_NEGLIGIBLE_LOG_WEIGHT * temperature)
        return self.backend.create_chain_factory(self._to_graph(coefficients), temperature)

    def estimate_enumeration_cost(self, temperature: float) -> float:
        """Return the estimated cost in seconds of exact log Z or exact sampling."""
        pass_count = _EXACT_INFERENCE_PASSES * len(self.coefficients.get_parts())
        return pass_count * estimate_enumeration_cost(self.graph)

    def compute_exact_log_z(self, temperature: float) -> float:
        """Return log Z by enumeration."""
        return self.create_enumeration().compute_log_z(temperature)

    def draw_exact_samples(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return independent draws by enumeration."""
        return self.create_enumeration().draw_samples(sample_count, temperature, rng)

    def create_optimizer(self, method: str) -> Optimizer:
        """Return the optimizer for `method`, one of `optimizer_names`."""
        return self.backend.create_optimizer(self, method)

    @property
    def is_well_conditioned(self) -> bool:
        """Whether the search graph resolves every term, so that its minimum is the model's."""
        return self._search_coefficients.is_well_conditioned

    def create_enumeration(self) -> EnergyEnumeration:
        """Return the enumeration of the original coefficients, which loses no term to rounding."""
        parts = self.coefficients.get_parts()
        return EnergyEnumeration([SpinEnumerator(self._to_graph(part)) for part in parts])

    def estimate_minimization_cost(self) -> float:
        """Return the cost of finding the lowest states with `create_enumeration`."""
        return len(self.coefficients.get_parts()) ** 2 * estimate_enumeration_cost(self.graph)

    def create_search_graph(self) -> SpinGraph:
        """Return `graph` with its big-M terms clipped, which keeps the ground states."""
        return clip_dominant_edges(self._to_graph(self._search_coefficients))

    @cached_property
    def _search_coefficients(self) -> QuadraticModel:
        return self._clip_penalties(margin=0.0)

    @cached_property
    def _fixed_values(self) -> np.ndarray:
        """The value of each variable, with NaN for the free ones."""
        if self.mapping is None:
            return np.full(self.coefficients.variable_count, np.nan)
        values = self._decode_states(np.ones((1, self.graph.spin_count + 1), np.int8))[0]
        is_fixed = self.mapping.spin_indices[:-1] == self.graph.spin_count
        return np.where(is_fixed, values, np.nan)

    def _clip_penalties(self, margin: float) -> QuadraticModel:
        if not self.coefficients.is_binary:
            return self.coefficients
        return clip_penalties(self.coefficients, self._fixed_values == 1, margin)

    def _to_graph(self, coefficients: QuadraticModel) -> SpinGraph:
        """Return `coefficients` over the free spins."""
        if coefficients is self.coefficients:
            return self.graph
        return _create_graph(coefficients, self.mapping)

    def polish_state(self, state: np.ndarray, budget: Budget) -> None:
        """Descend in place to a local minimum under the original, unrounded coefficients.

        At least one pass is made, even after the deadline of `budget`.
        """
        while True:
            flip_indices = self._find_improving_flips(state)
            if not flip_indices.size:
                return
            state[flip_indices] *= -1
            if budget.is_expired:
                return

    def _find_improving_flips(self, state: np.ndarray) -> np.ndarray:
        """Return the indices of non-adjacent spins whose flips each lower the energy."""
        edges = self.coefficients.edges
        values = self._decode_states(state[None])[0]
        fields = self.coefficients.linear.copy()
        add_local_fields(edges, values, fields)
        gains = np.where(values > 0, fields, -fields)
        if self.mapping is not None:
            is_fixed = self.mapping.spin_indices[:-1] == self.graph.spin_count
            gains[is_fixed] = 0
        if not np.count_nonzero(gains > 0):
            return np.empty(0, np.intp)

        magnitudes = np.abs(self.coefficients.linear)
        add_local_fields(edges._replace(weights=np.abs(edges.weights)), np.abs(values), magnitudes)
        is_flipped = gains > _RELATIVE_ROUNDING_ERROR * magnitudes
        # Of two adjacent candidates, only the one with the higher gain flips in this pass.
        conflicts = np.flatnonzero(is_flipped.take(edges.rows) & is_flipped.take(edges.columns))
        rows = edges.rows[conflicts]
        columns = edges.columns[conflicts]
        is_flipped[np.where(gains[rows] < gains[columns], rows, columns)] = False
        variable_indices = np.flatnonzero(is_flipped)
        if self.mapping is None:
            return variable_indices
        return self.mapping.spin_indices[variable_indices]

    def _decode_states(self, states: np.ndarray) -> np.ndarray:
        """Return the values of all variables, as ±1 or as 0/1."""
        if self.mapping is not None:
            states = states.take(self.mapping.spin_indices, axis=1) * self.mapping.signs
        spins = states[:, :-1]
        return (spins + 1) >> 1 if self.coefficients.is_binary else spins.copy()


def _create_graph(coefficients: QuadraticModel, mapping: VariableMapping | None) -> SpinGraph:
    graph = coefficients.to_spin_graph()
    return graph if mapping is None else graph.contract_nodes(mapping.spin_indices, mapping.signs)
