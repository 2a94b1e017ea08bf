"""The steps of `Diffusion.fit` before and after gradient descent."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from conca.neural.density import ensemble
from conca.neural.density.scale_mixture import ScaleMixture
from conca.neural.diffusion import prior
from conca.neural.diffusion.class_conditional import ClassConditionalEnergy
from conca.neural.diffusion.noise_conditional_energy import NoiseConditionalEnergy
from conca.neural.distributions.noisy_mixture import NoisyGaussianMixture
from conca.neural.networks.denoisers import NoisePerceptron
from conca.neural.networks.initialization import scale_initial_weights
from conca.neural.training.base_estimator import MAX_INITIALIZATION_ROWS
from conca.neural.training.batches import BatchSampler
from conca.neural.training.validation import DEFAULT_MARGIN, REFIT_MARGIN, is_improvement

#: `sigma_max` as a multiple of the standard deviation along the first principal axis.
SIGMA_MAX_RATIO = 2.5
#: The validation rows on which the likelihood is integrated after training.
MAX_LIKELIHOOD_ROWS = 512
#: A class with fewer training or validation rows gets a plain mixture instead of an ensemble.
MIN_CLASS_ENSEMBLE_ROWS = 4


class _SplitRows(NamedTuple):
    """Standardized rows, split as in the `BatchSampler`."""

    training: Tensor
    validation: Tensor

    def merge_rows(self) -> Tensor:
        """Return all rows, the validation rows first so that a row limit retains them."""
        return torch.cat([self.validation, self.training])


def _install_class_priors(module: ClassConditionalEnergy, mixtures: Sequence[nn.Module]) -> None:
    """Set the mixture of each class, and record its size in `module.config`."""
    module.class_priors = nn.ModuleList(mixtures).to(module.reference_tensor)
    sizes = tuple(
        mixture.size if isinstance(mixture, ScaleMixture) else len(mixture.get_buffer("means"))
        for mixture in mixtures
    )
    assert module.config.classes is not None
    classes = replace(module.config.classes, mixture_sizes=sizes)
    module.config = replace(module.config, classes=classes)


class PriorFitter:
    """Fits the mixtures of `module` to the rows of `sampler`, and updates `module.config`."""

    def __init__(self, module: NoiseConditionalEnergy, sampler: BatchSampler) -> None:
        self._module = module
        self._sampler = sampler
        self._ensemble: ensemble.Ensemble | None = None
        self._class_ensembles: dict[int, ensemble.Ensemble] = {}

    def _get_training_rows(self, max_row_count: int) -> Tensor:
        return self._module.to_rows(self._sampler.get_training_subset(max_row_count)[0])

    def _get_ensemble_rows(self) -> _SplitRows:
        rows = self._get_training_rows(ensemble.get_max_row_count(self._module.feature_count))
        return _SplitRows(rows, self._module.to_rows(self._sampler.get_validation_rows()[0]))

    def fit_priors(self, max_component_count: int | None, *, use_ensemble: bool) -> None:
        """Fit the unconditional mixture and those of the classes, and derive the noise range."""
        module = self._module
        config = module.config
        if use_ensemble:
            self._ensemble = ensemble.fit_ensemble(*self._get_ensemble_rows())
            self._install_ensemble(self._ensemble)
            sigma_min = prior.select_sigma_min(module.get_buffer("prior.variances"))
        else:
            rows = self._get_training_rows(MAX_INITIALIZATION_ROWS)
            if module.has_full_covariance:
                mixture, sigma_min = prior.fit_full_covariance_prior(rows, max_component_count)
            else:
                mixture, sigma_min = prior.fit_low_rank_prior(rows, config.is_pixel_data)
            module.prior = mixture.to(module.reference_tensor)
            module.config = replace(
                config, component_count=len(mixture.means), axis_count=mixture.axes.shape[1]
            )
        if isinstance(module, ClassConditionalEnergy):
            sigma_min = min([sigma_min, *self._fit_class_priors(module, max_component_count)])
        max_std = max(1.0, float(module.standardizer.principal_axes[0].norm()))
        module.config = replace(
            module.config,
            sigma_min=float(f"{sigma_min:.1g}"),
            sigma_max=round(SIGMA_MAX_RATIO * max_std, 1),
        )

    def _install_ensemble(self, fitted: ensemble.Ensemble) -> None:
        module = self._module
        mixture = fitted.to_mixture().to(module.reference_tensor)
        module.prior = mixture
        module.config = replace(module.config, ensemble_size=mixture.size)

    def _get_class_rows(self, label: int) -> _SplitRows:
        """Return the training rows and the validation rows of one class."""
        module = self._module
        states, labels = self._sampler.data
        indices = self._sampler.select_training_indices(labels == label)
        class_states = states[indices[:MAX_INITIALIZATION_ROWS].to(states.device)]
        validation_states, validation_labels = self._sampler.get_validation_rows()
        return _SplitRows(
            module.to_rows(class_states.to(module.reference_tensor.device)),
            module.to_rows(validation_states)[validation_labels == label],
        )

    def _fit_class_priors(
        self, module: ClassConditionalEnergy, max_component_count: int | None
    ) -> list[float]:
        """Fit the frequency and the mixture of each class. Return the mixtures' `sigma_min`."""
        labels = self._sampler.data[1]
        module.class_frequencies.copy_(labels.bincount() / len(labels))
        if not module.has_full_covariance:
            return []
        # The classes share one size limit, but each can have an ensemble of two components.
        max_mean_size = max(
            ensemble.CONFIG.max_mean_size // module.class_count, 2 * module.feature_count
        )
        mixtures: list[NoisyGaussianMixture | ScaleMixture] = []
        for label in range(module.class_count):
            rows = self._get_class_rows(label)
            if self._ensemble is not None and min(map(len, rows)) >= MIN_CLASS_ENSEMBLE_ROWS:
                self._class_ensembles[label] = ensemble.fit_ensemble(*rows, max_mean_size)
                mixtures.append(self._class_ensembles[label].to_mixture())
            else:
                mixtures.append(prior.fit_class_prior(rows.training, max_component_count))
        _install_class_priors(module, mixtures)
        return [prior.select_sigma_min(mixture.variances) for mixture in mixtures]

    def restore_unless_improved(self, net: NoisePerceptron) -> None:
        """Zero the output of `net`, unless it raises the held-out likelihood of the mixtures."""
        margin = DEFAULT_MARGIN if self._ensemble is None else REFIT_MARGIN
        if is_improvement(self._compute_likelihood_gains(), margin):
            return
        scale_initial_weights(net.output_layer, 0.0)
        if self._ensemble is not None:
            self._install_ensemble(self._ensemble.refit(self._get_ensemble_rows().merge_rows()))
        if isinstance(self._module, ClassConditionalEnergy):
            mixtures = list(self._module.class_priors)
            for label, fitted in self._class_ensembles.items():
                rows = self._get_class_rows(label).merge_rows()
                mixtures[label] = fitted.refit(rows).to_mixture()
            _install_class_priors(self._module, mixtures)

    @torch.no_grad()
    def _compute_likelihood_gains(self) -> Tensor:
        module = self._module
        states, *labels = (
            tensor[:MAX_LIKELIHOOD_ROWS] for tensor in self._sampler.get_validation_rows()
        )
        if len(states) == 0:
            return module.reference_tensor.new_empty(0)
        if isinstance(module, ClassConditionalEnergy):
            generator = torch.Generator(states.device).manual_seed(0)
            module = module.select_labels(module.drop_labels(labels[0], generator))
        return module.compute_likelihood_gains(module.to_rows(states))
