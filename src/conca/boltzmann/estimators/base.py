"""The base class of the Boltzmann machine estimators."""

import copy
import hashlib
import math
import numbers
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from conca.api import log_partition, sample
from conca.boltzmann.hidden_layer import HiddenLayer
from conca.boltzmann.inference.binary_step import BinaryStepSampler
from conca.boltzmann.inference.conditioned_model import FreeEnergyModel
from conca.boltzmann.inference.likelihood import Likelihood, bracket_log_z, compute_log_marginals
from conca.boltzmann.matrices import Matrix, map_row_chunks, to_dense
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training import defaults
from conca.boltzmann.training.config import SAMPLING_METHODS, TrainingConfig, UpdateConfig
from conca.boltzmann.training.dataset import Dataset, create_dataset
from conca.boltzmann.training.moment_matching import MomentMatcher
from conca.boltzmann.training.sample_weights import WeightedRows, apply_sample_weight
from conca.boltzmann.training.state import Checkpoint, StageRecord
from conca.boltzmann.training.trainer import FitResult, Trainer
from conca.boltzmann.units import RangePolicy, VisibleUnits
from conca.io.files import FilePath
from conca.io.model_file import SavedModel, serialize_random_state
from conca.kernels.boltzmann.arrays import NetworkArrays
from conca.runtime.devices import Device, resolve_device
from conca.runtime.executor import create_executor, get_thread_count
from conca.utils.exceptions import ParameterError
from conca.utils.random import Seed, create_rng
from conca.utils.validation import (
    check_choice,
    check_finite,
    check_integer,
    check_non_negative,
    check_positive,
    check_row_weights,
)

# Constructor parameters that a resumed fit may change.
_RUNTIME_PARAMETERS = ("n_jobs", "verbose", "checkpoint", "device")
# The AIS effort of `score_samples` for each row with missing values.
_MARGINAL_CHAIN_COUNT = 16
_MARGINAL_STEP_COUNT = 200
# Reverse AIS draws its initial states from this many rows more than it has chains.
_EXTRA_INITIAL_ROW_COUNT = 1000


@dataclass
class ModelCache:
    """Values derived from an estimator's fitted arrays, valid while those equal `fitted_arrays`."""

    fitted_arrays: list[Any]
    parameters: RBMParameters
    log_z: float | None = None
    _hidden_layers: dict[type, HiddenLayer] = field(default_factory=dict)

    @cached_property
    def network(self) -> NetworkArrays:
        return self.parameters.to_network()

    @cached_property
    def binary_step_sampler(self) -> BinaryStepSampler:
        return BinaryStepSampler(self.parameters)

    def get_hidden_layer(self, dtype: type) -> HiddenLayer:
        """Return the hidden layer of `parameters` in `dtype`, creating it on first use."""
        if dtype not in self._hidden_layers:
            parameters = self.parameters
            layer = HiddenLayer(parameters.weights, parameters.hidden_bias, dtype)
            self._hidden_layers[dtype] = layer
        return self._hidden_layers[dtype]


class _SamplerMetadata(NamedTuple):
    """The sampler metadata of a fit, and the digest of the parameters for which it is valid."""

    parameter_digest: str
    arrays: dict[str, np.ndarray]


# The caches are stored outside the estimators, so they are not pickled or seen as fitted state.
_caches: WeakKeyDictionary[BaseBoltzmannEstimator, ModelCache] = WeakKeyDictionary()


class BaseBoltzmannEstimator(BaseEstimator, ABC):
    """An estimator that trains and samples as one RBM, whose last visible units may be latent.

    A subclass defines the conversion between its fitted attributes and `RBMParameters`.
    """

    method: str
    n_steps: int | None
    learning_rate: float
    batch_size: int | None
    n_iter: int | None
    prior: float | None
    sparsity: float
    smoothness: float | None = 0.0
    validation_fraction: float
    tol: float
    checkpoint: FilePath | None
    verbose: int
    random_state: Seed
    n_jobs: int | None
    device: Device = None

    units_: VisibleUnits
    history_: list[StageRecord]
    n_iter_: int
    _sampler_metadata: _SamplerMetadata | None = None

    @abstractmethod
    def _get_fitted_arrays(self) -> list[Any]:
        """Return the public attributes that define the model. Users may assign any array-like."""

    @abstractmethod
    def _build_parameters(self) -> RBMParameters:
        """Convert the public attributes to an RBM."""

    @abstractmethod
    def _set_fitted_attributes(self, parameters: RBMParameters) -> None:
        """Invert `_build_parameters`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = True
        return tags

    def _validate_input(self, X: ArrayLike, *, reset: bool = False) -> Matrix:
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", ensure_all_finite="allow-nan"
        )

    def _validate_training_data(
        self, X: ArrayLike, sample_weight: ArrayLike | None, *, reset: bool = True
    ) -> WeightedRows:
        rows = self._validate_input(X, reset=reset)
        return apply_sample_weight(rows, check_row_weights(sample_weight, rows.shape[0]))

    def _get_observed_units(self) -> VisibleUnits:
        return self.units_

    def _encode_rows(
        self, X: Matrix, parameters: RBMParameters, range_policy: RangePolicy = "clip"
    ) -> np.ndarray:
        """Encode `X` as rows of all visible units of `parameters`, with NaN for the latent ones."""
        units = self._get_observed_units()
        rows = units.encode_variables(to_dense(X), range_policy)
        latent_count = parameters.visible_count - units.unit_count
        if not latent_count:
            return rows
        return np.hstack([rows, np.full((len(rows), latent_count), np.nan)])

    def _load_parameters(self, parameters: RBMParameters) -> None:
        """Set the fitted attributes and the sampler metadata."""
        self._set_fitted_attributes(parameters)
        digest = self._build_parameters().compute_digest()
        self._sampler_metadata = _SamplerMetadata(digest, parameters.get_sampler_metadata())
        _caches.pop(self, None)

    def _get_cache(self) -> ModelCache:
        """Return the cache, rebuilding it if the user has changed a fitted array, even in place."""
        cache = _caches.get(self)
        if cache is None:
            check_is_fitted(self)
        arrays = self._get_fitted_arrays()
        if cache is None or not all(map(np.array_equal, arrays, cache.fitted_arrays, strict=True)):
            parameters = self._build_parameters()
            metadata = self._sampler_metadata
            if metadata is not None and metadata.parameter_digest == parameters.compute_digest():
                parameters = parameters.replace_arrays(**metadata.arrays)
            cache = ModelCache(copy.deepcopy(arrays), parameters)
            _caches[self] = cache
        return cache

    def _get_parameters(self) -> RBMParameters:
        return self._get_cache().parameters

    def _create_fit_rng(self) -> np.random.Generator:
        """Seed the fit. A resumed fit must repeat its split, so it falls back to the seed 0."""
        if self.checkpoint is not None and not isinstance(self.random_state, numbers.Integral):
            return create_rng(0)
        return create_rng(self.random_state)

    def _create_dataset(
        self,
        data: WeightedRows,
        X_val: ArrayLike | None,
        rng: np.random.Generator,
        latent_count: int = 0,
    ) -> Dataset:
        fraction = check_finite("validation_fraction", self.validation_fraction)
        if not 0 <= fraction <= 0.5:
            raise ParameterError("validation_fraction", f"must be from 0 to 0.5, got {fraction}")
        return create_dataset(
            data.rows,
            self.units_,
            rng,
            weights=data.weights,
            latent_count=latent_count,
            validation_fraction=fraction,
            X_val=None if X_val is None else self._validate_input(X_val),
        )

    def _create_training_config(
        self,
        parameters: RBMParameters,
        dataset: Dataset,
        method: str,
        *,
        weight_mask: np.ndarray | None = None,
        coupling_mask: np.ndarray | None = None,
        uses_mean_field: bool = False,
        is_warm_start: bool = False,
    ) -> TrainingConfig:
        """Validate the constructor parameters, and choose those that are None from the data."""
        check_choice("method", method, SAMPLING_METHODS)
        device = resolve_device(self.device)
        if device is not None and method == "tempered":
            raise ValueError(
                f"method='tempered' runs on the CPU only, but device={self.device!r}: "
                "use method='pcd' or device=None"
            )
        row_count = dataset.count_pass_rows(includes_held_out=False)
        batch_size = defaults.choose_batch_size(math.ceil(dataset.training_weight))
        if self.batch_size is not None:
            batch_size = check_integer("batch_size", self.batch_size, maximum=10**5)
        update_count = None
        if self.n_iter is not None:
            update_count = math.ceil(check_integer("n_iter", self.n_iter) * row_count / batch_size)
        step_count = defaults.choose_step_count(method, update_count)
        if self.n_steps is not None:
            step_count = check_integer("n_steps", self.n_steps, maximum=10**4)
        update = UpdateConfig(
            method,
            batch_size,
            step_count,
            weight_mask=weight_mask,
            coupling_mask=coupling_mask,
            uses_mean_field=uses_mean_field,
            device=device,
        )
        if update_count is None:
            update_count = defaults.choose_update_count(update, parameters, dataset)
        learning_rate = defaults.scale_learning_rate(
            check_positive("learning_rate", self.learning_rate),
            parameters.hidden_count,
            len(dataset.means),
            batch_size,
        )
        config = TrainingConfig(
            update,
            learning_rate,
            update_count,
            prior=None if self.prior is None else check_non_negative("prior", self.prior),
            sparsity=check_non_negative("sparsity", self.sparsity),
            tol=check_non_negative("tol", self.tol),
            is_warm_start=is_warm_start,
        )
        if self.smoothness is not None:
            check_non_negative("smoothness", self.smoothness)
        return defaults.add_correlation_options(config, parameters, dataset, self.smoothness)

    def _create_checkpoint(self, dataset: Dataset) -> Checkpoint | None:
        if self.checkpoint is None:
            return None
        # Checkpoints store the hash of this text, so its form is part of the file format. That
        # includes the repr of a NumPy integer seed.
        settings = self._serialize_params()
        if settings["random_state"] is not None:
            settings["random_state"] = self.random_state
        settings = {key: value for key, value in settings.items() if key not in _RUNTIME_PARAMETERS}
        description = f"{settings} {dataset.compute_digest()}"
        return Checkpoint(Path(self.checkpoint), hashlib.sha256(description.encode()).hexdigest())

    def _run_trainer(
        self,
        parameters: RBMParameters,
        dataset: Dataset,
        config: TrainingConfig,
        rng: np.random.Generator,
    ) -> FitResult:
        thread_count = get_thread_count(self.n_jobs)
        trainer = Trainer(parameters, dataset, config, rng, thread_count, bool(self.verbose))
        return trainer.run_fit(self._create_checkpoint(dataset))

    def _is_generative_fit(self) -> bool:
        """Whether the fit ends with moment matching. "cd" and `n_iter` ask for a cheaper fit."""
        return self.method != "cd" and self.n_iter is None

    def _match_moments(
        self, result: FitResult, dataset: Dataset, rng: np.random.Generator
    ) -> FitResult:
        if not self._is_generative_fit():
            return result
        executor = create_executor(get_thread_count(self.n_jobs))
        matcher = MomentMatcher(dataset, self.prior, rng, executor, verbose=bool(self.verbose))
        return result._replace(parameters=matcher.match_moments(result.parameters))

    def _load_fit_result(self, result: FitResult) -> None:
        self.history_ = result.history
        self.n_iter_ = result.pass_count
        self._load_parameters(result.parameters)

    def _get_log_z(self) -> float:
        """Return the cached log Z. If AIS is unreliable, it is the larger of its two estimates."""
        cache = self._get_cache()
        if cache.log_z is None:
            model = FreeEnergyModel(cache.parameters)
            estimate = log_partition(model, seed=0, n_jobs=self.n_jobs, device=self.device)
            cache.log_z = estimate.value
            if not estimate.reliable and estimate.reverse is not None:
                cache.log_z = max(estimate.value, estimate.reverse)
        return cache.log_z

    def _compute_log_marginals(self, X: Matrix, parameters: RBMParameters) -> np.ndarray:
        """Compute the unnormalized log-likelihood of each row of `X`."""
        rng = np.random.default_rng(0)

        def marginalize_chunk(chunk: Matrix) -> np.ndarray:
            rows = self._encode_rows(chunk, parameters)
            return compute_log_marginals(
                parameters, rows, _MARGINAL_CHAIN_COUNT, _MARGINAL_STEP_COUNT, rng
            )

        # Only duplicates within a chunk share an estimate, so the chunks are 8 times as large.
        return map_row_chunks(marginalize_chunk, X, parameters.visible_count // 8)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Compute the log-likelihood of each row, marginalizing its missing values.

        log Z is exact if either layer is small. Otherwise `log_partition` estimates it once.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows coded like the training data, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
            Log-likelihoods in nats.
        """
        parameters = self._get_parameters()
        return self._compute_log_marginals(self._validate_input(X), parameters) - self._get_log_z()

    def score(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Compute the mean of `score_samples`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            The weight of each row in the mean.

        Returns
        -------
        float
            The mean log-likelihood in nats.
        """
        scores = self.score_samples(X)
        return float(np.average(scores, weights=check_row_weights(sample_weight, len(scores))))

    def log_likelihood(
        self, X: ArrayLike, *, n_chains: int = 64, n_steps: int = 10_000, seed: Seed = 0
    ) -> Likelihood:
        """Estimate the mean log-likelihood by forward and reverse annealed importance sampling.

        Both estimates are exact if enumeration costs less.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score. The reverse chains start at these rows.
        n_chains : int, default 64
            The number of chains in each direction.
        n_steps : int, default 10000
            The number of temperatures of each chain.
        seed : int or generator, default 0
            The seed of the chains.

        Returns
        -------
        Likelihood
        """
        parameters = self._get_parameters()
        rows = self._validate_input(X)
        rng = create_rng(seed)
        chain_count = check_integer("n_chains", n_chains, minimum=2, maximum=10**5)
        step_count = check_integer("n_steps", n_steps, minimum=2, maximum=10**8)
        initial_indices = rng.permutation(rows.shape[0])[: _EXTRA_INITIAL_ROW_COUNT + chain_count]
        initial_rows = self._encode_rows(rows[initial_indices], parameters)
        parameters.units.binarize_stochastically(initial_rows, rng)
        device = resolve_device(self.device)
        executor = create_executor(self.n_jobs, is_thread_safe=device is None)
        log_z = bracket_log_z(
            parameters, initial_rows, chain_count, step_count, rng, executor, device
        )
        return log_z.to_likelihood(float(self._compute_log_marginals(rows, parameters).mean()))

    def sample(self, n: int = 1, *, given: Any = None, seed: Seed = None) -> np.ndarray:
        """Draw rows from the model. `conca.sample` also returns convergence diagnostics.

        Parameters
        ----------
        n : int, default 1
            The number of rows.
        given : mapping or array-like of shape (n_features,), optional
            Fixed columns: a mapping from column index to value, or a row with NaN for free columns.
        seed : int or generator, optional
            The seed of the draws.

        Returns
        -------
        ndarray of shape (n, n_features)
            Rows coded like the training data.
        """
        model = FreeEnergyModel(self._get_parameters())
        column_count = len(self._get_observed_units())
        if not hasattr(given, "items") and np.shape(given) == (column_count,):
            given = dict(enumerate(given))  # a mapping leaves the latent variables free
        samples = sample(model, n, given=given, seed=seed, n_jobs=self.n_jobs, device=self.device)
        return samples.states[:, :column_count]

    def receptive_fields(self) -> np.ndarray:
        """Return the weights from the observed units to each hidden unit that is adjacent to them.

        Returns
        -------
        ndarray of shape (hidden_count, observed_unit_count)
        """
        weights = self._get_parameters().weights[: self._get_observed_units().unit_count]
        return weights.T[weights.any(axis=0)]

    def _serialize_params(self) -> dict[str, Any]:
        """Return the constructor parameters as JSON values, without machine-specific ones."""
        params = self.get_params()
        params["checkpoint"] = None
        params["random_state"] = serialize_random_state(self.random_state)
        params.pop("device", None)
        return {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in params.items()
        }

    def to_saved(self) -> SavedModel:
        """Return the content of the model file."""
        arrays = self._get_parameters().to_file_arrays()
        # A model whose weights were assigned by hand lacks the attributes that `fit` sets.
        fitted = {
            "feature_names_in_": getattr(self, "feature_names_in_", None),
            "history_": getattr(self, "history_", None),
            "n_iter_": getattr(self, "n_iter_", None),
            "n_features_in_": len(self._get_observed_units()),
        }
        return SavedModel(arrays, {"settings": self._serialize_params(), "fitted": fitted})

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Invert `to_saved`."""
        model = cls(**saved.settings["settings"])
        parameters = RBMParameters.from_file_arrays(saved.arrays)
        fitted = saved.settings["fitted"]
        column_count = check_integer(
            "the saved n_features_in_", fitted["n_features_in_"], maximum=len(parameters.units)
        )
        model.n_features_in_ = column_count
        model.units_ = parameters.units.select_variables(np.arange(column_count))
        if fitted["feature_names_in_"] is not None:
            model.feature_names_in_ = np.array(fitted["feature_names_in_"], dtype=object)
        history = fitted["history_"] or []
        model._load_fit_result(FitResult(parameters, history, fitted["n_iter_"] or 0))
        return model
