"""The general Boltzmann machine, in which any two units may be coupled."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from conca.boltzmann.estimators.pairwise import BasePairwiseEstimator, to_pairwise_terms
from conca.boltzmann.inference.costs import estimate_enumeration_cost
from conca.boltzmann.matrices import Matrix
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.config import SAMPLING_METHODS, TrainingConfig
from conca.boltzmann.training.dataset import Dataset
from conca.boltzmann.training.defaults import check_model_size, initialize_parameters
from conca.boltzmann.training.mode_weights import MODE_SAMPLE_STEP_COUNT, add_mode_samples
from conca.boltzmann.training.pseudo_likelihood import PairwiseTerms, maximize_pseudo_likelihood
from conca.boltzmann.training.trainer import FitResult
from conca.boltzmann.training.unit_inference import infer_units
from conca.io.files import FilePath
from conca.utils.exceptions import ParameterError
from conca.utils.random import Seed
from conca.utils.validation import check_choice, check_integer

_DEFAULT_PSEUDO_LIKELIHOOD_PRIOR = 0.5
_INITIAL_WEIGHT_STD = 0.1
# A few hidden units often converge to a poor local optimum. If a fit costs less than this many
# estimated seconds, it is restarted, and the result with the best score on some rows is kept.
_MAX_RESTART_COST = 0.3
_RESTART_COUNT = 7
_SCORED_ROW_COUNT = 100


class BoltzmannMachine(BasePairwiseEstimator):
    """A Boltzmann machine of binary units, visible and then hidden, with any coupling graph.

    The parameters that are not listed here are those of `RBM`.

    Parameters
    ----------
    n_hidden : int, default 0
        The number of hidden units.
    connections : {"all", "restricted"} or array-like, default "all"
        The pairs of units that may be coupled. "restricted" excludes pairs of hidden units, which
        gives an RBM with visible couplings. An array is a symmetric boolean matrix over all units.
    method : str, default "auto"
        "pseudo_likelihood", which requires that all units are observed, or a method of `RBM`.
        "auto" starts with "pseudo_likelihood" if possible, and otherwise with "pcd". It continues
        by Boltzmann learning until the model's means and correlations match the data's.

    Attributes
    ----------
    couplings_ : ndarray of shape (unit_count, unit_count)
        The couplings of all units, coded as 0 and 1. A positive coupling favors both being 1.
    biases_ : ndarray of shape (unit_count,)
        The biases of all units, coded as 0 and 1.

    References
    ----------
    Ackley, Hinton and Sejnowski (1985). A learning algorithm for Boltzmann machines. Cognitive
    Science 9.

    Besag (1975). Statistical analysis of non-lattice data. The Statistician 24.
    """

    def __init__(
        self,
        n_hidden: int = 0,
        *,
        connections: str | ArrayLike = "all",
        method: str = "auto",
        n_steps: int | None = None,
        learning_rate: float = 0.1,
        batch_size: int | None = None,
        n_iter: int | None = None,
        prior: float | None = None,
        sparsity: float = 0.0,
        validation_fraction: float = 0.1,
        tol: float = 0.005,
        checkpoint: FilePath | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_hidden = n_hidden
        self.connections = connections
        self.method = method
        self.n_steps = n_steps
        self.learning_rate = learning_rate
        self.batch_size = batch_size
        self.n_iter = n_iter
        self.prior = prior
        self.sparsity = sparsity
        self.validation_fraction = validation_fraction
        self.tol = tol
        self.checkpoint = checkpoint
        self.verbose = verbose
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _create_adjacency(self, unit_count: int) -> np.ndarray:
        """Convert `connections` to a boolean matrix with a false diagonal."""
        if isinstance(self.connections, str):
            check_choice("connections", self.connections, ("all", "restricted"))
            adjacency = np.ones((unit_count, unit_count), bool)
            if self.connections == "restricted":
                adjacency[len(self.units_) :, len(self.units_) :] = False
        else:
            adjacency = np.array(self.connections, dtype=bool)
            has_expected_shape = adjacency.shape == (unit_count, unit_count)
            if not has_expected_shape or (adjacency != adjacency.T).any():
                actual = "an asymmetric one" if has_expected_shape else f"shape {adjacency.shape}"
                raise ParameterError(
                    "connections",
                    f"must be a symmetric {unit_count} × {unit_count} matrix with the visible "
                    f"units first, got {actual}",
                )
        np.fill_diagonal(adjacency, False)
        return adjacency

    def _find_marginalized_units(self, adjacency: np.ndarray) -> np.ndarray:
        """Mask the hidden units without a hidden neighbor, which form the RBM's hidden layer."""
        is_hidden = np.arange(len(adjacency)) >= len(self.units_)
        return is_hidden & ~adjacency[:, is_hidden].any(axis=1)

    def _get_pairwise_terms(self) -> PairwiseTerms:
        return PairwiseTerms(
            np.asarray(self.couplings_, np.float64), np.asarray(self.biases_, np.float64)
        )

    def _get_fitted_arrays(self) -> list[Any]:
        return [self.couplings_, self.biases_]

    def _build_parameters(self) -> RBMParameters:
        terms = self._get_pairwise_terms()
        couplings = terms.couplings
        unit_count = len(terms.biases)
        if couplings.shape != (unit_count, unit_count):
            raise ValueError(
                f"couplings_ has shape {couplings.shape}, expected {(unit_count, unit_count)} from "
                "biases_"
            )
        if (couplings != couplings.T).any():
            row, column = np.argwhere(couplings != couplings.T)[0]
            raise ValueError(
                f"couplings_ must be symmetric, but entry [{row}, {column}] is "
                f"{couplings[row, column]:g} and entry [{column}, {row}] is "
                f"{couplings[column, row]:g}"
            )
        adjacency = self._create_adjacency(unit_count) | (couplings != 0)
        return self._convert_to_rbm(terms, self._find_marginalized_units(adjacency))

    def _set_fitted_attributes(self, parameters: RBMParameters) -> None:
        adjacency = self._create_adjacency(parameters.visible_count + parameters.hidden_count)
        terms = to_pairwise_terms(parameters, self._find_marginalized_units(adjacency))
        self.couplings_ = terms.couplings
        self.biases_ = terms.biases

    def receptive_fields(self) -> np.ndarray:
        """Return the couplings from the visible units to each hidden unit.

        Returns
        -------
        ndarray of shape (n_hidden, n_features)
        """
        return self.couplings_[len(self.units_) :, : len(self.units_)]

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        X_val: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the couplings and biases.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows of two values, such as 0 and 1 or -1 and +1, with NaN for missing values.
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
        unit_count = rows.shape[1] + check_integer("n_hidden", self.n_hidden, minimum=0)
        check_model_size(unit_count, 0, has_couplings=True)
        check_choice("method", self.method, ("auto", "pseudo_likelihood", *SAMPLING_METHODS))

        adjacency = self._create_adjacency(unit_count)
        is_marginalized = self._find_marginalized_units(adjacency)
        weight_mask = adjacency[np.ix_(~is_marginalized, is_marginalized)]
        coupling_mask = adjacency[np.ix_(~is_marginalized, ~is_marginalized)]
        dataset = self._create_dataset(data, X_val, rng, len(coupling_mask) - rows.shape[1])
        method = self._resolve_method(dataset)

        draw_parameters = partial(
            self._draw_initial_parameters, dataset, weight_mask, coupling_mask, rng
        )
        parameters = draw_parameters()
        config = self._create_training_config(
            parameters,
            dataset,
            method if method in SAMPLING_METHODS else "pcd",
            weight_mask=weight_mask,
            coupling_mask=coupling_mask,
        )
        if method == "pseudo_likelihood":
            result = self._fit_pseudo_likelihood(parameters, dataset, config, adjacency, rng)
        else:
            result = self._run_trainer(parameters, dataset, config, rng)
            if self._should_restart(parameters, dataset, config):
                restarts = [
                    self._run_trainer(draw_parameters(), dataset, config, rng)
                    for _ in range(_RESTART_COUNT)
                ]
                scored_rows = self.units_.decode_units(
                    dataset.training_subsample[:_SCORED_ROW_COUNT, : rows.shape[1]]
                )
                result = max([result, *restarts], key=partial(self._load_and_score, scored_rows))
        self._load_fit_result(self._match_moments(result, dataset, rng))
        return self

    def _is_generative_fit(self) -> bool:
        return self.method != "pseudo_likelihood" and super()._is_generative_fit()

    def _resolve_method(self, dataset: Dataset) -> str:
        is_fully_observed = not (self.n_hidden or dataset.has_missing)
        if self.method == "auto":
            return "pseudo_likelihood" if is_fully_observed else "pcd"
        if self.method == "pseudo_likelihood" and not is_fully_observed:
            cause = f"n_hidden={self.n_hidden}" if self.n_hidden else "X has missing values"
            raise ValueError(
                f"method='pseudo_likelihood' requires that all units are observed, but {cause}: "
                "use method='auto'"
            )
        return self.method

    def _draw_initial_parameters(
        self,
        dataset: Dataset,
        weight_mask: np.ndarray,
        coupling_mask: np.ndarray,
        rng: np.random.Generator,
    ) -> RBMParameters:
        """Draw random couplings for the hidden units, which breaks the symmetry between them."""
        observed_count = len(self.units_)
        latent_count = len(coupling_mask) - observed_count
        noise = rng.normal(0, _INITIAL_WEIGHT_STD, coupling_mask.shape)
        upper_couplings = np.triu(noise * coupling_mask)
        upper_couplings[:, :observed_count] = 0
        weights = rng.normal(0, _INITIAL_WEIGHT_STD, weight_mask.shape) * weight_mask
        means = np.append(dataset.means, np.full(latent_count, 0.5))
        units = self._append_latent_units(latent_count)
        return initialize_parameters(units, means, weights, upper_couplings + upper_couplings.T)

    def _fit_pseudo_likelihood(
        self,
        parameters: RBMParameters,
        dataset: Dataset,
        config: TrainingConfig,
        adjacency: np.ndarray,
        rng: np.random.Generator,
    ) -> FitResult:
        prior = _DEFAULT_PSEUDO_LIKELIHOOD_PRIOR if config.prior is None else config.prior
        couplings, biases = maximize_pseudo_likelihood(
            dataset, adjacency, prior, verbose=bool(self.verbose)
        )
        parameters = parameters.replace_arrays(
            couplings=couplings, visible_bias=biases, flip_clusters=config.update.flip_clusters
        )
        parameters = add_mode_samples(parameters, dataset, rng, MODE_SAMPLE_STEP_COUNT)
        return FitResult(parameters, history=[], pass_count=1)

    def _should_restart(
        self, parameters: RBMParameters, dataset: Dataset, config: TrainingConfig
    ) -> bool:
        if not self.n_hidden or self.checkpoint is not None:
            return False
        update_cost = config.update.estimate_update_cost(parameters, dataset.has_missing)
        cost = config.update_count * update_cost + estimate_enumeration_cost(parameters)
        return cost < _MAX_RESTART_COST

    def _load_and_score(self, rows: Matrix, result: FitResult) -> float:
        """Set the fitted attributes from `result`, and return the mean log-likelihood of `rows`."""
        self._load_fit_result(result)
        log_marginals = self._compute_log_marginals(rows, self._get_parameters())
        return float((log_marginals - self._get_log_z()).mean())
