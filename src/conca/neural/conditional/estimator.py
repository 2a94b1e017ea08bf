"""`ConditionalEBM`: an energy for pairs of an input and a target."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted
from torch import Tensor, nn

from conca.io.files import FilePath
from conca.neural.conditional import linear_baseline, mode_search
from conca.neural.conditional.classifier_energy import ClassifierEnergy
from conca.neural.conditional.config import ConditionalConfig, LabelTargets, NumericTargets
from conca.neural.conditional.inference import ChunkedEvaluator
from conca.neural.conditional.pair_energy import FixedInputEnergy, LabelEnergy, NumericEnergy
from conca.neural.ebm.scaled_energy import ScaledEnergy
from conca.neural.inference.conditioned_model import ConditionedPotential
from conca.neural.inference.energy import Energy
from conca.neural.losses.base import Loss
from conca.neural.losses.defaults import LOSS_DEFAULTS, create_loss
from conca.neural.losses.ranking import RANKING_LOSSES
from conca.neural.networks.conditional import (
    InputEncoder,
    LinearGaussianEnergy,
    MixtureDensityEnergy,
)
from conca.neural.networks.signature_probe import detect_signature
from conca.neural.tensors import as_tensor, draw_normal
from conca.neural.training.base_estimator import (
    MAX_INITIALIZATION_ROWS,
    NeuralEstimator,
    use_fixed_seed,
)
from conca.neural.training.batches import BatchSampler
from conca.neural.training.labels import encode_labels, find_classes, is_label_data, to_numpy
from conca.neural.training.layout import ArrayOrTensor, Data, DataLayout, match_container
from conca.neural.training.standardization import Standardizer, validate_examples
from conca.neural.training.trainer import TrainingConfig
from conca.utils.random import Seed, create_torch_generator
from conca.utils.validation import check_choice, check_integer

#: Above this many variables, `joint=True` uses PCD, as NCE's noise is too easy to distinguish.
MAX_NCE_FEATURES = 16
#: Standardized noise on the inputs of the density loss, which gives repeated values a density.
JOINT_JITTER_STD = 0.02


class Answers(NamedTuple):
    """The k best targets `y` (n, k, ...) of each input, best first, and their `energies` (n, k)."""

    y: ArrayOrTensor
    energies: ArrayOrTensor


class _TrainingTargets(NamedTuple):
    description: LabelTargets | NumericTargets
    values: Tensor


class ConditionalEBM(NeuralEstimator):
    """An energy E(x, y) that is low where the target y fits the input x. Several targets may fit.

    For numeric targets under "nll" or "infonce", ridge regression with Gaussian errors replaces the
    default network unless that has a significantly higher likelihood on the validation rows.

    Parameters
    ----------
    loss : {"auto", "nll", "infonce", "hinge", "perceptron", "energy"}, default "auto"
        "auto" selects "nll" for labels and "infonce" for numbers.
    target : {"auto", "labels", "numbers"}, default "auto"
        "auto" treats text, booleans and frequently repeated integers as labels.
    joint : bool or {"nce", "pcd"}, default False
        Whether a model of labels also learns the density of x, and with which loss.
    net : torch.nn.Module, optional
        A copy of it is trained. It is called as `net(x, y)` on standardized pairs, with one-hot
        labels, and returns one energy per pair. For labels, it may instead map x to logits.
    n_steps, batch_size, learning_rate, checkpoint, device, random_state
        As in `EBM`.

    References
    ----------
    LeCun et al. (2006). A tutorial on energy-based learning.
    Grathwohl et al. (2020). Your classifier is secretly an energy based model and you should
    treat it like one.
    """

    config_: ConditionalConfig
    module_: LabelEnergy | NumericEnergy
    _config_type = ConditionalConfig

    def __init__(
        self,
        loss: str = "auto",
        *,
        target: str = "auto",
        joint: bool | str = False,
        net: nn.Module | None = None,
        n_steps: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        checkpoint: FilePath | None = None,
        device: torch.device | str | None = None,
        random_state: Seed = None,
    ) -> None:
        self.loss = loss
        self.target = target
        self.joint = joint
        self.net = net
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
    def classes_(self) -> np.ndarray:
        """The sorted labels of a model that was fitted to labels."""
        if not isinstance(self.config_.targets, LabelTargets):
            raise AttributeError("classes_ is undefined: y contained numbers in fit")
        return self.config_.targets.classes.copy()

    def fit(self, X: Data, y: Data) -> Self:
        """Train the model on pairs of an input and a target.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *input_shape)
            Vectors or images.
        y : array-like or Tensor of shape (n_samples,) or (n_samples, *target_shape)
            One label, or numbers, for each input.

        Returns
        -------
        self
        """
        inputs = validate_examples("X", X)
        layout = DataLayout.from_data(X, inputs)
        loss_name = check_choice("loss", self.loss, ["auto", *RANKING_LOSSES])
        if not isinstance(self.joint, bool | np.bool_):
            check_choice("joint", self.joint, ("nce", "pcd"))
        description, targets = self._prepare_targets(y, len(inputs))
        if loss_name == "auto":
            loss_name = "nll" if isinstance(description, LabelTargets) else "infonce"
        call_convention = _detect_call_convention(self.net, layout.shape, description)
        config = ConditionalConfig(description, loss_name, call_convention)
        return self._fit_data(layout, config, inputs, targets)

    def energy(self, X: Data, y: Data | None = None) -> ArrayOrTensor:
        """Return E(x, y) for each row.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *input_shape)
        y : array-like or Tensor, optional
            One target per row. Without it, a model of labels returns −log Σ exp(−E(x, y)). That is
            higher for inputs unlike the training data, and reliably so after `joint` training.

        Returns
        -------
        ndarray or Tensor of shape (n_samples,)
            A tensor if `X` is one.
        """
        inputs = self._validate_rows(X)
        if y is None:
            self._require_labels("energy(X) without y")
            marginal = self._create_marginal_energy()
            mean = self.module_.standardizer.mean
            return self._apply_in_chunks(lambda chunk: marginal(chunk.to(mean)), X, inputs)
        targets = self.config_.targets.encode_targets(y, len(inputs))
        return match_container(X, self._create_evaluator().compute_energies(inputs, targets)[:, 0])

    def answers(self, X: Data, k: int = 2, *, candidates: Data | None = None) -> Answers:
        """Return the `k` targets of lowest energy for each input.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *input_shape)
        k : int, default 2
            Number of targets per input. A search over numbers returns at most 16.
        candidates : array-like or Tensor, optional
            The targets to choose from: one list for all inputs, or one list per input. Without it,
            a model of numbers returns distinct local minima, and NaN once none of low energy
            remains.

        Returns
        -------
        Answers
            A named tuple of `y`, of shape (n_samples, k, *target_shape), and `energies`, of shape
            (n_samples, k), in order of increasing energy.
        """
        inputs = self._validate_rows(X)
        description = self.config_.targets
        evaluator = self._create_evaluator()
        if candidates is None and isinstance(description, NumericTargets):
            count = check_integer("k", k, maximum=mode_search.START_COUNT)
            targets, energies = evaluator.find_minima(inputs, count)
        else:
            candidates = self.classes_ if candidates is None else candidates
            encoded = description.encode_candidates(candidates, len(inputs)).to(inputs.device)
            count = check_integer("k", k, maximum=encoded.shape[1])
            targets, energies = evaluator.rank_candidates(inputs, encoded, count)
        return Answers(description.decode_targets(targets, X), match_container(X, energies))

    def predict(self, X: Data, *, candidates: Data | None = None) -> ArrayOrTensor:
        """Return the target of lowest energy for each input.

        Parameters
        ----------
        X, candidates
            As in `answers`.

        Returns
        -------
        ndarray or Tensor of shape (n_samples, *target_shape)
        """
        return self.answers(X, 1, candidates=candidates).y[:, 0]

    def predict_proba(self, X: Data) -> ArrayOrTensor:
        """Return the probability of each label. Only "nll" and "infonce" calibrate it.

        Parameters
        ----------
        X : array-like or Tensor of shape (n_samples, *input_shape)

        Returns
        -------
        ndarray or Tensor of shape (n_samples, class_count)
            The columns are in the order of `classes_`.
        """
        inputs = self._validate_rows(X)
        self._require_labels("predict_proba")
        indices = self.config_.targets.encode_candidates(self.classes_, len(inputs))
        energies = self._create_evaluator().compute_energies(inputs, indices)
        return match_container(X, (-energies).softmax(1))

    def score(self, X: Data, y: Data) -> float:
        """Return the accuracy for labels, or R² for numbers, which assumes one target per input.

        Parameters
        ----------
        X, y
            As in `fit`.

        Returns
        -------
        float
        """
        predicted = to_numpy(self.predict(X))
        expected = to_numpy(y).reshape(predicted.shape)
        if isinstance(self.module_, LabelEnergy):
            return float(np.mean(predicted == expected))
        row_count = len(predicted)
        return float(r2_score(expected.reshape(row_count, -1), predicted.reshape(row_count, -1)))

    def as_energy(self, x: Data | None = None) -> Energy:
        """Return the energy of the targets of one input, or after `joint` training that of inputs.

        Parameters
        ----------
        x : array-like or Tensor of shape input_shape, optional
            The input. A model of numbers requires it, and a model of labels takes none.

        Returns
        -------
        Energy
        """
        check_is_fitted(self, "module_")
        module = self.module_
        if isinstance(module, NumericEnergy):
            inputs = self._validate_single_input(x)
            with torch.no_grad():
                rows = mode_search.create_start_rows(module, module.standardize_inputs(inputs))
                starts = module.from_target_rows(rows[0])
            energy = FixedInputEnergy(module, inputs)
            return Energy(energy, starts.shape[1:], dtype=starts.dtype, start=starts)
        if x is not None or not self.joint:
            raise ValueError(
                "a model of labels has no continuous energy over y: predict, predict_proba and "
                "energy(X) give the minimum, the probabilities and −log Z exactly. To sample "
                "inputs, fit with joint=True and pass no x"
            )
        marginal = self._create_marginal_energy()
        starts = marginal.draw_starts(create_torch_generator(0, module.reference_tensor.device))
        return Energy(marginal, self.layout_.shape, dtype=starts.dtype, start=starts)

    def condition_on(self, given: Any = None) -> ConditionedPotential:
        """Return the model of the targets of the input `given`, or with `joint` that of inputs."""
        check_is_fitted(self, "module_")
        if self.joint:
            return self.as_energy().condition_on(given)
        return self.as_energy(given).condition_on()

    def _prepare_targets(self, y: Data, row_count: int) -> _TrainingTargets:
        """Determine whether `y` contains labels or numbers, and encode it for training."""
        values = to_numpy(y)
        if values.ndim == 0 or len(values) != row_count:
            raise ValueError(
                f"y has shape {values.shape}, expected a target for each of {row_count} rows of X"
            )
        target = check_choice("target", self.target, ("auto", "labels", "numbers"))
        if target == "labels" or (target == "auto" and is_label_data(y)):
            classes = find_classes(values)
            indices = encode_labels("y", values.ravel(), classes)
            return _TrainingTargets(LabelTargets(classes), indices)
        if self.joint:
            raise ValueError(
                f"joint={self.joint!r} requires labels, but y contains numbers: "
                "fit a separate EBM to X"
            )
        is_flat = values.ndim == 1
        numbers = as_tensor("y", y)
        targets = validate_examples("y", numbers[:, None] if is_flat else numbers)
        return _TrainingTargets(NumericTargets(DataLayout.from_data(y, targets), is_flat), targets)

    def _build_module(self, net: nn.Module | None) -> None:
        shape = self.layout_.shape
        standardizer = Standardizer(shape, self.layout_.compute_dtype)
        targets = self.config_.targets
        if isinstance(targets, LabelTargets):
            class_count = len(targets.classes)
            if net is None:
                net = InputEncoder(shape, class_count)
            self.module_ = LabelEnergy(net, standardizer, self.config_, class_count)
        else:
            target_standardizer = Standardizer(targets.layout.shape, targets.layout.compute_dtype)
            if self.config_.is_linear:
                net = LinearGaussianEnergy(self.n_features_in_, targets.layout.feature_count)
            elif net is None:
                net = MixtureDensityEnergy(shape, targets.layout.feature_count)
            self.module_ = NumericEnergy(net, standardizer, self.config_, target_standardizer)
        self.module_.to(self.module_.reference_tensor.device)

    def _train_module(self, generator: torch.Generator, *data: Tensor) -> None:
        module = self.module_
        default_step_count = min(4000, max(1000, len(data[0]) // 20))
        training = self._resolve_training_config(
            TrainingConfig(default_step_count, batch_size=128, learning_rate=4e-3)
        )
        sampler = BatchSampler(data, training.batch_size, generator, use_validation=True)
        with use_fixed_seed(generator.device):
            module.fit_statistics(*data)
            density_loss = self._create_density_loss(sampler) if self.joint else None

        def compute_loss(fraction: float, inputs: Tensor, targets: Tensor) -> Tensor:
            standardized = module.standardize_inputs(inputs)
            loss = module.compute_loss(standardized, targets, generator)
            if density_loss is None or not (module.training or density_loss.supports_validation):
                return loss
            jittered = standardized + JOINT_JITTER_STD * draw_normal(standardized, generator)
            marginal = self._create_marginal_energy()
            return loss + density_loss(marginal.compute_standardized_energies, jittered)

        trained_modules = [module] if density_loss is None else [module, density_loss]
        self._run_training(nn.ModuleList(trained_modules), compute_loss, sampler, training)
        if self.net is None and isinstance(module, NumericEnergy):
            self._apply_linear_baseline(module, sampler)

    def _apply_linear_baseline(self, module: NumericEnergy, sampler: BatchSampler) -> None:
        """Replace the network by ridge regression, unless its held-out likelihood is higher."""
        if not linear_baseline.supports_linear_baseline(module):
            return
        linear_energy = linear_baseline.select_linear_energy(module, sampler)
        if linear_energy is not None:
            module.net = linear_energy
            self.config_ = replace(self.config_, is_linear=True)

    def _create_density_loss(self, sampler: BatchSampler) -> Loss:
        """Return the loss by which `joint` training learns the density of the inputs."""
        inputs, _ = sampler.get_training_subset(MAX_INITIALIZATION_ROWS)
        rows = self.module_.standardize_inputs(inputs).flatten(1)
        if isinstance(self.joint, str):
            loss_name = self.joint
        else:
            loss_name = "nce" if rows.shape[1] <= MAX_NCE_FEATURES else "pcd"
        jittered_rows = rows + JOINT_JITTER_STD * torch.randn_like(rows)
        loss = create_loss(LOSS_DEFAULTS[loss_name], jittered_rows, max_std=1.0).loss
        loss.generator = sampler.generator
        return loss.to(rows.device)

    def _create_marginal_energy(self) -> ScaledEnergy:
        """Return the free energy of the inputs of a model of labels."""
        return ScaledEnergy(self.module_, self.module_.standardizer, None)

    def _create_evaluator(self) -> ChunkedEvaluator:
        repeats_inputs = self.net is not None and self.config_.call_convention != "none"
        return ChunkedEvaluator(self.module_, repeats_inputs=repeats_inputs)

    def _require_labels(self, operation: str) -> None:
        if not isinstance(self.module_, LabelEnergy):
            raise ValueError(f"{operation} requires labels, but y contained numbers in fit")

    def _validate_single_input(self, x: Data | None) -> Tensor:
        """Return `x` as a batch of one input, on the model's device."""
        shape = self.layout_.shape
        if x is None:
            raise ValueError(f"a model of numbers requires an input: pass given=x of shape {shape}")
        values = as_tensor("x", x).detach()
        if values.numel() != self.n_features_in_ or not values.isfinite().all():
            raise ValueError(
                f"the input has shape {tuple(values.shape)} and {int(values.isfinite().sum())} "
                f"finite values: pass given=x of shape {shape}, with every value finite"
            )
        return values.reshape(1, *shape).to(self.module_.standardizer.mean)


def _detect_call_convention(
    net: object, input_shape: tuple[int, ...], targets: LabelTargets | NumericTargets
) -> str:
    """Validate `net`, and return the key of `CALL_CONVENTIONS` under which it is called."""
    if isinstance(targets, LabelTargets):
        class_count = len(targets.classes)
        logit_counts = [2, 1] if class_count == 2 else [class_count]
        output_sizes = {"argument": [1], "none": logit_counts, "columns": [1]}
    else:
        output_sizes = {"argument": [1], "columns": [1]}

    if isinstance(net, ClassifierEnergy):
        requirement = "net=ClassifierEnergy(...) requires labels in y, and one logit per label"
        if not isinstance(targets, LabelTargets) or not isinstance(net.classifier, nn.Module):
            raise ValueError(f"{requirement} from a torch module")
        detect_signature(net.classifier, input_shape, (), {"none": logit_counts}, requirement)
        return "none"
    if isinstance(net, nn.Module):
        requirement = "net must return one energy per pair (x, y), or map x to one logit per label"
        signature = detect_signature(
            net, input_shape, targets.network_shape, output_sizes, requirement
        )
        return signature.call_convention
    return "none" if isinstance(targets, LabelTargets) else "argument"
