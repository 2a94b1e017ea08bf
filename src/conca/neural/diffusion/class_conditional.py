"""A diffusion energy that also takes a class label, with one network for all classes.

A label is the index of a class, or the number of classes for "any class". Training replaces some
labels by the latter, so the same module is also the unconditional model.

References
----------
Ho and Salimans (2022). Classifier-free diffusion guidance.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from conca.neural.density.scale_mixture import ScaleMixture
from conca.neural.diffusion.config import DiffusionConfig
from conca.neural.diffusion.noise_conditional_energy import NoiseConditionalEnergy, Prior
from conca.neural.distributions.noisy_mixture import EnergyDerivatives, NoisyGaussianMixture
from conca.neural.tensors import draw_uniform
from conca.neural.training.standardization import Standardizer

#: The fraction of training rows whose label is replaced by "any class". It is heuristic.
LABEL_DROPOUT = 0.2


class _LabeledPrior:
    """Evaluates each row under `priors[label]`. `labels` is tiled to the number of rows."""

    def __init__(self, priors: Sequence[Prior], labels: Tensor) -> None:
        self._priors = priors
        self._labels = labels

    def _group_rows(self, row_count: int) -> list[tuple[Prior, Tensor]]:
        """Return each prior that occurs, with the mask of its rows."""
        labels = self._labels.repeat(row_count // len(self._labels))
        return [(self._priors[label], labels == label) for label in labels.unique().tolist()]

    def compute_energies(self, rows: Tensor, sigma: Tensor) -> Tensor:
        energies = rows.new_empty(len(rows))
        for prior, mask in self._group_rows(len(rows)):
            energies[mask] = prior.compute_energies(rows[mask], sigma)
        return energies

    def compute_derivatives(
        self, rows: Tensor, sigma: Tensor, *, with_log_sigma: bool = False
    ) -> EnergyDerivatives:
        expected_noise = torch.empty_like(rows)
        log_sigma_derivative = rows.new_empty(len(rows))
        for prior, mask in self._group_rows(len(rows)):
            row_sigmas = sigma.expand(len(rows))[mask]
            group = prior.compute_derivatives(rows[mask], row_sigmas, with_log_sigma=with_log_sigma)
            expected_noise[mask] = group.expected_noise
            if group.log_sigma_derivative is not None:
                log_sigma_derivative[mask] = group.log_sigma_derivative
        return EnergyDerivatives(expected_noise, log_sigma_derivative if with_log_sigma else None)

    def draw_samples(self, count: int, generator: torch.Generator) -> Tensor:
        groups = self._group_rows(count)
        draws = torch.cat(
            [prior.draw_samples(int(mask.sum()), generator) for prior, mask in groups]
        )
        row_indices = torch.cat([mask.nonzero()[:, 0] for _, mask in groups])
        return draws[row_indices.argsort()]


class ClassConditionalEnergy(NoiseConditionalEnergy):
    """The unconditional energy, from which `select_labels` derives the conditional ones.

    Attributes
    ----------
    class_priors : ModuleList of NoisyGaussianMixture or ScaleMixture
        One mixture per class. It is empty without full covariances, where only the network
        distinguishes the classes.
    class_frequencies : Tensor of shape (class_count,)
    """

    class_frequencies: Tensor

    def __init__(self, net: nn.Module, standardizer: Standardizer, config: DiffusionConfig) -> None:
        assert config.classes is not None
        self.class_count = len(config.classes.labels)
        labels = torch.tensor([self.class_count]) if config.classes.passes_labels else None
        super().__init__(net, standardizer, config, labels=labels)
        self.class_priors = nn.ModuleList(
            NoisyGaussianMixture(self.feature_count, size, self.feature_count)
            if isinstance(size, int)
            else ScaleMixture(self.feature_count, size)
            for size in config.classes.mixture_sizes
        ).to(self.reference_tensor)
        self.register_buffer("class_frequencies", self.reference_tensor.new_ones(self.class_count))

    def select_labels(self, labels: Tensor) -> NoiseConditionalEnergy:
        """Return the energy under one label, or one per row. It shares this module's weights."""
        labels = labels.to(self.reference_tensor.device)
        priors: list[Prior] = [*self.class_priors, self.prior]
        if not self.class_priors:
            prior = self.prior
        elif len(labels) == 1:
            prior = priors[int(labels)]
        else:
            prior = _LabeledPrior(priors, labels)
        network_labels = None if self.labels is None else labels
        return NoiseConditionalEnergy(
            self.net, self.standardizer, self.config, prior=prior, labels=network_labels
        )

    def drop_labels(self, labels: Tensor, generator: torch.Generator) -> Tensor:
        """Replace a random `LABEL_DROPOUT` of `labels` by "any class"."""
        is_dropped = draw_uniform(self.reference_tensor, generator, len(labels)) < LABEL_DROPOUT
        return labels.masked_fill(is_dropped, self.class_count)
