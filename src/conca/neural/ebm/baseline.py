"""The density that a default `EBM` starts from, and keeps unless training improves on it."""

import copy
from typing import Self

import torch
from torch import Tensor

from conca.neural.density import ensemble
from conca.neural.density.importance import compute_log_mean_weight
from conca.neural.density.marginal_transform import fit_marginal_transform
from conca.neural.distributions.mixture import Mixture
from conca.neural.losses.defaults import create_noise_mixture
from conca.neural.networks.energies import VectorEnergy
from conca.neural.networks.initialization import scale_initial_weights
from conca.neural.networks.residual_energy import ResidualEnergy
from conca.neural.tensors import EnergyFunction
from conca.neural.training.validation import REFIT_MARGIN, is_improvement

#: The draws from which log Z is estimated in validation. They are the same for every estimate.
VALIDATION_DRAW_COUNT = 16_384


class HeldOutLikelihood:
    """Evaluates energies on validation `rows`, with log Z by importance sampling of `draws`."""

    def __init__(self, rows: Tensor, draws: Tensor, log_proposal_densities: Tensor | float) -> None:
        self._rows = rows
        self._draws = draws
        self._log_proposal_densities = log_proposal_densities

    @classmethod
    def from_mixture(cls, rows: Tensor, proposal: Mixture) -> Self:
        """Draw from `proposal` with the global generator."""
        draws = proposal.draw(VALIDATION_DRAW_COUNT)
        return cls(rows, draws.view(-1, *rows.shape[1:]), proposal.log_prob(draws))

    @torch.no_grad()
    def compute_losses(self, energy: EnergyFunction) -> Tensor:
        """Return the negative log-likelihood of each validation row under `energy`."""
        draw_energies = torch.cat([energy(chunk) for chunk in self._draws.split(2048)])
        log_z = compute_log_mean_weight(-draw_energies - self._log_proposal_densities)
        return energy(self._rows) + log_z


class MixtureBaseline:
    """The Gaussians of an untrained `net`, which `energy` evaluates on standardized states."""

    def __init__(
        self,
        net: VectorEnergy,
        energy: EnergyFunction,
        mixture: Mixture,
        rows: Tensor,
        validation_rows: Tensor,
    ) -> None:
        self._net = net
        self._energy = energy
        self._has_validation_rows = len(validation_rows) > 0
        self._likelihood = HeldOutLikelihood.from_mixture(
            validation_rows, create_noise_mixture(mixture, rows)
        )
        initial_net = copy.deepcopy(net)
        scale_initial_weights(initial_net.layers[-1], 0.0)
        self._initial_state = initial_net.state_dict()

    def compute_losses(self) -> Tensor:
        """Return the negative log-likelihood of each validation row under the current weights."""
        return self._likelihood.compute_losses(self._energy)

    def restore_unless_improved(self) -> None:
        """Reset the network to its Gaussians, unless it has the higher held-out likelihood."""
        if not self._has_validation_rows:
            self._net.load_state_dict(self._initial_state)
            return
        trained_losses = self.compute_losses()
        trained_state = copy.deepcopy(self._net.state_dict())
        self._net.load_state_dict(self._initial_state)
        if is_improvement(self.compute_losses() - trained_losses):
            self._net.load_state_dict(trained_state)


class EnsembleBaseline:
    """A marginal transform and a mixture ensemble of standardized rows, as the base of `net`.

    `max_mean_size` limits the number of components times the number of variables.
    """

    def __init__(self, rows: Tensor, validation_rows: Tensor, max_mean_size: int) -> None:
        all_rows = torch.cat([validation_rows, rows])
        transform = fit_marginal_transform(rows, validation_rows)
        self._latents = transform(all_rows.cpu().double())
        validation_latents, latents = self._latents.split([len(validation_rows), len(rows)])
        self._ensemble = ensemble.fit_ensemble(latents, validation_latents, max_mean_size)

        mixture = self._ensemble.to_mixture()
        self.net = ResidualEnergy(rows.shape[1], mixture.size)
        self.net.transform = transform
        self.net.mixture = mixture
        self.net.minimum = all_rows.amin(0)
        self.net.maximum = all_rows.amax(0)
        self.net.to(rows)

        # The density of the base cancels in the importance weights and in differences of losses.
        draws = self.net.draw_base_rows(VALIDATION_DRAW_COUNT, None)
        self._likelihood = HeldOutLikelihood(validation_rows, draws, 0.0)
        self._initial_losses = self.compute_losses()

    def compute_losses(self) -> Tensor:
        """Return the negative log-likelihood of each validation row, relative to the base."""
        return self._likelihood.compute_losses(self.net.compute_correction)

    def restore_unless_improved(self) -> None:
        """Unless the perceptron raises the held-out likelihood, zero it and refit to all rows."""
        if is_improvement(self._initial_losses - self.compute_losses(), REFIT_MARGIN):
            return
        scale_initial_weights(self.net.output_layer, 0.0)
        self.net.mixture = self._ensemble.refit(self._latents).to_mixture().to(self.net.minimum)
