"""`EBM`: the estimator that learns a neural energy from examples."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import torch
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from conca import api
from conca.inference.conditioning import parse_given
from conca.io.files import FilePath
from conca.neural.density import ensemble
from conca.neural.distributions.covariance import MAX_DENSE_DIMENSION
from conca.neural.distributions.mixture import Mixture
from conca.neural.ebm.baseline import EnsembleBaseline, MixtureBaseline
from conca.neural.ebm.config import EBMConfig
from conca.neural.ebm.scaled_energy import ConditionedScaledEnergy, ScaledEnergy, SigmaRange
from conca.neural.inference.energy import Energy
from conca.neural.losses.base import Loss
from conca.neural.losses.contrastive import NoiseContrastive, ResidualNoiseContrastive
from conca.neural.losses.defaults import (
    LOSS_DEFAULTS,
    LossDefaults,
    create_loss,
    get_module_defaults,
)
from conca.neural.losses.score_matching import MultiscaleDenoising
from conca.neural.networks.energies import VectorEnergy, create_default_network
from conca.neural.networks.image_layout import is_image
from conca.neural.networks.residual_energy import ResidualEnergy
from conca.neural.tensors import EnergyFunction, draw_normal, reshape_per_row
from conca.neural.training.base_estimator import (
    MAX_INITIALIZATION_ROWS,
    NeuralEstimator,
    use_fixed_seed,
)
from conca.neural.training.batches import BatchSampler
from conca.neural.training.layout import ArrayOrTensor, Data, DataLayout
from conca.neural.training.standardization import Standardizer, validate_examples
from conca.neural.training.trainer import TrainingConfig
from conca.neural.training.validation import MAX_STALLED_STEPS
from conca.utils.random import Seed, create_torch_generator
from conca.utils.validation import check_choice


@dataclass(frozen=True)
class InputNoiseConfig:
    """Gaussian noise on the standardized training data. The values are heuristic."""

    #: Noise on constant variables, whose distribution would otherwise have no density.
    constant_variable_std: float = 0.2
    #: Noise on the rows that mixtures are fitted to, so that repeated values cause no collapse.
    initialization_std: float = 0.01
    #: The fraction of training after which `LossDefaults.initial_noise_std` has decayed to 0.
    decay_fraction: float = 0.7


INPUT_NOISE_CONFIG = InputNoiseConfig()
#: A limit on the ensemble's components times variables, for losses that evaluate it in each step.
MAX_EVALUATED_MEAN_SIZE = 1024


class _TrainingSetup(NamedTuple):
    loss: nn.Module
    #: The function of standardized states that `loss` receives.
    energy: EnergyFunction
    #: The starting point of a default network whose likelihood can be estimated.
    baseline: EnsembleBaseline | MixtureBaseline | None


class EBM(NeuralEstimator):
    """A neural energy that is low on the data, for generation and anomaly scoring.

    Parameters
    ----------
    loss : str or torch.nn.Module, default="auto"
        "nce", "pcd", "cd", "sm", "ssm", "dsm", "multiscale" or a loss module. "auto" selects
        "multiscale" for images and for more than 128 variables, and otherwise "nce".
    net : torch.nn.Module, optional
        Maps a batch of standardized examples to one energy each. A copy of it is trained. The
        default depends on the shape of the examples.
    n_steps : int, optional
        The number of training steps. The default depends on `loss`, and permits early stopping.
    batch_size : int, optional
        The number of examples per step. The default depends on `loss`.
    learning_rate : float, optional
        The peak learning rate of Adam. The default depends on `loss`.
    checkpoint : str or path-like, optional
        A file to which training periodically writes its state, and from which it resumes.
    device : torch.device or str, optional
        The training device. The default is that of `net`, or else that of the data.
    random_state : int or generator, optional
        The seed of `fit`, and the default seed of `sample`.

    Attributes
    ----------
    loss_ : torch.nn.Module
        The loss module after training.
    loss_curve_ : list of float
        The training loss of each step.
    n_recoveries_ : int
        The number of rollbacks after divergence.

    References
    ----------
    Song and Kingma, "How to train your energy-based models", 2021.
    """

    module_: ScaledEnergy
    config_: EBMConfig
    _config_type = EBMConfig
    _extra_fitted_attributes = ("loss_",)

    def __init__(
        self,
        loss: str | nn.Module = "auto",
        *,
        net: nn.Module | None = None,
        n_steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        checkpoint: FilePath | None = None,
        device: torch.device | str | None = None,
        random_state: Seed = None,
    ) -> None:
        self.loss = loss
        self.net = net
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state

    @property
    def net_(self) -> nn.Module:
        """The trained network, which takes standardized examples."""
        return self.module_.net

    def fit(self, X: Data, y: object = None) -> Self:
        """Train the energy.

        Parameters
        ----------
        X : array-like or Tensor of shape (n, ...)
            Finite examples, one per row.
        y : ignored

        Returns
        -------
        self
        """
        data = validate_examples("X", X)
        return self._fit_data(DataLayout.from_data(X, data), EBMConfig(), data)

    def energy(self, X: Data) -> ArrayOrTensor:
        """Compute the energy of each example, which is higher for anomalous ones.

        Parameters
        ----------
        X : array-like or Tensor of shape (n, ...)
            Examples with the shape and columns seen in `fit`.

        Returns
        -------
        ndarray or Tensor of shape (n,)
            A tensor if `X` is one.
        """
        data = self._validate_rows(X)
        mean = self.module_.standardizer.mean
        return self._apply_in_chunks(lambda rows: self.module_(rows.to(mean)), X, data)

    def score_samples(self, X: Data) -> ArrayOrTensor:
        """Compute the log density of each example up to a constant, which is minus its energy.

        Parameters
        ----------
        X : array-like or Tensor of shape (n, ...)
            Examples with the shape and columns seen in `fit`.

        Returns
        -------
        ndarray or Tensor of shape (n,)
            A tensor if `X` is one.
        """
        return -self.energy(X)

    def sample(self, n: int = 1, *, given: Any = None, seed: Seed = None) -> ArrayOrTensor:
        """Generate new examples.

        Parameters
        ----------
        n : int, default=1
            The number of examples.
        given : mapping or array-like, optional
            Fixed variables: a mapping from index or column name to value, or an example with NaN
            for the free variables.
        seed : int or generator, optional
            The default is `random_state`.

        Returns
        -------
        ndarray or Tensor of shape (n, ...)
            A tensor if `fit` received one, in the floating-point dtype of the training data.
        """
        seed = self.random_state if seed is None else seed
        samples = api.sample(self, n, given=given, seed=seed)
        return self.layout_.restore_container(samples.states)

    def as_energy(self) -> Energy:
        """Return the learned energy in the units of the data, to scale or add to other energies.

        Returns
        -------
        Energy
        """
        check_is_fitted(self, "module_")
        module = self.module_
        starts = module.draw_starts(create_torch_generator(0, module.reference_tensor.device))
        return Energy(
            module, self.layout_.shape, dtype=module.standardizer.mean.dtype, start=starts
        )

    def condition_on(self, given: Any = None) -> ConditionedScaledEnergy:
        """Return the model over the variables that `given` leaves free."""
        check_is_fitted(self, "module_")
        if isinstance(given, Mapping) and any(isinstance(key, str) for key in given):
            given = parse_given(given, self.layout_.shape, self.layout_.columns)
        conditioned = self.as_energy().condition_on(given)
        return ConditionedScaledEnergy(conditioned.energy, conditioned.potential)

    def _build_module(self, net: nn.Module | None) -> None:
        shape = self.layout_.shape
        standardizer = Standardizer(shape, self.layout_.compute_dtype)
        if self.config_.ensemble_size is not None:
            net = ResidualEnergy(self.layout_.feature_count, self.config_.ensemble_size)
        elif net is None:
            net = create_default_network(shape, self.config_.component_count)
        self.module_ = ScaledEnergy(net, standardizer, self.config_.sigma_range)
        standardizer.to(self.module_.reference_tensor.device)

    def _get_loss_defaults(self) -> LossDefaults:
        if isinstance(self.loss, nn.Module):
            return get_module_defaults(self.loss)
        if check_choice("loss", self.loss, ["auto", *LOSS_DEFAULTS]) != "auto":
            return LOSS_DEFAULTS[self.loss]
        is_high_dimensional = self.layout_.feature_count > MAX_DENSE_DIMENSION
        if is_high_dimensional or is_image(self.layout_.shape):
            return LOSS_DEFAULTS["multiscale"]
        return LOSS_DEFAULTS["nce"]

    def _train_module(self, generator: torch.Generator, *data: Tensor) -> None:
        module = self.module_
        defaults = self._get_loss_defaults()
        config = self._resolve_training_config(
            TrainingConfig(
                defaults.step_count, defaults.batch_size, defaults.learning_rate, MAX_STALLED_STEPS
            )
        )
        is_denoising = defaults.loss_type is MultiscaleDenoising
        has_baseline = (
            self.net is None and isinstance(module.net, VectorEnergy) and not is_denoising
        )
        supports_validation = defaults.loss_type.supports_validation
        batch_sampler = BatchSampler(
            data, config.batch_size, generator, use_validation=supports_validation or has_baseline
        )
        use_ensemble = has_baseline and self._can_use_ensemble(batch_sampler)

        with use_fixed_seed(module.reference_tensor.device):
            share_scale = is_denoising or is_image(self.layout_.shape)
            module.standardizer.fit(data[0], share_scale=share_scale)
            min_noise_stds = self._compute_min_noise_stds(is_denoising)
            if use_ensemble:
                setup = self._initialize_ensemble(defaults, batch_sampler, min_noise_stds)
            else:
                noise_stds = min_noise_stds + INPUT_NOISE_CONFIG.initialization_std
                (states,) = batch_sampler.get_training_subset(MAX_INITIALIZATION_ROWS)
                subset = self._add_noise(states, noise_stds)
        if use_ensemble:  # It already has the weights of the modes, so it needs no input noise.
            defaults = replace(defaults, initial_noise_std=0.0)
        else:
            config = replace(config, max_stalled_steps=None)
            setup = self._initialize_network(defaults, subset, batch_sampler, has_baseline)
        loss, energy, baseline = setup
        if isinstance(loss, Loss):
            loss.generator = generator
        self.loss_ = loss.to(module.reference_tensor.device)

        def compute_batch_loss(completed_fraction: float, rows: Tensor) -> Tensor:
            states = self._standardize_rows(rows)
            multipliers = states.new_full((len(rows),), _compute_noise_decay(completed_fraction))
            if module.training:
                multipliers[: int(defaults.noisy_fraction * config.batch_size)] = 1
            added_stds = defaults.initial_noise_std * reshape_per_row(multipliers, states)
            noise = (min_noise_stds + added_stds) * draw_normal(states, generator)
            return loss(energy, states + noise)

        validate = None
        if baseline is not None and (use_ensemble or not supports_validation):
            validate = baseline.compute_losses
        trained_modules = nn.ModuleList([module, loss])
        self._run_training(trained_modules, compute_batch_loss, batch_sampler, config, validate)
        if baseline is not None:
            baseline.restore_unless_improved()
        if isinstance(module.net, ResidualEnergy):  # Refitting may have removed components.
            self.config_ = replace(self.config_, ensemble_size=module.net.mixture.size)

    def _standardize_rows(self, rows: Tensor) -> Tensor:
        return self.module_.standardizer(rows).to(self.module_.reference_tensor.dtype)

    def _add_noise(self, rows: Tensor, noise_stds: Tensor) -> Tensor:
        """Standardize `rows`, and add noise from the global generator."""
        states = self._standardize_rows(rows)
        return states + noise_stds * torch.randn_like(states)

    def _compute_min_noise_stds(self, is_denoising: bool) -> Tensor:
        """Return the permanent input noise of each variable. A denoising loss adds its own."""
        standardizer = self.module_.standardizer
        stds = self.module_.reference_tensor.new_zeros(standardizer.shape)
        if is_denoising:
            return stds
        is_constant = standardizer.minimum == standardizer.maximum
        return stds.masked_fill(is_constant, INPUT_NOISE_CONFIG.constant_variable_std)

    def _create_loss(
        self, defaults: LossDefaults, rows: Tensor
    ) -> tuple[nn.Module, Mixture | None]:
        """Return the loss for standardized `rows`, and the mixture fitted for its noise, if any."""
        if isinstance(self.loss, nn.Module):
            return copy.deepcopy(self.loss), None
        max_std = float(self.module_.standardizer.principal_axes[0].norm())
        return create_loss(defaults, rows, max_std)

    def _initialize_ensemble(
        self, defaults: LossDefaults, batch_sampler: BatchSampler, noise_stds: Tensor
    ) -> _TrainingSetup:
        """Replace the network by a `ResidualEnergy` whose base is fitted to the data."""
        max_row_count = ensemble.get_max_row_count(self.layout_.feature_count)
        (states,) = batch_sampler.get_training_subset(max_row_count)
        (validation_states,) = batch_sampler.get_validation_rows()
        rows = self._add_noise(states, noise_stds).flatten(1)
        validation_rows = self._add_noise(validation_states, noise_stds).flatten(1)
        is_residual_loss = isinstance(self.loss, str) and defaults.loss_type is NoiseContrastive
        max_mean_size = (
            ensemble.CONFIG.max_mean_size if is_residual_loss else MAX_EVALUATED_MEAN_SIZE
        )
        baseline = EnsembleBaseline(rows, validation_rows, max_mean_size)
        net = baseline.net
        self.module_.net = net
        self.config_ = replace(self.config_, ensemble_size=net.mixture.size)
        if is_residual_loss:
            residual_loss = ResidualNoiseContrastive(net.draw_base_rows)
            return _TrainingSetup(residual_loss, net.compute_correction, baseline)
        loss, _ = self._create_loss(defaults, rows[:MAX_INITIALIZATION_ROWS])
        return _TrainingSetup(loss, net, baseline)

    def _initialize_network(
        self,
        defaults: LossDefaults,
        states: Tensor,
        batch_sampler: BatchSampler,
        has_baseline: bool,
    ) -> _TrainingSetup:
        """Create the loss, and adapt the module to it and to the standardized `states`."""
        module = self.module_
        # A trial call raises a descriptive error if the network is not a valid energy.
        Energy(self.net_, self.layout_.shape).energy(states[:3])
        rows = states.flatten(1)
        loss, data_mixture = self._create_loss(defaults, rows)
        if isinstance(loss, MultiscaleDenoising):
            module.sigma_range = SigmaRange(loss.least, loss.most)
            self.config_ = replace(self.config_, sigma_range=module.sigma_range)
        energy = module.compute_standardized_energies
        if self.net is not None or not isinstance(module.net, VectorEnergy):
            return _TrainingSetup(loss, energy, baseline=None)

        mixture = Mixture.fit(rows) if data_mixture is None else data_mixture
        self.config_ = replace(self.config_, component_count=len(mixture))
        net = VectorEnergy(rows.shape[1], len(mixture)).to(rows)
        net.start_from(mixture)
        module.net = net
        if not has_baseline:
            return _TrainingSetup(loss, energy, baseline=None)
        validation_states = self._standardize_rows(*batch_sampler.get_validation_rows())
        with use_fixed_seed(rows.device):
            baseline = MixtureBaseline(net, energy, mixture, rows, validation_states)
        return _TrainingSetup(loss, energy, baseline)


def _compute_noise_decay(completed_fraction: float) -> float:
    """Return the multiplier of the input noise, which decays quadratically from 1 to 0."""
    return max(0.0, 1 - completed_fraction / INPUT_NOISE_CONFIG.decay_fraction) ** 2
