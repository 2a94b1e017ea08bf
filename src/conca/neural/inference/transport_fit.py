"""Fitting a `TransportMap` to draws of the target, by regression and quantile matching."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from conca.neural.distributions.elliptical import fit_gaussian, fit_radial_profile
from conca.neural.inference.conditional_fit import fit_conditional_affine, standardize_columns
from conca.neural.inference.transport import SinhArcsinh, TransportMap


@dataclass(frozen=True)
class TransportFitConfig:
    """Settings of the fit, chosen on the tuning targets of `benchmarks/neural_suite.py`."""

    quantile_count: int = 128
    #: The relative squared error of a Gaussian's quantiles that justifies a marginal transform.
    min_quantile_error: float = 0.006
    #: The gain in mean log likelihood, in nats, that justifies an additional layer.
    min_layer_gain: float = 0.02


TRANSPORT_FIT_CONFIG = TransportFitConfig()


class TransportFit(NamedTuple):
    """A map, and the mean log likelihood of the draws under it, less a complexity penalty."""

    transport: TransportMap
    score: float


def fit_transport(rows: Tensor, gradient: Tensor) -> TransportFit:
    """Fit maps with each subset of the layers to `rows`, and return the best one.

    `gradient` is that of the energy. The candidates include the identity.
    """
    config = TRANSPORT_FIT_CONFIG
    candidates = [TransportMap()]
    conditional = fit_conditional_affine(rows, gradient)
    if conditional is not None:
        candidates.append(TransportMap((conditional,)))
    marginal = _fit_sinh_arcsinh(candidates[-1].invert(rows))
    if marginal is not None:
        candidates.append(TransportMap((marginal, *candidates[-1].layers)))
    # Akaike's penalty, for about two parameters per layer and variable.
    layer_penalty = config.min_layer_gain + 2 * rows.shape[1] / len(rows)
    fits = []
    for candidate in candidates:
        penalty = layer_penalty * len(candidate.layers)
        fits.append(TransportFit(candidate, score_transport(candidate, rows) - penalty))
    return max(fits, key=lambda fit: fit.score)


def score_transport(transport: TransportMap, rows: Tensor) -> float:
    """Return the mean log likelihood of `rows`, with the best Gaussian or t in latent space."""
    latents = transport.invert(rows)
    if not latents.isfinite().all():
        return -math.inf
    distribution = fit_radial_profile(fit_gaussian(latents), latents)
    score = float((distribution.log_prob(latents) - transport(latents).log_jacobian).mean())
    return score if math.isfinite(score) else -math.inf


class _QuantileTable(NamedTuple):
    """Standardized quantiles of a grid of sinh-arcsinh shapes, the Gaussian's first."""

    #: The input scale, tail weight and skew of each shape.
    parameters: Tensor
    quantiles: Tensor
    means: Tensor
    stds: Tensor


@functools.cache
def _create_quantile_table() -> _QuantileTable:
    count = TRANSPORT_FIT_CONFIG.quantile_count
    as_axis = functools.partial(torch.tensor, dtype=torch.float64, device="cpu")
    grid = torch.cartesian_prod(
        as_axis([0.4, 1.0]),
        as_axis([2 ** (step / 8) for step in range(-8, 22)]),
        as_axis([step / 10 for step in range(-15, 16)]),
    )
    parameters = torch.cat([as_axis([[1.0, 1.0, 0.0]]), grid])
    input_scales, tail_weights, skews = parameters.T[:, :, None]
    normal_quantiles = torch.special.ndtri((as_axis(range(count)) + 0.5) / count)
    quantiles = (tail_weights * (input_scales * normal_quantiles).asinh() + skews).sinh()
    stds = quantiles.std(1, correction=0)
    return _QuantileTable(parameters, standardize_columns(quantiles.T), quantiles.mean(1), stds)


def _fit_sinh_arcsinh(rows: Tensor) -> SinhArcsinh | None:
    """Select the shape whose quantiles correlate best with each column's, unless all are normal."""
    config = TRANSPORT_FIT_CONFIG
    count = config.quantile_count
    table = _create_quantile_table()
    positions = [int((index + 0.5) / count * len(rows)) for index in range(count)]
    quantiles = rows.sort(0).values[positions].cpu().double()
    correlations = standardize_columns(quantiles).T @ table.quantiles / count
    best_correlations, shape_indices = correlations.max(1)
    is_normal = ~(best_correlations**2 - correlations[:, 0] ** 2 > config.min_quantile_error)
    if is_normal.all():
        return None
    shape_indices[is_normal] = 0
    scale = quantiles.std(0, correction=0) / table.stds[shape_indices]
    location = quantiles.mean(0) - scale * table.means[shape_indices]
    return SinhArcsinh(
        location.to(rows), scale.to(rows), *table.parameters[shape_indices].T.to(rows)
    )
