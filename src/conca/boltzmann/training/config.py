"""The resolved settings of a fit."""

from dataclasses import dataclass

import numpy as np
lazy import torch

from conca.boltzmann.inference.costs import count_coupling_columns, estimate_gibbs_step_cost
from conca.boltzmann.parameters import RBMParameters
from conca.kernels.boltzmann.arrays import SparseBuffer

SAMPLING_METHODS = ("pcd", "cd", "tempered")


@dataclass(frozen=True)
class UpdateHeuristics:
    """Heuristic constants of the gradient update. Costs are estimated seconds."""

    #: Gibbs or mean-field steps for missing values in the positive phase.
    positive_step_count: int = 6
    #: For method="tempered": mini-batch rows per ladder, and the assumed size of a ladder.
    rows_per_ladder: int = 4
    typical_temperature_count: int = 12
    #: Python overhead per update.
    tempering_overhead: float = 2e-4
    mean_field_overhead: float = 6e-5
    #: The cost of the updates between two returns to Python.
    chunk_cost: float = 0.1
    #: On a device, a chunk amortizes the parameter transfer, provided that its rows fit in memory.
    min_device_chunk_size: int = 20
    max_device_chunk_size: int = 200
    max_device_chunk_entries: int = 2**25


@dataclass(frozen=True)
class PriorHeuristics:
    """Heuristic constants of the priors. A `prior` is the precision of the weights' prior."""

    #: The center of the range that the search covers.
    central_prior: float = 4.0
    #: The smoothing prior does most of the regularization, so it divides `central_prior` by this.
    smoothing_divisor: float = 16
    #: The maximum prior per row. A stronger one keeps the hidden units of small data sets inactive.
    max_prior_per_row: float = 0.05
    #: The maximum prior per row when there are no validation rows to choose one.
    max_default_prior_per_row: float = 3e-4
    #: The sparsity penalty of the couplings is this multiple of sqrt(prior).
    coupling_sparsity_factor: float = 4
    #: The sparsity and smoothing priors ramp up over this many updates, or over this fraction of a
    #: shorter fit. At full strength they would disable hidden units before those learn a feature.
    ramp_update_count: int = 20_000
    ramp_fraction: float = 0.4


UPDATE_HEURISTICS = UpdateHeuristics()
PRIOR_HEURISTICS = PriorHeuristics()

#: A fit with fewer updates does not create modes that trap chains. Heuristic.
MIN_MULTIMODAL_UPDATE_COUNT = 500


@dataclass(frozen=True)
class UpdateConfig:
    """The settings of each gradient update."""

    method: str
    batch_size: int
    #: Gibbs steps of the negative phase.
    step_count: int
    #: Masks of the trainable weights and couplings. None means all.
    weight_mask: np.ndarray | None = None
    coupling_mask: np.ndarray | None = None
    #: The neighborhood of each observed unit, which enables the smoothing prior.
    neighbor_weights: SparseBuffer | None = None
    #: As in `RBMParameters`.
    flip_clusters: np.ndarray | None = None
    #: Whether the positive phase infers latent units by mean field instead of Gibbs sampling.
    uses_mean_field: bool = False
    #: The torch device of the updates, or None for the Numba kernels.
    device: torch.device | None = None

    def estimate_update_cost(self, parameters: RBMParameters, has_missing: bool) -> float:
        """Estimate the seconds of one update, counting the gradient itself as 3 Gibbs steps."""
        heuristics = UPDATE_HEURISTICS
        overhead = 0.0
        negative_steps = self.step_count
        if self.method == "tempered":
            ladder_steps = (self.step_count + 1) * heuristics.typical_temperature_count
            negative_steps = ladder_steps // heuristics.rows_per_ladder
            overhead += heuristics.tempering_overhead
        positive_steps = heuristics.positive_step_count if has_missing else 0
        if self.uses_mean_field:
            positive_steps *= 2
            overhead += heuristics.mean_field_overhead
        chain_steps = self.batch_size * (3 + negative_steps + positive_steps)
        column_count = parameters.hidden_count + count_coupling_columns(parameters)
        optimizer_cost = 1e-9 * (parameters.visible_count * column_count)
        return chain_steps * estimate_gibbs_step_cost(parameters) + optimizer_cost + overhead

    def compute_chunk_size(self, parameters: RBMParameters, has_missing: bool) -> int:
        """Compute the number of updates between two returns to Python."""
        heuristics = UPDATE_HEURISTICS
        update_cost = self.estimate_update_cost(parameters, has_missing)
        chunk_size = max(1, int(heuristics.chunk_cost / update_cost))
        if self.device is None:
            return chunk_size
        chunk_size = max(chunk_size, heuristics.min_device_chunk_size)
        batch_entries = self.batch_size * parameters.visible_count
        memory_limit = max(1, heuristics.max_device_chunk_entries // batch_entries)
        return min(chunk_size, heuristics.max_device_chunk_size, memory_limit)


@dataclass(frozen=True)
class TrainingConfig:
    """The settings of a whole fit."""

    update: UpdateConfig
    learning_rate: float
    #: The maximum number of updates.
    update_count: int
    #: The precision of the normal prior on each weight, or None to choose it by validation.
    prior: float | None
    sparsity: float
    tol: float
    smoothness: float = 0.0
    #: Whether the initial parameters are already trained. Chains then start at the data.
    is_warm_start: bool = False

    @property
    def central_prior(self) -> float:
        """The center of the range of priors that the search covers."""
        if self.smoothness:
            return PRIOR_HEURISTICS.central_prior / PRIOR_HEURISTICS.smoothing_divisor
        return PRIOR_HEURISTICS.central_prior

    def choose_default_prior(self, row_count: float) -> float:
        """Choose the prior for a fit on `row_count` rows without validation rows."""
        if self.prior is not None:
            return self.prior
        return min(self.central_prior, PRIOR_HEURISTICS.max_default_prior_per_row * row_count)

    def compute_penalties(self, prior: float, row_count: float, ramp_progress: float) -> Penalties:
        """Compute the penalties at `ramp_progress` of the ramp, which a warm start skips."""
        ramp_factor = 1 if self.is_warm_start else min(1, ramp_progress)
        ramped_row_weight = ramp_factor / row_count
        coupling_sparsity = PRIOR_HEURISTICS.coupling_sparsity_factor * prior**0.5
        return Penalties(
            weight_decay=prior / row_count,
            weight_sparsity=self.sparsity * ramped_row_weight,
            coupling_sparsity=coupling_sparsity / row_count,
            smoothness=self.smoothness * ramped_row_weight,
        )


@dataclass(frozen=True)
class Penalties:
    """The coefficients of the priors, per training row."""

    weight_decay: float
    weight_sparsity: float
    #: Couplings are numerous, so they always have a sparsity penalty and no weight decay.
    coupling_sparsity: float
    smoothness: float
