"""The best distinct states of a search."""

import math
from typing import NamedTuple

import numpy as np

from conca.inference.protocols import MAX_SOLUTION_STATES, Candidates, SupportsConstraints

_MAX_EXACT_INTEGER = 2.0**53  # in float64


class _ArchiveEntry(NamedTuple):
    violation: float
    energy: float
    state: np.ndarray


def reaches_target(energy: float, target_energy: float) -> bool:
    """Return whether `energy` is at most `target_energy`, up to the rounding error of a sum."""
    if energy == math.inf:
        return False
    tolerance = 1e-15 * abs(energy)
    if abs(energy) < _MAX_EXACT_INTEGER:
        tolerance = min(tolerance, 0.25)  # distinct integers never tie
    return energy <= target_energy + tolerance


class Archive:
    """The best distinct states so far, in order of energy.

    Infeasible states are kept, in order of violation, only until there is a feasible one.
    """

    def __init__(self, constraints: SupportsConstraints | None = None) -> None:
        #: The lowest energy of a feasible state.
        self.best_energy = math.inf
        self._constraints = constraints
        self._entries: dict[bytes, _ArchiveEntry] = {}

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def is_feasible(self) -> bool:
        """Whether the states satisfy all hard constraints."""
        return self._constraints is None or self.best_energy < math.inf

    @property
    def states(self) -> np.ndarray:
        return np.array([entry.state for entry in self._entries.values()])

    @property
    def energies(self) -> np.ndarray:
        return np.array([entry.energy for entry in self._entries.values()])

    @property
    def optimal_states(self) -> np.ndarray:
        """The states that have the best energy, up to rounding."""
        return self.states[: self.optimum_count]

    @property
    def optimum_count(self) -> int:
        entries = self._entries.values()
        return sum(reaches_target(entry.energy, self.best_energy) for entry in entries)

    def add_candidates(self, candidates: Candidates) -> None:
        for state, energy in zip(candidates.states, candidates.energies.tolist(), strict=True):
            if energy == math.inf and self._constraints is not None:
                violations, energies = self._constraints.evaluate_infeasible_states(state[None])
                self._entries[state.tobytes()] = _ArchiveEntry(violations[0], energies[0], state)
                continue
            if self.best_energy == math.inf or not reaches_target(self.best_energy, energy):
                self.best_energy = energy
            # A tie up to rounding sorts last, so that scaling a model does not change the result.
            entry = _ArchiveEntry(0.0, max(energy, self.best_energy), state)
            self._entries.setdefault(state.tobytes(), entry)
        sorted_items = sorted(self._entries.items(), key=lambda item: item[1][:2])
        if self.is_feasible:
            sorted_items = [item for item in sorted_items if item[1].violation == 0]
        self._entries = dict(sorted_items[:MAX_SOLUTION_STATES])
