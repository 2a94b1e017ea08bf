"""The restricted Boltzmann machine, as a scikit-learn transformer and density model."""

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from conca.boltzmann.estimators.base import BaseBoltzmannEstimator
from conca.boltzmann.inference.chains import BlockGibbsChains
from conca.boltzmann.inference.conditioned_model import ConditionedRBM, FreeEnergyModel
from conca.boltzmann.matrices import Matrix, map_row_chunks, to_dense
from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.dataset import Dataset, create_dataset, gather_dense_rows
from conca.boltzmann.training.defaults import check_model_size, initialize_parameters
from conca.boltzmann.training.online import OnlineTrainer
from conca.boltzmann.training.reporting import print_reconstruction_error
from conca.boltzmann.training.unit_inference import UnitSpecification, infer_units
from conca.boltzmann.units import BINARY, VisibleUnits
from conca.io.files import FilePath
from conca.runtime.devices import Device
from conca.runtime.executor import get_thread_count
from conca.utils.random import Seed, create_rng
from conca.utils.validation import check_integer

_INITIAL_WEIGHT_STD = 0.01
# A larger hidden layer trains better and faster if its units start with sparse activations.
_MAX_DENSE_HIDDEN_COUNT = 64
_SPARSE_HIDDEN_FIELD = -2.0
_SCORED_ROW_COUNT = 1000


class RBM(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseBoltzmannEstimator):
    """A restricted Boltzmann machine with binary, categorical and Gaussian visible units.

    The hidden units are binary. Data may be dense or sparse, with NaN for missing values.
    Parameters that are None are chosen from the data.

    Parameters
    ----------
    n_components : int, default 256
        The number of hidden units.
    units : str, int or list, default "auto"
        "auto", "binary", "gaussian" or "categorical", or one entry per column. An integer k means
        a categorical column with the values 0 to k - 1. With "auto", data is binary if it lies in
        [0, 1], has only two values, or is 8-bit grayscale; in other data, two-valued columns are
        binary and the rest are Gaussian. A binary unit's fractional value is its probability.
    visible_couplings : bool, default False
        Whether discrete columns are also coupled to each other directly.
    method : {"pcd", "cd", "tempered"}, default "pcd"
        The source of negative samples: persistent chains, chains that restart at the data, or
        parallel tempering.
    n_steps : int, optional
        Gibbs steps per update.
    learning_rate : float, default 0.1
        A factor on the step sizes, which also adapt to the model's size and to each weight.
    batch_size : int, optional
        Rows per update.
    n_iter : int, optional
        The maximum number of passes over the data. Without it, and unless `method` is "cd", the fit
        ends with Boltzmann learning until the model's means and correlations match the data's.
    prior : float, optional
        The precision of a normal prior on each weight. By default it is chosen by validation.
    sparsity : float, default 0.0
        The strength of a prior that sets small weights to zero.
    smoothness : float, optional
        The strength of a prior under which correlated columns have similar weights. By default it
        is 1 for binary columns that are correlated like pixels, and otherwise 0.
    validation_fraction : float, default 0.1
        The fraction of rows held out until the last stage. At 0, or with fewer than 100 rows, there
        is no early stopping.
    tol : float, default 0.005
        The search for the prior ends after two stages that each add less than this fraction of the
        total gain in validation log-likelihood.
    checkpoint : path-like, optional
        A file in which the fit saves its state, and from which the same fit resumes.
    verbose : int, default 0
        If nonzero, the progress and scores of the fit are printed to standard error.
    random_state : int or generator, optional
        One seed gives one model at any `n_jobs`.
    n_jobs : int, optional
        The number of threads; by default all cores.
    device : str or torch.device, optional
        A torch device, such as "cuda", for training, sampling and annealing.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, visible_count)
        The weights. A categorical column has one visible unit per level, and a Gaussian unit is
        standardized.
    intercept_visible_ : ndarray of shape (visible_count,)
        The biases of the visible units.
    intercept_hidden_ : ndarray of shape (n_components,)
        The biases of the hidden units.
    couplings_ : ndarray of shape (visible_count, visible_count) or None
        The couplings between visible units.
    precision_ : ndarray of shape (visible_count,)
        The precision of each Gaussian unit, and 0 for discrete units.
    units_ : VisibleUnits
        The type, location and scale of each column.
    history_ : list of dict
        For each stage: "passes", "prior", the log-likelihoods "training" and "validation", and
        "stderr".

    References
    ----------
    Tieleman (2008). Training restricted Boltzmann machines using approximations to the likelihood
    gradient. ICML.

    Melchior, Fischer and Wiskott (2016). How to center deep Boltzmann machines. JMLR 17.
    """

    _online_trainer: OnlineTrainer | None = None
    _gibbs_rng: np.random.Generator | None = None

    def __init__(
        self,
        n_components: int = 256,
        *,
        units: UnitSpecification = "auto",
        visible_couplings: bool = False,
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
        device: Device = None,
    ) -> None:
        self.n_components = n_components
        self.units = units
        self.visible_couplings = visible_couplings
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
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _get_observed_units(self) -> VisibleUnits:
        if hasattr(self, "units_"):
            return self.units_
        # Weights that were assigned without a fit describe binary units.
        return VisibleUnits(np.full(np.shape(self.components_)[-1], BINARY))

    def _get_fitted_arrays(self) -> list[Any]:
        return [
            self.components_,
            self.intercept_visible_,
            self.intercept_hidden_,
            getattr(self, "couplings_", None),
            getattr(self, "precision_", None),
        ]

    def _get_model_arrays(self) -> dict[str, Any]:
        """Return the fitted arrays as arguments of `RBMParameters`."""
        components, visible_bias, hidden_bias, couplings, precision = self._get_fitted_arrays()
        return {
            "weights": np.transpose(components),
            "visible_bias": visible_bias,
            "hidden_bias": hidden_bias,
            "couplings": couplings,
            "precision": precision,
        }

    def _build_parameters(self) -> RBMParameters:
        return RBMParameters(self._get_observed_units(), **self._get_model_arrays())

    def _set_fitted_attributes(self, parameters: RBMParameters) -> None:
        self.components_ = parameters.weights.T
        self.intercept_visible_ = parameters.visible_bias
        self.intercept_hidden_ = parameters.hidden_bias
        self.couplings_ = parameters.couplings
        self.precision_ = parameters.precision

    def _fit_units(self, X: Matrix) -> None:
        hidden_count = check_integer("n_components", self.n_components)
        units = infer_units(X, self.units)
        check_model_size(units.unit_count, hidden_count, has_couplings=bool(self.visible_couplings))
        self.units_ = units

    def _draw_initial_parameters(self, dataset: Dataset, rng: np.random.Generator) -> RBMParameters:
        visible_count = self.units_.unit_count
        weights = rng.normal(0, _INITIAL_WEIGHT_STD, (visible_count, self.n_components))
        couplings = np.zeros((visible_count, visible_count)) if self.visible_couplings else None
        hidden_field = _SPARSE_HIDDEN_FIELD if self.n_components > _MAX_DENSE_HIDDEN_COUNT else 0.0
        return initialize_parameters(self.units_, dataset.means, weights, couplings, hidden_field)

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        X_val: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the model by stochastic gradient ascent on the log-likelihood.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The training rows, with NaN for missing values.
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
        self._fit_units(rows)
        self._online_trainer = None
        rng = self._create_fit_rng()
        dataset = self._create_dataset(data, X_val, rng)
        parameters = self._draw_initial_parameters(dataset, rng)
        config = self._create_training_config(parameters, dataset, self.method)
        result = self._run_trainer(parameters, dataset, config, rng)
        self._load_fit_result(self._match_moments(result, dataset, rng))
        return self

    def partial_fit(
        self, X: ArrayLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Make one pass over `X`, with a learning rate that decays from call to call.

        The first call determines the types and scales of the units. Set `units` if its rows are
        not representative.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The next rows of the stream, with NaN for missing values.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), optional
            The frequency of each row of `X`. An integer weight acts as that many copies.

        Returns
        -------
        self
        """
        is_fitted = self.__sklearn_is_fitted__()
        rows, weights = self._validate_training_data(X, sample_weight, reset=not is_fitted)
        if not is_fitted:
            self._fit_units(rows)
        units = self._get_observed_units()
        encode_dataset = partial(
            create_dataset,
            rows,
            units,
            weights=weights,
            range_policy="clip" if is_fitted else "reject",
        )
        trainer = self._online_trainer
        if trainer is not None and trainer.has_parameters(self._get_model_arrays()):
            dataset = encode_dataset(trainer.optimizer.rng, subsample_size=0)
        else:
            rng = create_rng(self.random_state)
            dataset = encode_dataset(rng)
            trainer = self._create_online_trainer(dataset, rng, is_warm_start=is_fitted)
            self._online_trainer = trainer
        trainer.run_pass(dataset, get_thread_count(self.n_jobs))
        parameters = trainer.optimizer.copy_parameters()
        self._set_fitted_attributes(parameters)
        if self.verbose:
            scored_rows = gather_dense_rows(
                dataset.rows, dataset.training_indices[:_SCORED_ROW_COUNT]
            )
            print_reconstruction_error(parameters, scored_rows, trainer.optimizer.update_count)
        return self

    def _create_online_trainer(
        self, dataset: Dataset, rng: np.random.Generator, *, is_warm_start: bool
    ) -> OnlineTrainer:
        if is_warm_start:
            parameters = self._build_parameters().replace_arrays(means=dataset.means)
        else:
            parameters = self._draw_initial_parameters(dataset, rng)
        config = self._create_training_config(
            parameters, dataset, self.method, is_warm_start=is_warm_start
        )
        return OnlineTrainer(parameters, dataset, config, rng)

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Compute the activation probability of each hidden unit.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows whose missing values are replaced by their mean-field estimates. A binary unit's
            value may lie outside [0, 1], as in held-out rows of a `MinMaxScaler`.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
            float32 if `X` is float32, and otherwise float64.
        """
        cache = self._get_cache()
        parameters = cache.parameters
        rows = self._validate_input(X)
        layer = cache.get_hidden_layer(np.float32 if rows.dtype == np.float32 else np.float64)

        def transform_chunk(chunk: Matrix) -> np.ndarray:
            if not parameters.units.is_encoded(chunk):
                encoded = self._encode_rows(chunk, parameters, "extrapolate")
                chunk = parameters.impute_mean_field(encoded)
            return layer.compute_means(chunk)

        unit_count = parameters.visible_count + parameters.hidden_count
        return map_row_chunks(transform_chunk, rows, unit_count)

    def gibbs(self, v: ArrayLike) -> np.ndarray:
        """Run one Gibbs step.

        Parameters
        ----------
        v : array-like of shape (n_samples, n_features) or (n_features,)
            The initial visible states.

        Returns
        -------
        ndarray with the shape of `v`
            The new states. For 0/1 data they are booleans, as in `BernoulliRBM`.
        """
        cache = self._get_cache()
        parameters = cache.parameters
        units = parameters.units
        rows = np.atleast_2d(to_dense(v))
        if self._gibbs_rng is None:
            self._gibbs_rng = create_rng(self.random_state)
        is_active = rows == 1
        supports_binary_step = (
            units.is_unscaled_binary
            and parameters.couplings is None
            and rows.shape[1:] == (parameters.visible_count,)
            and (is_active | (rows == 0)).all()
        )
        if supports_binary_step:
            states = cache.binary_step_sampler.run_step(is_active, self._gibbs_rng)
        else:
            chains = BlockGibbsChains(parameters, len(rows), self._gibbs_rng, cache.network)
            chains.set_states(parameters.impute_mean_field(units.encode_variables(rows, "clip")))
            chains.run_target_steps(1)
            visible = chains.visible
            states = visible > 0 if units.is_unscaled_binary else units.decode_units(visible)
        return states[0] if np.ndim(v) == 1 else states

    def energy(self, states: ArrayLike) -> np.ndarray | float:
        """Compute the free energy, which is lower for more probable rows and needs no log Z.

        Parameters
        ----------
        states : array-like or sparse matrix of shape (n_samples, n_features) or (n_features,)
            Rows without missing values.

        Returns
        -------
        ndarray of shape (n_samples,), or float for a single state
        """
        cache = self._get_cache()
        parameters = cache.parameters
        rows = np.atleast_2d(to_dense(states))
        if not parameters.units.is_encoded(rows):
            rows = parameters.units.encode_variables(rows, "clip")
            incomplete_rows = np.flatnonzero(np.isnan(rows).any(axis=1))
            if incomplete_rows.size:
                raise ValueError(
                    f"states has NaN in row {incomplete_rows[0]}, but a state with missing values "
                    "has no energy: impute them, or use score_samples"
                )
        energies = parameters.compute_free_energy(rows, cache.get_hidden_layer(np.float64))
        return float(energies[0]) if np.ndim(states) == 1 else energies

    def condition_on(self, given: Any = None) -> ConditionedRBM:
        """Return the free energy over the columns that `given` leaves free."""
        return FreeEnergyModel(self._get_parameters()).condition_on(given)
