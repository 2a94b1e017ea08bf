"""The validated coefficients of a Potts model, over units: one per state of each variable."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from conca.kernels.potts.dense import compute_dense_energies
from conca.kernels.potts.sparse import UnitGraph, compute_sparse_energies

STATE_DTYPE = np.int16
_MAX_OPERATIONS_PER_CALL = 2**24  # keeps the energies of a large batch interruptible


@dataclass(frozen=True, eq=False)
class PottsCoefficients:
    """The energy offset + fields·u + ½ uᵀ couplings u of the one-hot encoding u of a state."""

    #: The number of states of each variable, as int64.
    state_counts: np.ndarray
    #: float64, one per unit.
    fields: np.ndarray
    #: Symmetric, and zero within a variable. It is dense only if all `state_counts` are equal.
    couplings: np.ndarray | sparse.csr_array
    offset: float = 0.0

    @property
    def variable_count(self) -> int:
        return len(self.state_counts)

    @property
    def unit_count(self) -> int:
        return len(self.fields)

    @cached_property
    def max_state_count(self) -> int:
        return int(self.state_counts.max(initial=1))

    @cached_property
    def unit_starts(self) -> np.ndarray:
        """The first unit of each variable, followed by `unit_count`."""
        return np.concatenate([[0], np.cumsum(self.state_counts)])

    @cached_property
    def graph(self) -> UnitGraph:
        """The fields and couplings in the format of the sparse kernels."""
        matrix = sparse.csr_array(self.couplings, dtype=np.float64)
        return UnitGraph(
            self.unit_starts,
            self.fields,
            matrix.indptr.astype(np.int64),
            matrix.indices.astype(np.uint32),
            np.ascontiguousarray(matrix.data),
        )

    def __neg__(self) -> PottsCoefficients:
        return PottsCoefficients(self.state_counts, -self.fields, -self.couplings, -self.offset)

    def draw_uniform_states(self, row_count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `row_count` uniformly random states."""
        shape = (row_count, self.variable_count)
        return rng.integers(self.state_counts, size=shape, dtype=STATE_DTYPE)

    def compute_energies(self, states: np.ndarray) -> np.ndarray:
        """Return the float64 energy of each row of `states`, without validating them."""
        states = np.ascontiguousarray(states, STATE_DTYPE)
        energies = np.empty(len(states))
        operation_count = 1 + self.unit_count + self.couplings.size // self.max_state_count
        chunk_size = max(64, _MAX_OPERATIONS_PER_CALL // operation_count)
        for start in range(0, len(states), chunk_size):
            chunk = slice(start, start + chunk_size)
            if isinstance(self.couplings, np.ndarray):
                fields = self.fields.reshape(self.variable_count, self.max_state_count)
                compute_dense_energies(self.couplings, fields, states[chunk], energies[chunk])
            else:
                buffer = np.empty(self.unit_count)
                compute_sparse_energies(self.graph, states[chunk], buffer, energies[chunk])
        return energies + self.offset

    def compute_local_energies(self, variables: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return each unit's field plus its couplings to `variables` at `values`."""
        active_units = self.unit_starts[variables] + values
        return self.fields + self.couplings[active_units].sum(axis=0, dtype=np.float64)

    def select_units(self, variables: np.ndarray) -> np.ndarray:
        """Return the units of `variables`, in their order."""
        counts = self.state_counts[variables]
        shifts = self.unit_starts[variables] - (np.cumsum(counts) - counts)
        return np.arange(counts.sum()) + np.repeat(shifts, counts)

    def fix_variables(self, free_variables: np.ndarray, state: np.ndarray) -> PottsCoefficients:
        """Return the energy of `free_variables`, in their order, with all others as in `state`."""
        if np.array_equal(free_variables, np.arange(self.variable_count)):
            return self
        fixed_variables = np.setdiff1d(np.arange(self.variable_count), free_variables)
        local_energies = self.compute_local_energies(fixed_variables, state[fixed_variables])
        fixed_units = self.unit_starts[fixed_variables] + state[fixed_variables]
        fixed_energy = (self.fields[fixed_units] + local_energies[fixed_units]).sum() / 2
        free_units = self.select_units(free_variables)
        if isinstance(self.couplings, np.ndarray):
            couplings = self.couplings[np.ix_(free_units, free_units)]
        else:
            couplings = self.couplings[free_units][:, free_units].sorted_indices()
        return PottsCoefficients(
            self.state_counts[free_variables],
            local_energies[free_units],
            couplings,
            self.offset + float(fixed_energy),
        )
