"""A weighted average of Student's t mixtures with different sizes and initializations.

EM ends in a different local optimum from each initialization, and the average of several has a
higher held-out likelihood than the best one.

References
----------
Smyth and Wolpert (1999). Linearly combining density estimators via stacking.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.density.scale_mixture import ScaleMixture
from conca.neural.density.student_em import (
    QuadraticFeatures,
    StudentMixture,
    ValidatedMixture,
    fit_student_mixture,
    run_em,
)
from conca.neural.tensors import logsumexp_first_axis
from conca.runtime.progress import track_progress


@dataclass(frozen=True)
class EnsembleConfig:
    """Limits of the ensemble. They are heuristic; `benchmarks/neural_density.py` measures them."""

    #: Limits on the rows, and on the rows times the pairs of variables, which bounds the memory.
    max_row_count: int = 32_768
    max_product_count: int = 2**25
    #: Limits on the components of one member, and on their total times the number of variables.
    max_component_count: int = 128
    max_mean_size: int = 6144
    min_rows_per_component: int = 20
    #: The search over sizes ends after this many doublings without a better validation score.
    max_stalled_doublings: int = 2
    #: Limits on the further members near the best size, and on their total `_estimate_cost`.
    max_restart_count: int = 12
    max_restart_cost: float = 4e9
    #: Members and scales below these weights are removed.
    min_member_weight: float = 0.005
    min_scale_weight: float = 1e-3
    #: The number of variance multipliers below and above 1.
    narrow_scale_count: int = 5
    wide_scale_count: int = 6
    weight_iteration_count: int = 50
    refit_iteration_count: int = 2


CONFIG = EnsembleConfig()


class Ensemble(NamedTuple):
    """Members whose weights sum to 1 over all of them, and the scales that replace their tails."""

    members: list[StudentMixture]
    multipliers: Tensor
    log_scale_weights: Tensor

    def to_mixture(self) -> ScaleMixture:
        """Return the ensemble as one mixture, in float64 on the CPU."""
        log_weights = torch.cat([member.log_weights for member in self.members])
        return ScaleMixture.from_factors(
            log_weights[:, None] + self.log_scale_weights,
            torch.cat([member.means for member in self.members]),
            torch.cat([member.factors.mT for member in self.members]),
            self.multipliers,
        )

    def refit(self, rows: Tensor) -> Ensemble:
        """Continue EM on `rows`, with the hyperparameters and the weight of each member."""
        features = _create_features(rows)
        members = []
        for member in self.members:
            refitted = run_em(member, features, CONFIG.refit_iteration_count)
            members.append(_scale_weights(refitted, member.log_weights.logsumexp(0)))
        return self._replace(members=members)


def get_max_row_count(feature_count: int) -> int:
    """Return the number of rows that an ensemble is fitted to at most."""
    return min(CONFIG.max_row_count, 2 * CONFIG.max_product_count // feature_count**2)


def _create_features(rows: Tensor) -> QuadraticFeatures:
    return QuadraticFeatures(rows[: get_max_row_count(rows.shape[1])].cpu().double())


def _create_generator() -> torch.Generator:
    """Return a generator with a fixed seed, so that an unseeded run can resume."""
    return torch.Generator().manual_seed(0)


def _scale_weights(member: StudentMixture, log_factor: Tensor) -> StudentMixture:
    return replace(member, log_weights=member.log_weights + log_factor)


def score_pilot_mixture(rows: Tensor, validation_rows: Tensor, component_count: int) -> float:
    """Return the mean log density of `validation_rows` under one mixture fitted to `rows`."""
    validated = fit_student_mixture(
        _create_features(rows),
        _create_features(validation_rows),
        component_count,
        _create_generator(),
    )
    return validated.score * rows.shape[1]


def fit_ensemble(
    rows: Tensor, validation_rows: Tensor, max_mean_size: int = CONFIG.max_mean_size
) -> Ensemble:
    """Fit members to standardized `rows`, and select everything else on `validation_rows`.

    `max_mean_size` limits the number of components times the number of variables.
    """
    training = _create_features(rows)
    validation = _create_features(validation_rows)
    members = _fit_members(training, validation, max_mean_size)
    return _fit_scales(_stack_members(members, validation, max_mean_size), validation)


def _estimate_cost(training: QuadraticFeatures, component_count: int) -> float:
    """Return the cost of an EM iteration, in multiply-adds of its matrix products."""
    pair_count = training.feature_count**2
    return training.row_count * (pair_count * (component_count + 16) + 200 * component_count)


def _fit_members(
    training: QuadraticFeatures, validation: QuadraticFeatures, max_mean_size: int
) -> list[StudentMixture]:
    """Double the size until it overfits, and restart near the best size. Return the best first."""
    generator = _create_generator()
    max_component_count = min(
        CONFIG.max_component_count,
        max_mean_size // (2 * training.feature_count),
        max(1, training.row_count // CONFIG.min_rows_per_component),
    )
    candidates: list[ValidatedMixture] = []
    best_exponent = 0
    with track_progress("fitting mixtures") as report_progress:
        for exponent in range(max_component_count.bit_length()):
            candidates.append(fit_student_mixture(training, validation, 2**exponent, generator))
            if candidates[exponent].score > candidates[best_exponent].score:
                best_exponent = exponent
            report_progress(exponent / (2 * max_component_count.bit_length()))
            if exponent - best_exponent == CONFIG.max_stalled_doublings:
                break

        # Averaging reduces the variance, so it favors members larger than the best single one.
        component_count = min(max_component_count, math.ceil(1.5 * 2**best_exponent))
        restart_count = min(
            CONFIG.max_restart_count,
            max_mean_size // (component_count * training.feature_count),
            int(CONFIG.max_restart_cost / _estimate_cost(training, component_count)),
        )
        for index in range(restart_count):
            candidates.append(fit_student_mixture(training, validation, component_count, generator))
            report_progress((1 + index / restart_count) / 2)
    candidates.sort(key=lambda candidate: candidate.score, reverse=True)
    return [candidate.mixture for candidate in candidates]


def _fit_weights(log_densities: Tensor, prior_counts: Tensor | float) -> Tensor:
    """Return the mixture weights of fixed densities (k, rows), each with `prior_counts` rows."""
    weights = log_densities.new_ones(len(log_densities))
    for _ in range(CONFIG.weight_iteration_count):
        responsibilities = (log_densities + weights.log()[:, None]).softmax(0)
        weights = responsibilities.sum(1) + prior_counts
    return weights / weights.sum()


def _stack_members(
    members: list[StudentMixture], validation: QuadraticFeatures, max_mean_size: int
) -> list[StudentMixture]:
    """Select the members with the highest weight per component, and apply their weights."""
    log_densities = torch.stack([member.compute_log_densities(validation) for member in members])
    weights = _fit_weights(log_densities, prior_counts=1.0).tolist()
    sizes = [member.means.numel() for member in members]
    others = sorted(range(1, len(members)), key=lambda index: sizes[index] / weights[index])
    selected = [0]
    total_size = sizes[0]
    for index in others:
        fits_limit = total_size + sizes[index] <= max_mean_size
        if fits_limit and weights[index] >= CONFIG.min_member_weight:
            selected.append(index)
            total_size += sizes[index]
    log_weights = _fit_weights(log_densities[selected], prior_counts=1.0).log()
    return [
        _scale_weights(members[index], log_weight)
        for index, log_weight in zip(selected, log_weights, strict=True)
    ]


def _fit_scales(members: list[StudentMixture], validation: QuadraticFeatures) -> Ensemble:
    """Replace the t distributions by Gaussians on a geometric grid of variance multipliers."""
    feature_count = validation.feature_count
    # The log of a chi-squared variable has the standard deviation sqrt(2 / feature_count).
    spacing = max(0.35, 1.2 * math.sqrt(2 / feature_count))
    exponents = torch.arange(-CONFIG.narrow_scale_count, CONFIG.wide_scale_count + 1, device="cpu")
    multipliers = (spacing * exponents.double()).exp()
    multipliers[-1] *= 4  # One very wide scale bounds the energy of outliers.

    log_peaks = torch.cat([member.log_peaks for member in members])
    distances = torch.cat(
        [validation.compute_distances(member.means, member.factors) for member in members]
    )
    log_densities = []
    for multiplier in multipliers.tolist():
        log_kernels = logsumexp_first_axis(log_peaks - distances / (2 * multiplier))
        log_densities.append(log_kernels - feature_count / 2 * math.log(multiplier))
    # A uniform prior would put outliers that the data do not support among the samples.
    prior_counts = multipliers.clamp_min(1).rsqrt() / len(multipliers)
    weights = _fit_weights(torch.stack(log_densities), prior_counts)
    is_retained = weights >= CONFIG.min_scale_weight
    is_retained[-1] = True
    weights = weights[is_retained]
    return Ensemble(members, multipliers[is_retained], (weights / weights.sum()).log())
