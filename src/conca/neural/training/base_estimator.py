"""The base class of the neural estimators: devices, seeds, training and the model file."""

import contextlib
import copy
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from conca.io.files import FilePath
from conca.io.model_file import SavedModel
from conca.neural.stored_names import export_state, format_architecture, import_state
from conca.neural.tensors import EVALUATION_CHUNK_SIZE, as_array, seed_global_rng
from conca.neural.training import distributed
from conca.neural.training.batches import BatchSampler
from conca.neural.training.checkpoints import (
    Checkpointer,
    compute_digest,
    extract_tensors,
    read_checkpoint,
    replace_model,
)
from conca.neural.training.layout import ArrayOrTensor, Data, DataLayout, match_container
from conca.neural.training.trainer import Trainer, TrainingConfig, ValidationFunction
from conca.runtime.devices import resolve_device
from conca.utils.random import Seed, create_torch_generator
from conca.utils.validation import check_integer, check_positive

#: Rows of the training data to which initial Gaussians and noise distributions are fitted.
MAX_INITIALIZATION_ROWS = 8192
#: With fewer variables, one Gaussian mixture and a network are accurate, and faster.
MIN_ENSEMBLE_FEATURES = 5
_FITTED_ATTRIBUTES = ("layout_", "config_", "module_", "loss_curve_", "n_recoveries_")


class ModelConfig(Protocol):
    """What an estimator needs, besides the `DataLayout`, to rebuild its module from a file."""

    def to_json(self) -> dict[str, Any]:
        """Return entries for the "layout" of the model file. Checkpoints hash their order."""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the configuration that is stored in the "layout" of a model file."""


def use_fixed_seed(device: torch.device) -> contextlib.AbstractContextManager[None]:
    """Return a context in which the global generators have a fixed seed.

    Initialization from the data runs in it, so that an unseeded run can resume from a checkpoint.
    """
    return seed_global_rng(torch.Generator(device).manual_seed(0))


class NeuralEstimator(BaseEstimator):
    """Base class of the estimators that train a torch module.

    A subclass validates the arguments of `fit` and calls `_fit_data`. That calls its
    `_build_module` and then its `_train_module`, which calls `_run_training`.

    Attributes
    ----------
    layout_ : DataLayout
        Shape, dtype and columns of `X` in `fit`.
    config_ : ModelConfig
        The other choices made in `fit`.
    module_ : nn.Module
        The fitted module.
    loss_curve_ : list of float
        Training loss of each step.
    n_recoveries_ : int
        Number of rollbacks after divergence.
    """

    net: nn.Module | None
    n_steps: int | None
    batch_size: int | None
    learning_rate: float | None
    checkpoint: FilePath | None
    device: torch.device | str | None
    random_state: Seed

    layout_: DataLayout
    config_: ModelConfig
    module_: nn.Module

    _config_type: ClassVar[type[ModelConfig]]
    #: The attributes that `_train_module` of a subclass sets, besides those listed above.
    _extra_fitted_attributes: ClassVar[tuple[str, ...]] = ()
    _min_step_count: ClassVar[int] = 1

    def _build_module(self, net: nn.Module | None) -> None:
        """Set an untrained `module_` around `net`, or around the default network."""
        raise NotImplementedError

    def _train_module(self, generator: torch.Generator, *data: Tensor) -> None:
        """Initialize and train `module_`. Ranks draw equal numbers until `_run_training`."""
        raise NotImplementedError

    @property
    def n_features_in_(self) -> int:
        """Number of variables in one example of `X`."""
        return self.layout_.feature_count

    @property
    def feature_names_in_(self) -> np.ndarray:
        """Column names of `X`, if it was a DataFrame."""
        if not self.layout_.columns:
            raise AttributeError("feature_names_in_ is undefined: X had no column names in fit")
        return np.array(self.layout_.columns, dtype=object)

    def to(self, device: torch.device | str) -> Self:
        """Move the fitted model to a device. A model loaded from a file starts on the CPU.

        Parameters
        ----------
        device : torch.device or str
            The destination, such as "cuda".

        Returns
        -------
        self
        """
        check_is_fitted(self, "module_")
        self.module_.to(resolve_device(device) or "cpu")
        return self

    def _fit_data(self, layout: DataLayout, config: ModelConfig, *data: Tensor) -> Self:
        """Fit to tensors with equal row counts. A failure leaves this estimator unchanged."""
        if len(data[0]) < 2:
            raise ValueError(f"fit requires at least 2 examples, got n_samples = {len(data[0])}")
        if self.net is not None and not isinstance(self.net, nn.Module):
            raise ValueError(f"net must be a torch.nn.Module, got {type(self.net).__name__}")
        net = copy.deepcopy(self.net)
        requested_device = self._resolve_device(data[0])
        distributed.initialize_process_group()
        device = distributed.select_rank_device(requested_device)
        generator = create_torch_generator(self.random_state, device)
        generator.manual_seed(distributed.broadcast_value(generator.initial_seed()))
        data = _pool_rank_data(layout, config, data)

        fitted = copy.copy(self)
        fitted.layout_ = layout
        fitted.config_ = config
        with seed_global_rng(generator):
            fitted._build_module(net)
            fitted.module_.to(device)
            fitted._train_module(generator, *data)
        if self.checkpoint is not None:  # Validation may have replaced the last weights.
            replace_model(self.checkpoint, fitted.to_saved())
        for name in (*_FITTED_ATTRIBUTES, *self._extra_fitted_attributes):
            setattr(self, name, getattr(fitted, name))
        return self

    def _resolve_device(self, data: Tensor) -> torch.device:
        """Return `device` if it is set, else the device of `net`, else that of `data`."""
        if self.device is not None:
            resolve_device(self.device)  # Raises an error if the device is unavailable.
            return torch.device(self.device)
        if self.net is None:
            return data.device
        return next(self.net.parameters(), data).device

    def _resolve_training_config(self, defaults: TrainingConfig) -> TrainingConfig:
        """Return `defaults`, overridden by the hyperparameters that the user has set."""
        step_count = defaults.step_count if self.n_steps is None else self.n_steps
        batch_size = defaults.batch_size if self.batch_size is None else self.batch_size
        learning_rate = defaults.learning_rate if self.learning_rate is None else self.learning_rate
        return TrainingConfig(
            step_count=check_integer("n_steps", step_count, minimum=self._min_step_count),
            batch_size=check_integer("batch_size", batch_size),
            learning_rate=check_positive("learning_rate", learning_rate),
            max_stalled_steps=defaults.max_stalled_steps if self.n_steps is None else None,
        )

    def _can_use_ensemble(self, batch_sampler: BatchSampler) -> bool:
        """Whether the data suit a mixture ensemble, and no checkpoint without one is resumed."""
        if self.layout_.feature_count < MIN_ENSEMBLE_FEATURES:
            return False
        return not self._has_checkpoint_without("ensemble") and batch_sampler.has_validation_rows

    def _has_checkpoint_without(self, layout_key: str) -> bool:
        """Whether `checkpoint` exists, and its "layout" has no entry `layout_key`."""
        if self.checkpoint is None:
            return False
        distributed.initialize_process_group()
        saved = read_checkpoint(self.checkpoint)
        return saved is not None and layout_key not in saved.settings.get("layout", {})

    def _run_training(
        self,
        module: nn.Module,
        compute_loss: Callable[..., Tensor],
        batch_sampler: BatchSampler,
        config: TrainingConfig,
        validate: ValidationFunction | None = None,
    ) -> None:
        """Minimize `compute_loss(completed_fraction, *batch)`, with checkpoints if requested.

        `module` contains `module_` and everything else that the loss changes. The validation
        batches, which select the final weights, are evaluated with `module.training` False.
        `validate` replaces that evaluation.
        """
        validation_batches = batch_sampler.create_validation_batches()

        def compute_training_loss(fraction: float) -> Tensor:
            return compute_loss(fraction, *batch_sampler.draw_batch())

        def compute_validation_losses() -> Tensor:
            return torch.stack([compute_loss(1.0, *batch).detach() for batch in validation_batches])

        if not validation_batches:
            validate = None
        elif validate is None:
            validate = compute_validation_losses
        trainer = Trainer(
            module,
            compute_training_loss,
            config.step_count,
            config.learning_rate,
            batch_sampler.generator,
            config.max_stalled_steps,
        )
        if self.checkpoint is None:
            trainer.run(validate)
        else:
            run_digest = compute_digest(
                batch_sampler.data,
                self._get_stored_params(),
                self._get_stored_layout(),
                format_architecture(self.module_),
            )
            checkpointer = Checkpointer(
                self.checkpoint, trainer, run_digest, type(self).__name__, self.to_saved
            )
            checkpointer.resume_training()
            checkpointer.write_if_due()  # An unwritable path fails here, before any training.
            trainer.run(validate, checkpointer.write_if_due)
        # Buffers, such as batch normalization statistics, differ between the ranks.
        distributed.broadcast_tensors(self.module_.buffers())
        self.loss_curve_ = trainer.losses
        self.n_recoveries_ = trainer.recovery_count

    def _validate_rows(self, X: Data, name: str = "X") -> Tensor:
        """Return `X` as a tensor, if the model is fitted and `X` matches `layout_`."""
        check_is_fitted(self, "module_")
        return self.layout_.validate_rows(name, X)

    def _apply_in_chunks(
        self, function: Callable[..., Tensor], X: object, *data: Tensor
    ) -> ArrayOrTensor:
        """Apply `function` to chunks of `data` on the model's device. A tensor `X` gives one."""
        model_device = next(self.module_.parameters()).device
        inputs = data[0]
        chunk_row_count = max(1, EVALUATION_CHUNK_SIZE // max(16, inputs.shape[1:].numel()))
        chunk_results = []
        with torch.no_grad():
            for chunk in zip(*(tensor.split(chunk_row_count) for tensor in data), strict=True):
                result = function(*(tensor.to(model_device) for tensor in chunk))
                chunk_results.append(result.to(inputs.device))
        results = torch.cat(chunk_results)
        if inputs.is_floating_point() and results.is_floating_point():
            results = results.to(inputs.dtype)
        return match_container(X, results)

    def _get_stored_params(self) -> dict[str, Any]:
        """Return the string and number parameters, except those specific to this machine."""
        return {
            name: value
            for name, value in self.get_params(deep=False).items()
            if name not in ("checkpoint", "device") and _is_storable(value)
        }

    def _get_stored_layout(self) -> dict[str, Any]:
        return self.layout_.to_json() | self.config_.to_json()

    def to_saved(self) -> SavedModel:
        """Return the content of the model file, for `conca.save`."""
        check_is_fitted(self, "module_")
        state = export_state(self.module_)
        arrays = {f"model.{key}": as_array(value).copy() for key, value in state.items()}
        settings = {
            "params": self._get_stored_params(),
            "layout": self._get_stored_layout(),
            "own_net": self.net is not None,
        }
        return SavedModel(arrays, settings)

    @classmethod
    def from_saved(cls, saved: SavedModel, net: nn.Module | None = None) -> Self:
        """Return the model in `saved`, for `conca.load`. A custom `net` receives the weights."""
        has_custom_net = saved.settings["own_net"]
        if has_custom_net and not isinstance(net, nn.Module):
            raise ValueError(
                "the model was trained with a custom network: pass a module of the same "
                f"architecture as net=, got {type(net).__name__}"
            )
        if not has_custom_net and isinstance(net, nn.Module):
            raise ValueError(
                f"net is a {type(net).__name__}, but the model uses the default network: "
                "load it without net="
            )
        model = cls(**saved.settings["params"], net=net)
        model.layout_ = DataLayout.from_json(saved.settings["layout"])
        model.config_ = cls._config_type.from_json(saved.settings["layout"])
        with torch.random.fork_rng(devices=[]):
            model._build_module(net)
        try:
            import_state(model.module_, extract_tensors(saved, "model."))
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise ValueError(f"the saved weights do not match net: {reason}") from error
        model.module_.eval()
        return model


def _is_storable(value: object) -> bool:
    """Whether `value` is a string, or a Python or NumPy number or boolean."""
    if isinstance(value, Tensor | nn.Module):
        return False
    return isinstance(value, str) or hasattr(value, "real")


def _pool_rank_data(
    layout: DataLayout, config: ModelConfig, data: tuple[Tensor, ...]
) -> tuple[Tensor, ...]:
    """Return the same examples on every rank, as scales and validation rows derive from them."""
    if distributed.get_world_size() == 1:
        return data
    description = layout.to_json() | config.to_json()
    for rank, other_description in enumerate(distributed.gather_values(description)):
        if other_description != description:
            raise ValueError(
                f"rank {rank} has different kinds of data ({other_description}) from this rank "
                f"({description}): pass the same data to every process"
            )
    if len(set(distributed.gather_values(compute_digest(data)))) == 1:
        return data
    warnings.warn(
        "the ranks received different examples, and train on their union: seed any random "
        "split, or the test rows of one rank will be used for training",
        stacklevel=4,
    )
    return tuple(torch.cat(distributed.gather_values(tensor.cpu())) for tensor in data)
