import numpy as np
import pytest

pytest.importorskip("nicegui")

from conca.lab.page import FRAMES_PER_SECOND
from conca.lab.views.temperature.simulations import ENERGIES, IsingLattice, MetropolisChain
from conca.lab.views.temperature.state import ChainState, describe_phase

# The positions of the energy barriers on either side of the middle local minimum.
LEFT_BARRIER = 13
RIGHT_BARRIER = 24


@pytest.mark.parametrize(("stripe_width", "expected_text"), [(32, "Stripes"), (0, "taken over")])
def test_caption_of_cold_lattice_follows_its_spins(stripe_width, expected_text):
    lattice = IsingLattice(64, np.random.default_rng(0))
    lattice.spins[:] = 1
    lattice.spins[:stripe_width] = -1
    for _ in range(50):
        lattice.run_sweep(1.5)
    assert expected_text in describe_phase(1.5, abs(lattice.spins.mean()))


def compute_transition_matrix(temperature):
    """Return the exact one-step transition probabilities of the Metropolis chain."""
    increases = np.diff(ENERGIES)
    matrix = np.diag(np.minimum(1, np.exp(-increases / temperature)) / 2, 1)
    matrix += np.diag(np.minimum(1, np.exp(increases / temperature)) / 2, -1)
    return matrix + np.diag(1 - matrix.sum(axis=1))


@pytest.mark.anyio
async def test_each_chain_lesson_fails_less_than_once_in_a_thousand(workspace, monkeypatch):
    state = ChainState(workspace)
    state.is_fast = True
    state.start_cold()
    probabilities = np.eye(len(ENERGIES))[state.start_position]

    def propagate_distribution(chain, step_count, temperature):
        if chain is state.thermal_chain:
            transitions = np.linalg.matrix_power(compute_transition_matrix(temperature), step_count)
            probabilities[:] = probabilities @ transitions

    monkeypatch.setattr(MetropolisChain, "run_steps", propagate_distribution)
    for _ in range(60 * FRAMES_PER_SECOND):
        state.advance_frame()
    assert probabilities[:LEFT_BARRIER].sum() > 0.999
    state.start_annealing()
    for _ in range(6 * FRAMES_PER_SECOND):
        state.advance_frame()
    assert probabilities[RIGHT_BARRIER:].sum() > 0.999
