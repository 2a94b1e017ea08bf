"""`JEPA`: an energy that is the error of predicting one embedding from another."""

import math
import warnings
from typing import Any, NoReturn, Self

import numpy as np
import torch
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from conca import api
from conca.io.files import FilePath
from conca.neural.jepa import regularizers
from conca.neural.jepa.action_spaces import (
    ActionSpace,
    ContinuousActions,
    DiscreteActions,
    find_discrete_actions,
)
from conca.neural.jepa.config import ActionConfig, JEPAConfig
from conca.neural.jepa.models import MaskedImageModel, WorldModel
from conca.neural.jepa.planning import Route
from conca.neural.networks.image_layout import MAX_CHANNELS, MIN_SIDE_LENGTH, is_image
from conca.neural.tensors import as_tensor
from conca.neural.training.base_estimator import NeuralEstimator, use_fixed_seed
from conca.neural.training.batches import BatchSampler
from conca.neural.training.layout import ArrayOrTensor, Data, DataLayout
from conca.neural.training.standardization import Standardizer, validate_examples
from conca.neural.training.trainer import TrainingConfig
from conca.utils.random import Seed
from conca.utils.validation import check_finite, check_integer

DEFAULT_IMAGE_EMBEDDING_SIZE = 64
DEFAULT_WORLD_EMBEDDING_SIZE = 16
MAX_EMBEDDING_SIZE = 4096
DEFAULT_HORIZON = 6
MAX_WARP = 5
#: The regularizers and batch normalization compare the rows of a batch.
MIN_BATCH_SIZE = 4


class JEPA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, NeuralEstimator):
    """A joint-embedding predictive architecture, for image features or for a world model.

    From images, it learns features without labels. From transitions, it learns to predict the
    effect of actions, and can plan.

    Parameters
    ----------
    net : torch.nn.Module, optional
        An encoder, or a `ModuleDict` with an "encoder", a "predictor" or both. A copy of it is
        trained on standardized examples.
    embedding_size : int, optional
        The default is 64 for images and 16 for transitions.
    guard : bool, default True
        Whether the loss includes the regularizer that prevents collapse.
    warp : float, default 1.0
        Strength, from 0 to 5, of the random deformations that image features become invariant to.
    n_steps, batch_size, learning_rate, checkpoint, device, random_state
        As in `EBM`. `n_steps=0` gives an untrained encoder, as a baseline.

    Attributes
    ----------
    spread_curve_ : list of float
        The value of `spread_` on the batch of each training step. It is not saved.

    References
    ----------
    LeCun (2022). A path towards autonomous machine intelligence.
    """

    config_: JEPAConfig
    module_: MaskedImageModel | WorldModel
    _config_type = JEPAConfig
    _extra_fitted_attributes = ("spread_curve_",)
    _min_step_count = 0

    def __init__(
        self,
        *,
        net: nn.Module | None = None,
        embedding_size: int | None = None,
        guard: bool = True,
        warp: float = 1.0,
        n_steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        checkpoint: FilePath | None = None,
        device: torch.device | str | None = None,
        random_state: Seed = None,
    ) -> None:
        self.net = net
        self.embedding_size = embedding_size
        self.guard = guard
        self.warp = warp
        self.n_steps = n_steps
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.checkpoint = checkpoint
        self.device = device
        self.random_state = random_state

    @property
    def encoder_(self) -> nn.Module:
        """The trained encoder, which takes standardized examples."""
        return self.module_.encoder

    @property
    def spread_(self) -> float:
        """The root mean square standard deviation of the coordinates of the embeddings."""
        return float(regularizers.compute_rms_std(self.module_.covariance))

    @property
    def rank_(self) -> float:
        """The effective number of directions in which the embeddings vary."""
        return float(regularizers.compute_effective_rank(self.module_.covariance))

    @property
    def collapsed_(self) -> bool:
        """Whether `spread_` is so low that the embeddings are nearly constant."""
        return self.spread_ < self.module_.min_embedding_std

    @property
    def _n_features_out(self) -> int:
        """The number of columns of `transform`, for scikit-learn's `get_feature_names_out`."""
        states = self.module_.standardizer.mean[None]
        return self._apply_in_chunks(self.module_.compute_features, states, states).shape[1]

    def fit(
        self,
        X: Data,
        y: object = None,
        *,
        actions: Data | None = None,
        next_states: Data | None = None,
    ) -> Self:
        """Train on images, or on transitions.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *state_shape)
            Images. With `actions`, the states before the transitions, as images or vectors.
        y : ignored
        actions : array-like or Tensor of shape (n_samples, *action_shape), optional
            The action taken in each state.
        next_states : array-like or Tensor with the shape of `X`, optional
            The state that each action led to.

        Returns
        -------
        self

        Warns
        -----
        CollapseWarning
            If `collapsed_` is true after training.
        """
        if not isinstance(self.guard, bool | np.bool_):
            raise ValueError(f"guard must be True or False, got {self.guard!r}")
        if not 0 <= check_finite("warp", self.warp) <= MAX_WARP:
            raise ValueError(f"warp must be from 0 to {MAX_WARP}, got {self.warp!r}")
        states = validate_examples("X", X)
        layout = DataLayout.from_data(X, states)
        if actions is None and next_states is None:
            _check_image_shape(layout.shape)
            embedding_size = self._resolve_embedding_size(DEFAULT_IMAGE_EMBEDDING_SIZE)
            self._fit_data(layout, JEPAConfig(embedding_size, None), states)
        elif actions is None or next_states is None:
            missing_name = "actions" if actions is None else "next_states"
            raise ValueError(
                f"{missing_name} is None: to learn transitions, pass both actions= and next_states="
            )
        else:
            action_values = as_tensor("actions", actions)
            action_rows = _to_action_rows(action_values)
            next_rows = layout.validate_rows("next_states", next_states)
            _check_row_counts(X=states, actions=action_rows, next_states=next_rows)
            action_config = ActionConfig(
                layout=DataLayout.from_data(actions, action_values),
                is_integer=not action_values.is_floating_point(),
                discrete_count=len(find_discrete_actions(action_rows)),
            )
            embedding_size = self._resolve_embedding_size(DEFAULT_WORLD_EMBEDDING_SIZE)
            config = JEPAConfig(embedding_size, action_config)
            self._fit_data(layout, config, states, action_rows, next_rows)
        self._warn_if_collapsed()
        return self

    def transform(self, X: Data) -> ArrayOrTensor:
        """Return the features of each image, or for a world model the embedding of each state.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *state_shape)

        Returns
        -------
        ndarray or Tensor of shape (n_samples, feature_count)
            A tensor if `X` is one.
        """
        states = self._validate_rows(X)
        return self._apply_in_chunks(self.module_.compute_features, X, states)

    def energy(
        self, X: Data, targets: Data | None = None, *, actions: Data | None = None
    ) -> ArrayOrTensor:
        """Return the error of predicting the embedding of each target from that of its state.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *state_shape)
            States. A model of images masks a block of each.
        targets : array-like or Tensor with the shape of `X`, optional
            A world model requires the next states. For images, the default is `X`.
        actions : array-like or Tensor of shape (n_samples, *action_shape), optional
            A world model requires them, and a model of images takes none.

        Returns
        -------
        ndarray or Tensor of shape (n_samples,)
        """
        states = self._validate_rows(X)
        action_config = self.config_.actions
        if action_config is None:
            if actions is not None:
                raise ValueError("actions must be None, since the model was fitted without them")
            target_states = states if targets is None else self._validate_rows(targets, "targets")
            _check_row_counts(X=states, targets=target_states)
            return self._apply_in_chunks(self.module_.compute_energies, X, states, target_states)

        if actions is None or targets is None:
            raise ValueError(
                "a model fitted to transitions requires targets and actions: "
                "call energy(X, next_states, actions=...)"
            )
        action_rows = _validate_actions(actions, action_config.layout)
        target_states = self._validate_rows(targets, "targets")
        _check_row_counts(X=states, actions=action_rows, targets=target_states)
        return self._apply_in_chunks(
            self.module_.compute_energies, X, states, action_rows, target_states
        )

    def route(self, start: Data, goal: Data, horizon: int = DEFAULT_HORIZON) -> Route:
        """Return the energy of action sequences from a start towards a goal, for `minimize`.

        Parameters
        ----------
        start, goal : array-like or Tensor of shape state_shape
            One state each.
        horizon : int, default 6
            Number of actions in a sequence.

        Returns
        -------
        Route
        """
        check_is_fitted(self, "module_")
        world = self.module_
        action_config = self.config_.actions
        if not isinstance(world, WorldModel) or action_config is None:
            raise ValueError("planning requires a model fitted with actions= and next_states=")
        states = [self._validate_state("start", start), self._validate_state("goal", goal)]
        with torch.no_grad():
            batch = torch.cat([state.to(world.standardizer.mean) for state in states])
            endpoints = world.compute_features(batch)
        for name, embedding in zip(("start", "goal"), endpoints, strict=True):
            if not embedding.isfinite().all():
                raise ValueError(
                    f"the embedding of {name} overflows: it is too far from the states in fit"
                )
        dtype = torch.int64 if action_config.is_integer else action_config.layout.dtype
        shape = (horizon, *action_config.layout.shape)
        return Route(world, endpoints, shape, dtype, isinstance(start, Tensor))

    def plan(
        self, start: Data, goal: Data, horizon: int = DEFAULT_HORIZON, *, seed: Seed = None
    ) -> ArrayOrTensor:
        """Return the next actions towards a goal. Take the first, observe, and plan again.

        Parameters
        ----------
        start, goal, horizon
            As in `route`.
        seed : int or generator, optional
            The default is `random_state`.

        Returns
        -------
        ndarray or Tensor of shape (horizon, *action_shape)
            A tensor if `start` is one.
        """
        seed = self.random_state if seed is None else seed
        return api.minimize(self.route(start, goal, horizon), seed=seed).state

    def condition_on(self, given: Any = None) -> NoReturn:
        """Raise `ValueError`, since only a `route` supports an inference function."""
        raise ValueError(
            "model is a JEPA, whose energy compares pairs and is not normalized, so it has no "
            "samples, log Z or minimum: to plan, minimize model.route(start, goal)"
        )

    def _resolve_embedding_size(self, default: int) -> int:
        if self.embedding_size is None:
            return default
        return check_integer("embedding_size", self.embedding_size, 2, MAX_EMBEDDING_SIZE)

    def _build_module(self, net: nn.Module | None) -> None:
        standardizer = Standardizer(self.layout_.shape, self.layout_.compute_dtype)
        embedding_size = self.config_.embedding_size
        if self.config_.actions is None:
            self.module_ = MaskedImageModel(net, standardizer, embedding_size)
        else:
            action_space = _create_action_space(self.config_.actions)
            self.module_ = WorldModel(net, standardizer, embedding_size, action_space)
        self.module_.to(self.module_.reference_tensor.device)

    def _select_default_training_config(self, row_count: int) -> TrainingConfig:
        """Return heuristic hyperparameters for the type and the size of the data."""
        if isinstance(self.module_, MaskedImageModel):
            step_count = min(max(row_count, 500), 10_000)
            return TrainingConfig(step_count, batch_size=64, learning_rate=5e-3)
        batch_size = 128 if is_image(self.layout_.shape) else 256
        return TrainingConfig(step_count=3000, batch_size=batch_size, learning_rate=5e-3)

    def _train_module(self, generator: torch.Generator, *data: Tensor) -> None:
        module = self.module_
        with use_fixed_seed(generator.device):
            module.fit_statistics(*data)
        training = self._resolve_training_config(self._select_default_training_config(len(data[0])))
        check_integer("batch_size", training.batch_size, minimum=MIN_BATCH_SIZE)
        monitor = regularizers.CollapseMonitor(training.step_count).to(generator.device)

        def compute_loss(fraction: float, *batch: Tensor) -> Tensor:
            if isinstance(module, MaskedImageModel):
                output = module.compute_loss(
                    *batch, warp=self.warp, regularize=self.guard, generator=generator
                )
            else:
                output = module.compute_loss(*batch, regularize=self.guard, generator=generator)
            step = round(fraction * training.step_count)
            monitor.record_batch(step, output.embeddings, module.covariance)
            return output.loss

        sampler = BatchSampler(data, training.batch_size, generator, use_validation=False)
        self._run_training(nn.ModuleList([module, monitor]), compute_loss, sampler, training)
        self.spread_curve_ = monitor.embedding_stds.tolist()

    def _warn_if_collapsed(self) -> None:
        if not self.collapsed_:
            return
        hint = "try a lower learning_rate or another net" if self.guard else "set guard=True"
        warnings.warn(
            f"the embeddings have collapsed: spread_ is {self.spread_:.1g}, below "
            f"{self.module_.min_embedding_std}, so they are nearly constant; {hint}",
            regularizers.CollapseWarning,
            stacklevel=3,
        )

    def _validate_state(self, name: str, state: Any) -> Tensor:
        """Return a batch of one state, from a state, a pandas Series or such a batch."""
        if hasattr(state, "to_frame") and self.layout_.columns:
            state = state.to_frame().T
        if not hasattr(state, "columns"):
            state = as_tensor(name, state)
            if state.dim() == len(self.layout_.shape):
                state = state[None]
        batch = self._validate_rows(state, name)
        if len(batch) != 1:
            raise ValueError(f"{name} must be one state, got {len(batch)}")
        return batch


def _create_action_space(config: ActionConfig) -> ActionSpace:
    action_size = config.layout.feature_count
    dtype = config.layout.compute_dtype
    if config.discrete_count > 0:
        return DiscreteActions(config.discrete_count, action_size, dtype)
    return ContinuousActions(action_size, dtype, config.is_integer)


def _to_action_rows(actions: Tensor) -> Tensor:
    """Flatten each action, which may be a scalar, to a finite row."""
    rows = actions[:, None] if actions.dim() == 1 else actions
    return validate_examples("actions", rows).flatten(1)


def _validate_actions(actions: Data, layout: DataLayout) -> Tensor:
    """Return `actions` as rows, if they match the `layout` of the actions in `fit`."""
    if layout.shape == ():
        values = as_tensor("actions", actions)
        if values.dim() == 1:
            return _to_action_rows(values)
    return _to_action_rows(layout.validate_rows("actions", actions))


def _check_row_counts(**arguments: Tensor) -> None:
    row_counts = {name: len(values) for name, values in arguments.items()}
    if len(set(row_counts.values())) > 1:
        description = ", ".join(f"{name} has {count:,}" for name, count in row_counts.items())
        raise ValueError(
            f"the row counts must be equal, but {description}: from a trajectory, pass "
            "states[:-1] and states[1:]"
        )


def _check_image_shape(shape: tuple[int, ...]) -> None:
    if is_image(shape):
        return
    side_length = math.isqrt(math.prod(shape))
    is_square = side_length**2 == math.prod(shape) and side_length >= MIN_SIDE_LENGTH
    suggested_sides = f"{side_length}, {side_length}" if is_square else "height, width"
    raise ValueError(
        f"X has rows of shape {shape}, but without actions a JEPA requires images of at least "
        f"{MIN_SIDE_LENGTH} × {MIN_SIDE_LENGTH} pixels with up to {MAX_CHANNELS} channels: "
        f"if they are flattened, pass X.reshape(-1, {suggested_sides})"
    )
