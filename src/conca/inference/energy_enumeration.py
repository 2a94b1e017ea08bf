"""Exact minima, log Z and samples of an energy over binary variables, at any dynamic range."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from conca.inference.enumeration import BlockEnumeration
from conca.inference.protocols import MAX_SOLUTION_STATES, Candidates, Optimizer, SearchConfig
from conca.runtime.budget import Budget
from conca.runtime.progress import track_items

_TIE_TOLERANCE = 1e-14  # relative to `EnergyPart.total_weight`


class EnergyPart(Protocol):
    """One summand of an energy, as from `split_values`, over equal blocks of state indices."""

    @property
    def block_count(self) -> int: ...

    @property
    def offset(self) -> float: ...

    @property
    def total_weight(self) -> float:
        """The sum of the absolute coefficients, which scales the rounding errors."""

    def compute_block_energies(self, block_index: int) -> np.ndarray:
        """Return the energies of one block, excluding `offset`."""

    def decode_states(self, state_indices: np.ndarray) -> np.ndarray:
        """Return the states with these indices, one per row."""


class LowestStates(NamedTuple):
    """Low-energy states as rows, best first, and whether every block was searched for them."""

    states: np.ndarray
    is_complete: bool


class EnergyEnumeration:
    """Enumerates the sum of `parts`, whose magnitudes decrease.

    Each part is taken relative to its value at the minimum before the parts are added, so large
    parts cancel exactly and do not absorb small ones.
    """

    def __init__(self, parts: Sequence[EnergyPart]) -> None:
        self._parts = parts
        self._block_count = parts[0].block_count

    def find_lowest_states(self, budget: Budget) -> LowestStates:
        """Return the ground states, followed by the minima of other blocks, until the deadline."""
        tolerance = _TIE_TOLERANCE * self._parts[-1].total_weight
        state_indices = np.empty(0, np.int64)
        part_energies = np.empty((len(self._parts), 0))
        for block_index in range(self._block_count):
            if block_index and budget.is_expired:
                return LowestStates(self._parts[0].decode_states(state_indices), is_complete=False)
            block = self._compute_part_energies(block_index)
            minima = _find_tied_minima(block, tolerance)[:MAX_SOLUTION_STATES]
            state_indices = np.append(state_indices, block_index * len(block[0]) + minima)
            part_energies = np.hstack([part_energies, [energies[minima] for energies in block]])
            if block_index:
                gaps = np.maximum(_compute_gaps(part_energies), tolerance)
                order = gaps.argsort(kind="stable")[:MAX_SOLUTION_STATES]
                state_indices = state_indices[order]
                part_energies = part_energies[:, order]
        return LowestStates(self._parts[0].decode_states(state_indices), is_complete=True)

    def compute_log_z(self, temperature: float) -> float:
        """Return the log partition function at `temperature`."""
        references = self._find_reference_energies()
        log_z = self._create_distribution(references, temperature).compute_log_z()
        offsets = [part.offset for part in self._parts]
        return log_z - math.fsum([*references, *offsets]) / temperature

    def draw_samples(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Return independent draws from the Boltzmann distribution, one per row."""
        distribution = self._create_distribution(self._find_reference_energies(), temperature)
        return self._parts[0].decode_states(distribution.draw_state_indices(sample_count, rng))

    def _compute_part_energies(self, block_index: int) -> list[np.ndarray]:
        return [part.compute_block_energies(block_index) for part in self._parts]

    def _find_reference_energies(self) -> np.ndarray:
        """Return the energy of each part at a ground state, or 0 for a single part."""
        if len(self._parts) == 1:
            return np.zeros(1)
        block_minima = []
        with track_items("finding the ground state", range(self._block_count)) as block_indices:
            for block_index in block_indices:
                block = np.array(self._compute_part_energies(block_index))
                block_minima.append(block[:, _compute_gaps(block).argmin()].copy())
        return block_minima[_compute_gaps(np.transpose(block_minima)).argmin()]

    def _create_distribution(self, references: np.ndarray, temperature: float) -> BlockEnumeration:
        def compute_log_weights(block_index: int) -> np.ndarray:
            block = self._compute_part_energies(block_index)
            energies = block[0] if len(block) == 1 else _sum_parts(np.array(block), references)
            return energies / -temperature

        return BlockEnumeration(self._block_count, compute_log_weights)


def _sum_parts(part_energies: np.ndarray, references: np.ndarray) -> np.ndarray:
    """Return the column sums of `part_energies` (parts, states), each row less its reference."""
    energies = part_energies[0] - references[0]
    for row, reference in zip(part_energies[1:], references[1:], strict=True):
        energies += row - reference
    return energies


def _compute_gaps(part_energies: np.ndarray) -> np.ndarray:
    """Return each state's energy above the lowest. Each pass resolves at least one more part."""
    gaps = part_energies[0]
    for _ in part_energies:
        gaps = _sum_parts(part_energies, part_energies[:, gaps.argmin()])
    return gaps - gaps.min()


def _find_tied_minima(block: list[np.ndarray], tolerance: float) -> np.ndarray:
    energies = block[0] if len(block) == 1 else _compute_gaps(np.array(block))
    return np.flatnonzero(energies <= energies.min() + tolerance)


class EnumerationOptimizer(Optimizer):
    """Proves the minimum by `enumeration`, whose estimated `cost` is in seconds."""

    def __init__(
        self,
        enumeration: EnergyEnumeration,
        cost: float,
        compute_energies: Callable[[np.ndarray], np.ndarray],
    ) -> None:
        self.config = SearchConfig(initial_cost=cost)
        self._enumeration = enumeration
        self._compute_energies = compute_energies
        self._lower_bound = -math.inf

    @property
    def lower_bound(self) -> float:
        """The minimum energy after a complete enumeration, and -inf before it."""
        return self._lower_bound

    def run_restart(self, budget: Budget) -> Candidates:
        """Enumerate until the deadline of `budget`, whatever its cost limit."""
        states, is_complete = self._enumeration.find_lowest_states(budget)
        budget.record_cost(self.config.initial_cost)
        energies = self._compute_energies(states)
        if is_complete:
            self._lower_bound = float(energies.min())
        return Candidates(states, energies)
