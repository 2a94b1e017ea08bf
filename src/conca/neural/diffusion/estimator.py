"""`Diffusion`: an energy for each noise level, trained by denoising."""

import copy
import dataclasses
import warnings
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from conca.io.files import FilePath
from conca.neural.diffusion import construction
from conca.neural.diffusion.class_conditional import ClassConditionalEnergy
from conca.neural.diffusion.composition import DiffusionMixin
from conca.neural.diffusion.config import DiffusionConfig
from conca.neural.diffusion.fitting import PriorFitter
from conca.neural.diffusion.noise_conditional_energy import NoiseConditionalEnergy
from conca.neural.diffusion.sampling import ProductOfExperts
from conca.neural.networks.denoisers import NoisePerceptron
from conca.neural.tensors import as_array
from conca.neural.training.base_estimator import NeuralEstimator, use_fixed_seed
from conca.neural.training.batches import BatchSampler
from conca.neural.training.labels import encode_labels
from conca.neural.training.layout import ArrayOrTensor, Data, DataLayout
from conca.neural.training.standardization import Standardizer, validate_examples
from conca.neural.training.trainer import TrainingConfig
from conca.neural.training.validation import MAX_STALLED_STEPS
from conca.utils.random import Seed, create_rng
from conca.utils.validation import check_integer, check_non_negative

#: Up to this many variables, the default mixture is accurate, and training is short.
MAX_SHORT_TRAINING_FEATURES = 4
#: High-dimensional data get a validation split only above this many epochs, where they can overfit.
MAX_EPOCHS_WITHOUT_VALIDATION = 20
#: `score_field` divides by the noise level, so it replaces 0 by this.
MIN_SCORE_SIGMA = 1e-12


class Diffusion(DiffusionMixin, NeuralEstimator):
    """A generative model that learns the data at every noise level, and samples by denoising.

    A network corrects the closed-form energy or score of a Gaussian mixture. In all methods,
    `noise` is a standard deviation in multiples of `scale_`.

    Parameters
    ----------
    output : {"auto", "energy", "score"}, default "auto"
        "energy" learns an energy, whose negative gradient is the score. "score" learns the score
        directly, which is faster. "auto" selects "score" for images and for more than 128
        variables.
    net : torch.nn.Module, optional
        A copy of it is trained. It is called as `net(states, log_noise)` on standardized examples,
        and returns one number per example, or a tensor with the shape of `states`. With labels,
        a third parameter receives the index of each class, or the class count for "any class".
    n_components : int, optional
        Maximum number of Gaussians in the mixture. By default, tables of 5 to 128 variables get an
        ensemble of mixtures, whose size is selected on validation rows.
    n_steps, batch_size, learning_rate, checkpoint, device, random_state
        As in `EBM`. The defaults of the first three depend on the data.

    References
    ----------
    Song and Ermon (2019). Generative modeling by estimating gradients of the data distribution.
    Karras et al. (2022). Elucidating the design space of diffusion-based generative models.
    """

    config_: DiffusionConfig
    module_: NoiseConditionalEnergy
    _config_type = DiffusionConfig

    def __init__(
        self,
        output: str = "auto",
        *,
        net: nn.Module | None = None,
        n_components: int | None = None,
        n_steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        checkpoint: FilePath | None = None,
        device: torch.device | str | None = None,
        random_state: Seed = None,
    ) -> None:
        self.output = output
        self.net = net
        self.n_components = n_components
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state

    @property
    def net_(self) -> nn.Module:
        """The trained network."""
        return self.module_.net

    @property
    def scale_(self) -> np.ndarray:
        """The unit of `noise` for each variable: its standard deviation, pooled for pixels."""
        return as_array(self.module_.standardizer.scale).copy()

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels of a model that was fitted with `y`."""
        if self.config_.classes is None:
            raise AttributeError("classes_ is undefined: fit received no labels in y")
        return np.array(self.config_.classes.labels)

    def fit(self, X: Data, y: Data | None = None) -> Self:
        """Train the model on examples.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *example_shape)
            Vectors or images.
        y : array-like of shape (n_samples,), optional
            A class label for each example, which makes the model class-conditional: text,
            booleans, categories or frequently repeated integers. Other numbers, such as the target
            of a regression pipeline, are ignored with a warning. So is any `y` while an
            unconditional `checkpoint` resumes.

        Returns
        -------
        self
        """
        data = validate_examples("X", X)
        check_integer("the number of examples", len(data), minimum=2)
        layout = DataLayout.from_data(X, data)
        if y is not None and self._has_checkpoint_without("classes"):
            # Release 0.1.0 ignored y, so its checkpoints are unconditional.
            warnings.warn(
                f"y is ignored, since checkpoint={str(self.checkpoint)!r} holds an unconditional "
                "model: for a class-conditional one, delete the file or pass another path",
                stacklevel=2,
            )
            y = None
        classes = construction.detect_classes(y, len(data))
        config = construction.create_initial_config(self.net, self.output, layout, data, classes)
        if y is None or classes is None:
            return self._fit_data(layout, config, data)
        labels = encode_labels("y", y, classes).flatten().to(data.device)
        return self._fit_data(layout, config, data, labels)

    def energy(self, X: Data, noise: float = 0.0) -> ArrayOrTensor:
        """Return the energy of each example, which is higher for less likely ones.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *example_shape)
        noise : float, default 0.0
            The noise level.

        Returns
        -------
        ndarray or Tensor of shape (n_samples,)
            A tensor if `X` is one.
        """
        data = self._validate_rows(X)
        sigma = check_non_negative("noise", noise)
        return self._apply_in_chunks(lambda states: self.module_(states, sigma), X, data)

    def score_field(self, X: Data, noise: float = 0.0) -> ArrayOrTensor:
        """Return the score, which is the gradient of the log density, at each example.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *example_shape)
        noise : float, default 0.0
            The noise level.

        Returns
        -------
        ndarray or Tensor with the shape of `X`
        """
        data = self._validate_rows(X)
        sigma = max(check_non_negative("noise", noise), MIN_SCORE_SIGMA)
        module = self.module_

        def compute_score(states: Tensor) -> Tensor:
            sigma_tensor = module.reference_tensor.new_full((1,), sigma)
            expected_noise = module.predict_noise(module.to_rows(states), sigma_tensor)
            return expected_noise.view_as(states) / (-sigma * module.standardizer.scale)

        return self._apply_in_chunks(compute_score, X, data)

    def denoise(self, X: Data, noise: float) -> ArrayOrTensor:
        """Return the posterior mean of the clean example for each noisy example.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *example_shape)
            Examples with added Gaussian noise.
        noise : float
            The level of that noise.

        Returns
        -------
        ndarray or Tensor with the shape of `X`
        """
        data = self._validate_rows(X)
        sigma = check_non_negative("noise", noise)
        module = self.module_

        def denoise_states(states: Tensor) -> Tensor:
            rows = module.denoise_rows(module.to_rows(states), sigma)
            return module.standardizer.inverse_transform(rows.view_as(states))

        return self._apply_in_chunks(denoise_states, X, data)

    def log_likelihood(self, X: Data, y: Any = None) -> ArrayOrTensor:
        """Return the log density of each example under the sampler `method="ode"`, in nats.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *example_shape)
        y : label or array-like of shape (n_samples,), optional
            For a model that was fitted with labels, the class on which the density is conditioned.

        Returns
        -------
        ndarray or Tensor of shape (n_samples,)
        """
        data = self._validate_rows(X)
        module = self.module_
        log_jacobian = module.standardizer.scale.log().sum()

        def compute_log_density(states: Tensor, labels: Tensor | None = None) -> Tensor:
            energy = self._select_labels(labels)
            return energy.compute_log_likelihood(module.to_rows(states)) - log_jacobian

        if y is None:
            return self._apply_in_chunks(compute_log_density, X, data)
        return self._apply_in_chunks(
            compute_log_density, X, data, self._encode_labels(y, len(data))
        )

    score_samples = log_likelihood

    def score(self, X: Data, y: object = None) -> float:
        """Return the mean log-likelihood, for model selection with scikit-learn.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *example_shape)
        y : ignored

        Returns
        -------
        float
        """
        return float(self.log_likelihood(X).mean())

    def _get_product(self) -> ProductOfExperts:
        check_is_fitted(self, "module_")
        return ProductOfExperts([self.module_])

    def _encode_labels(self, y: Any, row_count: int) -> Tensor:
        """Return `row_count` class indices, for one label or for one per row."""
        if self.config_.classes is None:
            raise ValueError("y requires a class-conditional model: pass labels in fit(X, y)")
        labels = encode_labels("y", y, self.classes_)
        if labels.numel() != 1 and labels.shape not in ((row_count,), (row_count, 1)):
            raise ValueError(
                f"y has shape {tuple(labels.shape)}, expected one label or shape ({row_count},)"
            )
        return labels.flatten().expand(row_count)

    def _select_labels(self, labels: Tensor | None) -> NoiseConditionalEnergy:
        if labels is None or not isinstance(self.module_, ClassConditionalEnergy):
            return self.module_
        return self.module_.select_labels(labels)

    def _select_sample_labels(
        self, y: Any, sample_count: int, has_fixed_values: bool, seed: Seed
    ) -> Tensor | None:
        if y is not None:
            return self._encode_labels(y, sample_count)
        module = self.module_
        has_mixture_weights = module.has_full_covariance
        if (
            not isinstance(module, ClassConditionalEnergy)
            or has_mixture_weights
            or has_fixed_values
        ):
            return None
        # A network alone reproduces the class frequencies only approximately.
        frequencies = as_array(module.class_frequencies).astype(np.float64)
        probabilities = frequencies / frequencies.sum()
        return torch.from_numpy(
            create_rng(seed).choice(len(frequencies), sample_count, p=probabilities)
        )

    def _select_class(self, index: int) -> Self:
        model = copy.copy(self)
        model.module_ = self._select_labels(torch.tensor([index]))
        return model

    def _build_module(self, net: nn.Module | None) -> None:
        if net is None:
            net = construction.create_default_network(self.layout_, self.config_)
        standardizer = Standardizer(self.layout_.shape, self.layout_.compute_dtype)
        is_conditional = self.config_.classes is not None
        module_type = ClassConditionalEnergy if is_conditional else NoiseConditionalEnergy
        self.module_ = module_type(net, standardizer, self.config_)

    def _select_default_training_config(self, row_count: int) -> TrainingConfig:
        """Return heuristic hyperparameters for the size of the data."""
        if not self.module_.has_full_covariance:
            return TrainingConfig(
                step_count=min(12_000, max(1500, row_count // 2)),
                batch_size=64,
                learning_rate=5e-3 if self.net is None else 2e-3,
            )
        has_default_model = self.net is None and self.n_components is None
        if has_default_model and self.layout_.feature_count <= MAX_SHORT_TRAINING_FEATURES:
            return TrainingConfig(step_count=600, batch_size=128, learning_rate=3e-3)
        return TrainingConfig(step_count=2000, batch_size=128, learning_rate=5e-3)

    def _train_module(self, generator: torch.Generator, *data: Tensor) -> None:
        module = self.module_
        row_count = len(data[0])
        training = self._resolve_training_config(self._select_default_training_config(row_count))
        epoch_count = training.step_count * training.batch_size / row_count
        use_validation = module.has_full_covariance or epoch_count > MAX_EPOCHS_WITHOUT_VALIDATION
        sampler = BatchSampler(data, training.batch_size, generator, use_validation=use_validation)
        max_component_count = (
            None if self.n_components is None else check_integer("n_components", self.n_components)
        )
        perceptron = (
            module.net if self.net is None and isinstance(module.net, NoisePerceptron) else None
        )
        has_default_mixture = perceptron is not None and max_component_count is None
        use_ensemble = has_default_mixture and self._can_use_ensemble(sampler)
        if use_ensemble and self.n_steps is None:
            training = dataclasses.replace(training, max_stalled_steps=MAX_STALLED_STEPS)

        fitter = PriorFitter(module, sampler)
        with use_fixed_seed(generator.device):
            module.standardizer.fit(data[0], share_scale=self.config_.is_pixel_data)
            fitter.fit_priors(max_component_count, use_ensemble=use_ensemble)
        self.config_ = module.config

        def compute_loss(fraction: float, states: Tensor, labels: Tensor | None = None) -> Tensor:
            if labels is not None and isinstance(module, ClassConditionalEnergy):
                labels = module.drop_labels(labels, generator)
            return self._select_labels(labels).compute_loss(module.to_rows(states), generator)

        self._run_training(module, compute_loss, sampler, training)
        if perceptron is not None:
            fitter.restore_unless_improved(perceptron)
            self.config_ = module.config
