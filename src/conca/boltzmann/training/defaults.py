"""Data-dependent defaults of the training settings and of the initial parameters."""

import math
from dataclasses import dataclass, replace

import numpy as np

from conca.boltzmann.parameters import RBMParameters
from conca.boltzmann.training.config import (
    MIN_MULTIMODAL_UPDATE_COUNT,
    TrainingConfig,
    UpdateConfig,
)
from conca.boltzmann.training.correlations import (
    compute_scatter_matrix,
    find_flip_clusters,
    find_neighborhoods,
)
from conca.boltzmann.training.dataset import Dataset
from conca.boltzmann.units import VisibleUnits

MAX_WEIGHT_COUNT = 10**8


@dataclass(frozen=True)
class TrainingDefaults:
    """Heuristics for the settings that are None. Costs are estimated seconds."""

    min_batch_size: int = 32
    max_batch_size: int = 128
    gibbs_step_count: int = 5
    tempered_step_count: int = 2
    #: A short fit creates only low barriers, so it takes one Gibbs step per this many updates.
    updates_per_gibbs_step: int = 500
    pass_count: int = 400
    min_update_count: int = 3000
    max_update_count: int = 40_000
    #: The cost limit reduces the update count, but not below `min_affordable_update_count`.
    max_cost: float = 40.0
    min_affordable_update_count: int = 300


@dataclass(frozen=True)
class CorrelationLimits:
    """Heuristic limits on the correlation analysis that precedes a fit."""

    #: The analysis may cost this fraction of the fit.
    cost_fraction: float = 0.02
    min_row_count: int = 500
    max_row_count: int = 20_000
    max_unit_count: int = 5000
    #: Fewer columns are never treated as an image.
    min_pixel_count: int = 100


TRAINING_DEFAULTS = TrainingDefaults()
CORRELATION_LIMITS = CorrelationLimits()


def check_model_size(visible_count: int, hidden_count: int, *, has_couplings: bool) -> None:
    """Reject a model with more than `MAX_WEIGHT_COUNT` weights and couplings."""
    weight_count = visible_count * hidden_count
    if has_couplings:
        weight_count += visible_count**2
    if weight_count > MAX_WEIGHT_COUNT:
        raise ValueError(
            f"a model with {visible_count + hidden_count:,} units would have {weight_count:,} "
            f"weights, above the limit of {MAX_WEIGHT_COUNT:,}: use fewer columns or hidden units"
        )


def initialize_parameters(
    units: VisibleUnits,
    means: np.ndarray,
    weights: np.ndarray,
    couplings: np.ndarray | None,
    hidden_field: float = 0.0,
) -> RBMParameters:
    """Choose biases that give the visible units `means` and the hidden units `hidden_field`."""
    hidden_mean = 1 / (1 + math.exp(-hidden_field))
    visible_bias = units.compute_fields(means) - hidden_mean * weights.sum(axis=1)
    if couplings is not None:
        visible_bias -= couplings @ means
    hidden_bias = hidden_field - means @ weights
    return RBMParameters(units, weights, visible_bias, hidden_bias, couplings, means=means)


def choose_batch_size(row_count: int) -> int:
    return min(TRAINING_DEFAULTS.max_batch_size, max(TRAINING_DEFAULTS.min_batch_size, row_count))


def choose_step_count(method: str, update_count: int | None) -> int:
    """Choose the Gibbs steps per update. `update_count` is None if it is also left to default."""
    defaults = TRAINING_DEFAULTS
    step_count = defaults.tempered_step_count if method == "tempered" else defaults.gibbs_step_count
    if update_count is None:
        return step_count
    return min(step_count, 1 + update_count // defaults.updates_per_gibbs_step)


def choose_update_count(update: UpdateConfig, parameters: RBMParameters, dataset: Dataset) -> int:
    defaults = TRAINING_DEFAULTS
    update_count = defaults.pass_count * len(dataset.training_indices) // update.batch_size
    update_count = min(max(update_count, defaults.min_update_count), defaults.max_update_count)
    update_cost = update.estimate_update_cost(parameters, dataset.has_missing)
    affordable_count = int(defaults.max_cost // update_cost)
    return min(update_count, max(defaults.min_affordable_update_count, affordable_count))


def scale_learning_rate(
    learning_rate: float, hidden_count: int, observed_count: int, batch_size: int
) -> float:
    """Convert the user's `learning_rate` to the RMSprop rate, by heuristic scaling laws."""
    # The steps of all hidden units add up in the field of each visible unit.
    rate = learning_rate / max(16, hidden_count) ** 0.3
    rate *= math.sqrt(min(1, batch_size / TRAINING_DEFAULTS.max_batch_size))
    # With few columns, chains mix fast enough for larger steps, and the weights must grow larger.
    return rate * float(np.clip(50 / observed_count, 1, 3))


def add_correlation_options(
    config: TrainingConfig, parameters: RBMParameters, dataset: Dataset, smoothness: float | None
) -> TrainingConfig:
    """Enable the smoothing prior for image-like data, or else flip clusters for near duplicates.

    A positive `smoothness` forces the smoothing prior, 0 disables it, and None detects images.
    """
    limits = CORRELATION_LIMITS
    unit_count = len(dataset.means)
    is_binary = parameters.units.is_binary[:unit_count]
    update_cost = config.update.estimate_update_cost(parameters, dataset.has_missing)
    row_cost = 3e-11 * unit_count * unit_count + 1e-8 * unit_count
    affordable_row_count = int(
        limits.cost_fraction * (config.update_count * update_cost) / row_cost
    )
    row_count = np.clip(affordable_row_count, limits.min_row_count, limits.max_row_count)
    row_indices = dataset.training_indices[:row_count]

    is_affordable = affordable_row_count >= len(row_indices) and unit_count <= limits.max_unit_count
    may_be_image = (
        is_binary.all()
        and unit_count >= limits.min_pixel_count
        and len(row_indices) >= limits.min_row_count
    )
    may_smooth = is_affordable and may_be_image if smoothness is None else smoothness > 0
    may_cluster = (
        is_affordable and is_binary.any() and config.update_count >= MIN_MULTIMODAL_UPDATE_COUNT
    )
    if not (may_smooth or may_cluster):
        return config

    check_model_size(unit_count, 0, has_couplings=True)  # the scatter matrix has the same size
    scatter = compute_scatter_matrix(dataset.rows, row_indices, dataset.means)
    if may_smooth:
        neighborhoods = find_neighborhoods(scatter)
        if smoothness or neighborhoods.is_image_like:
            update = replace(config.update, neighbor_weights=neighborhoods.weights)
            return replace(config, update=update, smoothness=smoothness or 1.0)
    if may_cluster:
        update = replace(config.update, flip_clusters=find_flip_clusters(scatter, is_binary))
        return replace(config, update=update)
    return config
