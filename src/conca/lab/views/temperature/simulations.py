"""Two Markov chains with local updates, for animation.

conca's samplers move between modes and return only equilibrated draws. These chains expose the
slow mixing that the view demonstrates.
"""

from typing import NamedTuple

import numpy as np

POSITION_COUNT = 40
CHAIN_TEMPERATURE_LIMITS = (0.1, 3.0)
LATTICE_TEMPERATURE_LIMITS = (1.0, 4.0)
#: Critical temperature of the square-lattice Ising model with unit couplings (Onsager, 1944).
CRITICAL_TEMPERATURE = 2 / np.log(1 + np.sqrt(2))


class _GaussianWell(NamedTuple):
    center: float
    depth: float
    width: float


# Chosen from the exact transition matrices, so that each lesson fails less than once in 1,000: a
# cold chain stays in the left well for a minute, and annealing ends in the right one.
_WELLS = (_GaussianWell(7, 2.6, 2.6), _GaussianWell(19, 2.2, 2.6), _GaussianWell(31, 5.2, 2.8))


def compute_energies(positions: np.ndarray) -> np.ndarray:
    """Evaluate a quartic potential with three Gaussian wells at `positions`."""
    midpoint = (POSITION_COUNT - 1) / 2
    confinement = 5.2 + 0.9 * ((positions - midpoint) / midpoint) ** 4
    well_depths = sum(
        well.depth * np.exp(-0.5 * ((positions - well.center) / well.width) ** 2) for well in _WELLS
    )
    return confinement - well_depths


#: The energy at each integer position.
ENERGIES = compute_energies(np.arange(POSITION_COUNT))


def compute_boltzmann_distribution(temperature: float) -> np.ndarray:
    """Return the equilibrium probability of each position at `temperature`."""
    weights = np.exp((ENERGIES.min() - ENERGIES) / temperature)
    return weights / weights.sum()


class MetropolisChain:
    """A random-walk Metropolis chain on the integer positions, with proposals of ±1.

    Attributes
    ----------
    position : int
        The current state.
    visit_counts : ndarray of shape (POSITION_COUNT,)
        The number of steps that ended at each position.
    """

    def __init__(self, position: int, rng: np.random.Generator) -> None:
        self.position = position
        self.visit_counts = np.zeros(POSITION_COUNT, int)
        self._rng = rng

    def run_steps(self, step_count: int, temperature: float) -> None:
        """Advance the chain. At `temperature=0`, no step increases the energy."""
        # The sentinel has the indices -1 and POSITION_COUNT, so it rejects steps past either end.
        energies = [*ENERGIES.tolist(), np.inf]
        displacements = self._rng.choice([-1, 1], step_count).tolist()
        # An energy increase ΔE is below such a threshold with probability exp(-ΔE / temperature).
        acceptance_thresholds = (temperature * self._rng.exponential(size=step_count)).tolist()
        position = self.position
        trajectory = []
        for displacement, threshold in zip(displacements, acceptance_thresholds, strict=True):
            if energies[position + displacement] - energies[position] <= threshold:
                position += displacement
            trajectory.append(position)
        self.position = position
        self.visit_counts += np.bincount(trajectory, minlength=POSITION_COUNT)

    def compute_total_variation(self, temperature: float) -> float:
        """Return the total variation distance of the visits from the Boltzmann distribution."""
        frequencies = self.visit_counts / self.visit_counts.sum()
        return float(np.abs(frequencies - compute_boltzmann_distribution(temperature)).sum() / 2)


class IsingLattice:
    """A ferromagnetic Ising model on a periodic square lattice with an even `side_length`.

    Attributes
    ----------
    spins : ndarray of shape (side_length, side_length)
        The current state, with values of ±1.
    """

    def __init__(self, side_length: int, rng: np.random.Generator) -> None:
        self.spins = rng.choice(np.array([-1, 1], np.int8), (side_length, side_length))
        self._rng = rng
        self._even_sites = np.indices(self.spins.shape).sum(axis=0) % 2 == 0

    def run_sweep(self, temperature: float) -> None:
        """Run one checkerboard Gibbs sweep: sites of equal parity are conditionally independent."""
        thresholds = self._rng.logistic(0, temperature / 2, self.spins.shape)
        for sublattice in self._even_sites, ~self._even_sites:
            local_fields = sum(
                np.roll(self.spins, shift, axis) for shift in (-1, 1) for axis in (0, 1)
            )
            new_spins = np.where(local_fields > thresholds, 1, -1)
            np.copyto(self.spins, new_spins, casting="unsafe", where=sublattice)


def compute_exact_magnetization(temperatures: np.ndarray) -> np.ndarray:
    """Return the spontaneous magnetization of the infinite square lattice (Yang, 1952)."""
    return np.maximum(1 - np.sinh(2 / temperatures) ** -4, 0) ** (1 / 8)
