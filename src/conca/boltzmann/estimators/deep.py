"""The deep Boltzmann machine.

Its odd layers are independent given its even layers. It therefore trains and anneals as one RBM,
whose visible layer contains the data followed by the even hidden layers.
"""

import itertools
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from conca.boltzmann.estimators.pairwise import BasePairwiseEstimator, to_pairwise_terms
from conca.boltzmann.estimators.rbm import RBM
from conca.boltzmann.matrices import Matrix, map_row_chunks
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.defaults import check_model_size
from conca.boltzmann.training.pseudo_likelihood import PairwiseTerms
from conca.boltzmann.training.sample_weights import resample_systematically
from conca.boltzmann.training.unit_inference import infer_units
from conca.io.files import FilePath
from conca.utils.exceptions import ParameterError
from conca.utils.random import Seed
from conca.utils.validation import check_integer

# An RBM already models the correlations of its hidden units, and the RBM above models them again.
# The upper weights are scaled by this heuristic factor to limit the double counting.
_UPPER_WEIGHT_SCALE = 0.25
_MAX_PRETRAINING_ROWS = 50_000
_MIN_RESAMPLED_ROWS = 500  # enough to represent the weights of a small histogram


class _PretrainingRBM(RBM):
    """One layer of the initial stack. Its moments are not matched, as joint training follows."""

    def _is_generative_fit(self) -> bool:
        return False


class DeepBoltzmannMachine(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, BasePairwiseEstimator
):
    """Layers of binary hidden units over binary data, with weights between adjacent layers.

    Greedy layer-wise pretraining of RBMs initializes the weights. All layers are then trained
    jointly on the mean-field lower bound. The parameters that are not listed here are those of
    `RBM`, and also apply to pretraining.

    Parameters
    ----------
    layers : sequence of int, default (128, 64)
        The sizes of the hidden layers, starting with the one next to the data.

    Attributes
    ----------
    weights_ : list of ndarray
        For each pair of adjacent layers, a matrix of shape (lower size, upper size).
    intercepts_ : list of ndarray
        The biases of each layer, starting with the visible one.

    References
    ----------
    Salakhutdinov and Hinton (2009). Deep Boltzmann machines. AISTATS.
    """

    def __init__(
        self,
        layers: Sequence[int] = (128, 64),
        *,
        method: str = "pcd",
        n_steps: int | None = None,
        learning_rate: float = 0.1,
        batch_size: int | None = None,
        n_iter: int | None = None,
        prior: float | None = None,
        sparsity: float = 0.0,
        smoothness: float | None = None,
        validation_fraction: float = 0.1,
        tol: float = 0.005,
        checkpoint: FilePath | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.layers = layers
        self.method = method
        self.n_steps = n_steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.prior = prior
        self.sparsity = sparsity
        self.smoothness = smoothness
        self.validation_fraction = validation_fraction
        self.tol = tol
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    @property
    def _n_features_out(self) -> int:
        return len(self.intercepts_[-1])

    def _compute_layer_indices(self) -> np.ndarray:
        """Validate `layers`, and return the layer index of each unit. The visible layer is 0."""
        if np.ndim(self.layers) != 1 or not len(self.layers):
            raise ParameterError(
                "layers", f"must be a non-empty sequence of layer sizes, got {self.layers!r}"
            )
        sizes = [len(self.units_)]
        sizes += [check_integer(f"layers[{index}]", size) for index, size in enumerate(self.layers)]
        check_model_size(sum(sizes), 0, has_couplings=True)
        return np.repeat(np.arange(len(sizes)), sizes)

    def _get_pairwise_terms(self) -> PairwiseTerms:
        layer_indices = self._compute_layer_indices()
        upper = np.zeros((len(layer_indices), len(layer_indices)))
        for layer, weights in enumerate(self.weights_):
            upper[np.ix_(layer_indices == layer, layer_indices == layer + 1)] = weights
        return PairwiseTerms(upper + upper.T, np.concatenate(self.intercepts_))

    def _get_fitted_arrays(self) -> list[Any]:
        return [*self.weights_, *self.intercepts_]

    def _build_parameters(self) -> RBMParameters:
        is_odd = self._compute_layer_indices() % 2 == 1
        return self._convert_to_rbm(self._get_pairwise_terms(), is_odd)

    def _set_fitted_attributes(self, parameters: RBMParameters) -> None:
        layer_indices = self._compute_layer_indices()
        couplings, biases = to_pairwise_terms(parameters, layer_indices % 2 == 1)
        layer_masks = [layer_indices == layer for layer in range(layer_indices[-1] + 1)]
        self.weights_ = [couplings[np.ix_(*pair)] for pair in itertools.pairwise(layer_masks)]
        self.intercepts_ = [biases[mask] for mask in layer_masks]

    def _create_layer_rbm(self, layer_index: int, rng: np.random.Generator) -> RBM:
        """Create the RBM that pretrains `layers[layer_index]`, with its own checkpoint file."""
        params = self.get_params()
        del params["layers"]
        params["random_state"] = rng
        if self.checkpoint is not None:
            params["checkpoint"] = f"{self.checkpoint}.{layer_index + 1}"
            params["random_state"] = int(rng.integers(2**31))
        return _PretrainingRBM(self.layers[layer_index], units="binary", **params)

    def _pretrain_layers(
        self, rows: Matrix, row_weights: np.ndarray | None, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Set the fitted attributes from a stack of RBMs, and return each hidden layer's means."""
        self.weights_ = []
        self.intercepts_ = []
        layer_means: list[np.ndarray] = []
        for layer_index in range(len(self.layers)):
            rbm = self._create_layer_rbm(layer_index, rng).fit(rows, sample_weight=row_weights)
            row_indices = rng.permutation(rows.shape[0])[:_MAX_PRETRAINING_ROWS]
            if row_weights is not None:
                draw_count = max(len(row_indices), _MIN_RESAMPLED_ROWS)
                row_indices = resample_systematically(row_weights, draw_count, rng)
                row_weights = None
            features = rbm.transform(rows[row_indices])
            feature_means = features.mean(axis=0)
            weights = rbm.components_.T
            bias = rbm.intercept_hidden_
            if layer_index == 0:
                self.intercepts_.append(rbm.intercept_visible_)
            else:
                # Both biases are shifted so that the mean input of each layer stays unchanged.
                bias = bias + (1 - _UPPER_WEIGHT_SCALE) * layer_means[-1] @ weights
                weights = _UPPER_WEIGHT_SCALE * weights
                self.intercepts_[-1] = self.intercepts_[-1] - weights @ feature_means
            self.weights_.append(weights)
            self.intercepts_.append(bias)
            layer_means.append(feature_means)
            rows = rng.random(features.shape) < features
        return layer_means

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        X_val: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Pretrain each layer, and then train all layers jointly.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows of two values or of gray levels, with NaN for missing values.
        y : None
            Ignored.
        X_val : array-like or sparse matrix of shape (n_validation_samples, n_features), optional
            Validation rows, used instead of holding out rows of `X`.
        sample_weight : array-like of shape (n_samples,), optional
            The frequency of each row of `X`. An integer weight acts as that many copies.

        Returns
        -------
        self
        """
        data = self._validate_training_data(X, sample_weight)
        rows = data.rows
        self.units_ = infer_units(rows, "binary")
        rng = self._create_fit_rng()
        layer_indices = self._compute_layer_indices()
        even_indices = layer_indices[layer_indices % 2 == 0]
        odd_indices = layer_indices[layer_indices % 2 == 1]
        dataset = self._create_dataset(data, X_val, rng, len(even_indices) - rows.shape[1])
        # Pretraining must not see the validation rows of the joint training.
        hidden_means = self._pretrain_layers(
            rows[dataset.training_indices], dataset.training_weights, rng
        )
        even_means = np.concatenate([dataset.means, *hidden_means[1::2]])
        parameters = self._build_parameters().replace_arrays(means=even_means)
        config = self._create_training_config(
            parameters,
            dataset,
            self.method,
            weight_mask=abs(even_indices[:, None] - odd_indices) == 1,
            # Sampling the upper layers would fit the likelihood, but loosen its bound by nats.
            uses_mean_field=True,
            is_warm_start=True,
        )
        result = self._run_trainer(parameters, dataset, config, rng)
        self._load_fit_result(self._match_moments(result, dataset, rng))
        return self

    def _compute_log_marginals(self, X: Matrix, parameters: RBMParameters) -> np.ndarray:
        """Compute the unnormalized mean-field lower bound of each row of `X`."""

        def compute_chunk_bound(chunk: Matrix) -> np.ndarray:
            rows = self._encode_rows(chunk, parameters)
            means = parameters.impute_mean_field(rows)
            probabilities = means.clip(0, 1)
            entropies = np.where(np.isnan(rows), entr(probabilities) + entr(1 - probabilities), 0)
            # At their optimal means, the odd layers contribute the free energy's softplus terms.
            return entropies.sum(axis=1) - parameters.compute_free_energy(means)

        return map_row_chunks(compute_chunk_bound, X, parameters.visible_count)

    def lower_bound(self, X: ArrayLike) -> np.ndarray:
        """Compute the mean-field lower bound on each row's log-likelihood, given estimated log Z.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows coded like the training data, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower bounds in nats.
        """
        return super().score_samples(X)

    def score_samples(self, X: ArrayLike) -> np.ndarray:
        """Compute `lower_bound`, which `score` and `log_likelihood` also use for this model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Lower bounds in nats.
        """
        return self.lower_bound(X)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the mean-field activation probabilities of the top layer.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows coded like the training data, with NaN for missing values.

        Returns
        -------
        ndarray of shape (n_samples, layers[-1])
        """
        parameters = self._get_parameters()
        is_top_layer_odd = len(self.weights_) % 2 == 1

        def transform_chunk(chunk: Matrix) -> np.ndarray:
            means = parameters.impute_mean_field(self._encode_rows(chunk, parameters))
            if is_top_layer_odd:
                means = parameters.compute_hidden_means(means)
            return means[:, -self._n_features_out :]

        return map_row_chunks(transform_chunk, self._validate_input(X), parameters.visible_count)
