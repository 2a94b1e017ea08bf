"""The Gaussian mixture that a diffusion model starts from, and the lowest noise level it needs."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.distributions.mixture import Mixture
from conca.neural.distributions.noisy_mixture import NoisyGaussianMixture


@dataclass(frozen=True)
class PriorConfig:
    """Constants of the initial mixture. The values are heuristic, and lengths are standardized."""

    default_sigma_min: float = 0.02
    #: The narrowest axis of the mixture is at least this many times `sigma_min`.
    min_std_ratio: int = 8
    max_component_count: int = 48
    #: Limit on the component count times the feature count.
    max_mean_size: int = 512
    min_rows_per_mean_entry: int = 10
    max_pixel_axis_count: int = 32
    max_axis_count: int = 256
    #: Standard deviation of the jitter, relative to a variable's interquartile range.
    relative_jitter: float = 2e-3
    #: A variable with up to this many distinct values can have separate Gaussians for each.
    max_discrete_value_count: int = 6
    #: Other variables get this multiple of the median gap between values, up to `max_gap_jitter`.
    gap_jitter_ratio: float = 0.4
    max_gap_jitter: float = 0.15
    #: A class with fewer rows gets further ones around its mean, with this standard deviation.
    min_class_row_count: int = 5
    rare_class_std: float = 0.2


CONFIG = PriorConfig()


class FittedPrior(NamedTuple):
    """A mixture fitted to standardized rows, and a noise level that resolves its components."""

    mixture: NoisyGaussianMixture
    sigma_min: float


def fit_full_covariance_prior(rows: Tensor, max_component_count: int | None) -> FittedPrior:
    """Fit a mixture to `rows`. By default, their count and size limit the number of components."""
    row_count, feature_count = rows.shape
    if max_component_count is None:
        max_component_count = min(
            CONFIG.max_component_count,
            CONFIG.max_mean_size // feature_count,
            row_count // (CONFIG.min_rows_per_mean_entry * feature_count),
        )
    jitter_stds = _compute_jitter_stds(rows)
    jittered_rows = rows + jitter_stds * torch.randn_like(rows)
    mixture = NoisyGaussianMixture.from_mixture(Mixture.fit(jittered_rows, max_component_count))
    # The variance of a component that contains only an outlier would approach zero.
    mixture.variances.clamp_min_(jitter_stds.min() ** 2)
    return FittedPrior(mixture, select_sigma_min(mixture.variances))


def select_sigma_min(variances: Tensor) -> float:
    """Return a noise level that resolves the narrowest of the `variances` of a mixture."""
    return min(CONFIG.default_sigma_min, float(variances.min().sqrt()) / CONFIG.min_std_ratio)


def fit_class_prior(rows: Tensor, max_component_count: int | None) -> NoisyGaussianMixture:
    """Fit a mixture to the `rows` of one class, of which there may be only one."""
    missing_count = CONFIG.min_class_row_count - len(rows)
    if missing_count > 0:
        noise = torch.randn(missing_count, rows.shape[1], dtype=rows.dtype, device=rows.device)
        rows = torch.cat([rows, rows.mean(0) + CONFIG.rare_class_std * noise])
    return fit_full_covariance_prior(rows, max_component_count).mixture


def fit_low_rank_prior(rows: Tensor, is_pixel_data: bool) -> FittedPrior:
    """Fit one Gaussian to the leading principal axes of `rows`."""
    row_count, feature_count = rows.shape
    max_axis_count = CONFIG.max_pixel_axis_count if is_pixel_data else CONFIG.max_axis_count
    axis_count = min(max_axis_count, feature_count - 1, max(1, row_count // 4))
    mixture = NoisyGaussianMixture.from_principal_axes(rows, axis_count)
    return FittedPrior(mixture, CONFIG.default_sigma_min)


def _compute_jitter_stds(rows: Tensor) -> Tensor:
    """Return, for each variable, enough noise that no Gaussian collapses on a repeated value."""
    sorted_rows = rows.sort(0).values
    # Unlike the standard deviation, the interquartile range is not inflated by outliers.
    interquartile_ranges = sorted_rows[3 * len(rows) // 4] - sorted_rows[len(rows) // 4]
    scales = interquartile_ranges.where(interquartile_ranges > 0, 1.0).clamp(1e-3, 1)
    base_stds = CONFIG.relative_jitter * scales

    # Without more jitter, counts and rounded numbers would take one component per value.
    gaps = sorted_rows.diff(dim=0)
    median_gaps = gaps.where(gaps > 0, math.nan).nanmedian(0).values
    gap_stds = (CONFIG.gap_jitter_ratio * median_gaps).clamp_max(CONFIG.max_gap_jitter)
    distinct_value_counts = (gaps > 0).sum(0) + 1
    is_discrete = distinct_value_counts <= CONFIG.max_discrete_value_count
    return torch.where(is_discrete, base_stds, base_stds.maximum(gap_stds))
