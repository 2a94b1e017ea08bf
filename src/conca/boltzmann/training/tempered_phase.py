"""Negative samples by parallel tempering (Desjardins et al., 2010)."""

from collections.abc import Mapping
from typing import Self

import numpy as np

from conca.boltzmann.inference.chain_factory import GibbsSampler, RBMChainFactory
from conca.boltzmann.inference.chains import BlockGibbsChains
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.config import UPDATE_HEURISTICS
from conca.inference.annealing_path import measure_annealing_path
from conca.inference.tempering import ParallelTempering, get_temperature_count
from conca.kernels.boltzmann.arrays import REFERENCE, NetworkArrays

_INITIAL_ANNEALING_STEPS = 50
_UPDATES_PER_ADAPTATION = 50


class TemperedNegativePhase:
    """Temperature ladders on `network`, the training copy of `parameters` that updates modify."""

    def __init__(
        self,
        parameters: RBMParameters,
        network: NetworkArrays,
        ladder_count: int,
        betas: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._chains = BlockGibbsChains(parameters, ladder_count * len(betas), rng, network)
        self._ladders = ParallelTempering(self._chains, ladder_count, betas, rng)

    @classmethod
    def from_annealing(
        cls,
        parameters: RBMParameters,
        network: NetworkArrays,
        ladder_count: int,
        rng: np.random.Generator,
    ) -> Self:
        """Reset the hidden reference biases of `network`, and anneal new ladders from there."""
        network.hidden_bias[REFERENCE] = parameters.to_network().hidden_bias[REFERENCE]
        path = measure_annealing_path(RBMChainFactory(GibbsSampler(parameters)), rng)
        # Twice the temperatures that the path needs now, because training lengthens it.
        needed_count = min(get_temperature_count(path), UPDATE_HEURISTICS.typical_temperature_count)
        betas = path.create_schedule(2 * needed_count)
        phase = cls(parameters, network, ladder_count, betas, rng)
        schedule = np.linspace(0, 1, _INITIAL_ANNEALING_STEPS)[:, None] * betas
        phase._chains.advance(phase._ladders.to_chain_betas(schedule))
        return phase

    @staticmethod
    def has_arrays(arrays: Mapping[str, np.ndarray]) -> bool:
        """Whether the `arrays` of a checkpoint include those of `copy_arrays`."""
        return "ladder_betas" in arrays

    @classmethod
    def from_arrays(
        cls,
        arrays: Mapping[str, np.ndarray],
        parameters: RBMParameters,
        network: NetworkArrays,
        rng: np.random.Generator,
    ) -> Self:
        """Invert `copy_arrays`."""
        betas = arrays["ladder_betas"].copy()
        phase = cls(parameters, network, len(arrays["ladder_chains"]), betas, rng)
        for key, view in phase._get_array_views().items():
            view[...] = arrays[key]
        phase._ladders.round_count = arrays["ladder_round_count"].item()
        return phase

    def _get_array_views(self) -> dict[str, np.ndarray]:
        return {
            "ladder_betas": self._ladders.betas,
            "ladder_chains": self._ladders.chain_indices,
            "ladder_rejections": self._ladders.rejection_sums,
            "ladder_states": self._chains.batch.visible,
            "ladder_streams": self._chains.batch.rng_states,
            "ladder_reference_bias": self._chains.network.hidden_bias[REFERENCE],
        }

    def copy_arrays(self) -> dict[str, np.ndarray]:
        """Copy the state of the ladders, under its keys in a checkpoint."""
        arrays = {key: view.copy() for key, view in self._get_array_views().items()}
        return arrays | {"ladder_round_count": np.array([self._ladders.round_count])}

    def draw_samples(self, step_count: int, update_number: int) -> np.ndarray:
        """Run one round under the current weights, and return each ladder's state at beta = 1."""
        if update_number % _UPDATES_PER_ADAPTATION == 0:
            self._ladders.adapt_betas()
        self._chains.recompute_inputs()
        self._ladders.run_round(step_count)
        return self._ladders.get_target_states()
