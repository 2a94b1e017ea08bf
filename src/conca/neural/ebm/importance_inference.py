"""Inference without MCMC, for a learned energy that is a known density plus a correction."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from conca.inference.results import LogZ, Samples
from conca.neural.density import importance
from conca.neural.density.importance import Proposal, WeightedStates
from conca.neural.inference.conditioned_model import ConditionedPotential
from conca.neural.training.standardization import Standardizer


def convert_proposal(
    proposal: Proposal, standardizer: Standardizer, fixed_values: Tensor, log_factor: float
) -> Proposal:
    """Convert standardized rows to the data's units, and add `log_factor` to their log weights."""

    def draw_weighted_states(count: int, generator: torch.Generator) -> WeightedStates:
        rows, log_weights = proposal(count, generator)
        states = standardizer.inverse_transform(rows.view(-1, *standardizer.shape))
        return WeightedStates(
            states.where(fixed_values.isnan(), fixed_values), log_weights + log_factor
        )

    return draw_weighted_states


class ImportanceInference(ConditionedPotential):
    """A conditioned model that may have a proposal close to its distribution at temperature 1."""

    @abstractmethod
    def _create_proposal(self) -> Proposal | None:
        """Return the proposal given the fixed values, or None if the model has none."""

    def _select_proposal(self, temperature: float) -> Proposal | None:
        if temperature != 1 or self.potential.dimension == 0:
            return None
        return self._create_proposal()

    def estimate_log_z_directly(self, temperature: float, rng: np.random.Generator) -> LogZ | None:
        """Return log Z by importance sampling, or None if there is no accurate proposal."""
        proposal = self._select_proposal(temperature)
        if proposal is None:
            return None
        return importance.estimate_log_z(proposal, self.create_generator(rng))

    def _sample_by_rejection(
        self, sample_count: int, temperature: float, rng: np.random.Generator
    ) -> Samples | None:
        proposal = self._select_proposal(temperature)
        if proposal is None:
            return None
        states = importance.draw_by_rejection(proposal, sample_count, self.create_generator(rng))
        if states is None:
            return None
        return replace(self.create_direct_samples(states), method="rejection")
