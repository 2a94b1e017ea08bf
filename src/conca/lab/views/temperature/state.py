"""The settings and the progress of the two simulations."""

import numpy as np

from conca.lab.page import FRAMES_PER_SECOND
from conca.lab.state.workspace import ObservableState, Workspace
from conca.lab.views.temperature.simulations import (
    CHAIN_TEMPERATURE_LIMITS,
    CRITICAL_TEMPERATURE,
    IsingLattice,
    MetropolisChain,
)

_LEFT_POSITION = 1
_SLOW_STEPS_PER_FRAME = 4
_FAST_STEPS_PER_FRAME = 5000
_ANNEALING_FRAME_COUNT = 5 * FRAMES_PER_SECOND
_LATTICE_SIDE_LENGTH = 64
_SWEEPS_PER_FRAME = 4
# Temperatures within this distance of the critical temperature are labeled as critical.
_CRITICAL_REGION_HALF_WIDTH = 0.15
# Below the critical region, the equilibrium magnetization exceeds this value.
_MIN_ORDERED_MAGNETIZATION = 0.75


class ChainState(ObservableState):
    """A greedy chain at temperature 0, and a thermal chain at `temperature`.

    Attributes
    ----------
    start_position : int
        The position at which both chains were last placed.
    frame_count : int
        The number of frames so far. It signals a change, as the chains are updated in place.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.temperature = 1.5
        self.is_fast = False
        self.is_paused = False
        self.frame_count = 0
        self._rng = np.random.default_rng(workspace.seed)
        #: The remaining annealing temperatures, in reverse order.
        self._schedule: list[float] = []
        self.place_chains(_LEFT_POSITION)

    def place_chains(self, position: float) -> None:
        """Restart both chains at `position`."""
        self.start_position = int(position)
        self.greedy_chain = self._create_chain(self.start_position)
        self.thermal_chain = self._create_chain(self.start_position)

    def set_temperature(self, temperature: float) -> None:
        """Stop any annealing, and continue at `temperature`."""
        self._schedule.clear()
        self._change_temperature(temperature)

    def start_cold(self) -> None:
        """Cool and place the chains in one step, so that no warm frame can move them in between."""
        self.set_temperature(min(CHAIN_TEMPERATURE_LIMITS))
        self.place_chains(_LEFT_POSITION)
        self.is_paused = False

    def start_annealing(self) -> None:
        """Jump to the highest temperature, and cool geometrically to the lowest."""
        temperatures = np.geomspace(*CHAIN_TEMPERATURE_LIMITS, _ANNEALING_FRAME_COUNT)
        self._schedule = temperatures.round(2).tolist()
        self.thermal_chain = self._create_chain(self.thermal_chain.position)
        self.is_paused = False

    def advance_frame(self) -> None:
        """Run the steps of one frame."""
        if self.is_paused:
            return
        is_fast = self.is_fast or bool(self._schedule)
        step_count = _FAST_STEPS_PER_FRAME if is_fast else _SLOW_STEPS_PER_FRAME
        if self._schedule:
            self._change_temperature(self._schedule.pop())
        self.greedy_chain.run_steps(1, temperature=0)
        self.thermal_chain.run_steps(step_count, self.temperature)
        self.frame_count += 1

    def _create_chain(self, position: int) -> MetropolisChain:
        """Create a chain whose random numbers do not depend on the number of earlier frames."""
        [rng] = self._rng.spawn(1)
        return MetropolisChain(position, rng)

    def _change_temperature(self, temperature: float) -> None:
        self.temperature = temperature
        self.thermal_chain.visit_counts[:] = 0


class LatticeState(ObservableState):
    """An Ising lattice at `temperature`. `frame_count` signals its in-place updates."""

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(workspace)
        self.temperature = 2.8
        self.is_paused = False
        self.frame_count = 0
        self._rng = np.random.default_rng(workspace.seed)
        self.randomize_spins()

    def randomize_spins(self) -> None:
        """Replace `lattice` by one with independent uniform spins."""
        self.lattice = IsingLattice(_LATTICE_SIDE_LENGTH, self._rng)

    def advance_frame(self) -> None:
        """Run the sweeps of one frame."""
        if not self.is_paused:
            for _ in range(_SWEEPS_PER_FRAME):
                self.lattice.run_sweep(self.temperature)
            self.frame_count += 1


def describe_phase(temperature: float, magnetization: float) -> str:
    """Describe a lattice with the absolute `magnetization`, which need not be in equilibrium."""
    if abs(temperature - CRITICAL_TEMPERATURE) < _CRITICAL_REGION_HALF_WIDTH:
        return "Near 2.27, patches of every size come and go."
    if temperature > CRITICAL_TEMPERATURE:
        return "Hot: noise wins."
    if magnetization >= _MIN_ORDERED_MAGNETIZATION:
        return "Cold: one colour has taken over."
    return "Cold: patches grow. Stripes can last, until you warm it a little."
