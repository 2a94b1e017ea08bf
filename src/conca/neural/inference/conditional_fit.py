"""Fitting the conditional affine layer of a transport map, by sparse regressions.

The log scales are linear in the tails of the drivers, so the layer extrapolates into a funnel's
neck before any chain has entered it.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from conca.neural.distributions.covariance import MAX_DENSE_DIMENSION
from conca.neural.inference.sparse_regression import fit_sparse_regressions
from conca.neural.inference.transport import (
    HINGE_POSITIONS,
    ConditionalAffine,
    compute_driver_features,
)


@dataclass(frozen=True)
class ConditionalFitConfig:
    """Settings of the fit, chosen on the tuning targets of `benchmarks/neural_suite.py`."""

    max_driver_count: int = 32
    #: The gain in nats, summed over the other variables, that makes a variable a driver.
    min_driver_gain: float = 0.03
    #: A smaller correlation with a candidate driver counts as noise.
    min_driver_correlation: float = 0.18
    #: A variable whose log gradient exceeds the median by this much precedes the other children.
    min_hub_log_ratio: float = 0.3
    #: The significance that a regression term needs. It is high, since consecutive draws correlate.
    min_t_statistic: float = 4.0
    #: The handicap of mean terms that grow in a funnel's neck, where the mean must be most precise.
    unbounded_term_preference: float = 0.3
    #: The power of the precision that weights the means once the gradient has removed their noise.
    #: A value above 1 trades accuracy in the bulk for extrapolation into the neck.
    neck_weight_exponent: float = 2.0
    regression_pass_count: int = 2
    max_mean_term_count: int = 5
    max_scale_term_count: int = 3


CONDITIONAL_FIT_CONFIG = ConditionalFitConfig()


def standardize_columns(values: Tensor) -> Tensor:
    deviations = values - values.mean(0)
    return deviations / deviations.square().mean(0).sqrt().clamp_min(1e-100)


def _compute_log_magnitudes(values: Tensor) -> Tensor:
    """Return log |values|, with a floor that keeps exact zeros from dominating a regression."""
    magnitudes = values.abs()
    floors = magnitudes.kthvalue(1 + len(values) // 100, dim=0).values
    return magnitudes.maximum(floors.clamp_min(1e-100)).log()


def _select_drivers(standardized: Tensor, log_gradients: Tensor) -> list[int]:
    """Greedily select the variables that predict others' curvature, or bend their means."""
    config = CONDITIONAL_FIT_CONFIG
    row_count, dimension = standardized.shape
    squares = standardized.square()
    curvatures = standardize_columns(squares - standardized * (squares * standardized).mean(0))
    hinge_positions = standardized.new_tensor(HINGE_POSITIONS)
    residuals = torch.cat([standardized, log_gradients - log_gradients.mean(0)], 1)
    # Entry (i, j) is whether variable i may still become a driver of variable j.
    is_eligible = ~torch.eye(dimension, dtype=torch.bool, device=standardized.device)

    drivers: list[int] = []
    while len(drivers) < min(config.max_driver_count, dimension - 1):
        mean_residuals, scale_residuals = residuals.chunk(2, dim=1)
        slopes = standardized.T @ scale_residuals / row_count
        min_variances = config.min_driver_correlation**2 * scale_residuals.square().mean(0)
        scale_gains = slopes.square() * (slopes.square() > min_variances)
        correlations = curvatures.T @ standardize_columns(mean_residuals) / row_count
        mean_gains = -(1 - correlations.square()).clamp_min(1e-9).log() / 2
        # Squares have heavy tails, so their sample correlations are noisier.
        mean_gains *= correlations.abs() > 2 * config.min_driver_correlation
        gains = (scale_gains + mean_gains) * is_eligible
        totals = gains.sum(1)
        driver = int(totals.argmax())
        if not totals[driver] > config.min_driver_gain:
            break
        drivers.append(driver)
        # A driver has no parents, so the children of this one are no longer eligible.
        is_eligible[gains[driver] > 0] = False
        is_eligible[driver] = False
        is_eligible[:, driver] = False
        features = compute_driver_features(standardized[:, driver, None], hinge_positions)
        basis = torch.linalg.qr(features).Q
        residuals = residuals - basis @ (basis.T @ residuals)
    return drivers


def fit_conditional_affine(rows: Tensor, gradient: Tensor) -> ConditionalAffine | None:
    """Regress the mean and the log scale of each other variable on the drivers.

    Without drivers, the layer is a sparse autoregression. That is useful only where the metric is
    diagonal, so otherwise the result is None.
    """
    points = rows.cpu().double()
    mean = points.mean(0)
    stds = points.std(0, correction=0).clamp_min(1e-100)
    standardized = (points - mean) / stds
    standardized_gradient = gradient.cpu().double() * stds
    log_gradients = _compute_log_magnitudes(standardized_gradient)
    drivers = _select_drivers(standardized, log_gradients)
    if not drivers and len(mean) <= MAX_DENSE_DIMENSION:
        return None

    # Orient each driver so that its stiff side is negative, where the hinge features vanish.
    signs = torch.ones_like(stds)
    signs[drivers] = torch.where(log_gradients.sum(1) @ standardized[:, drivers] > 0, -1.0, 1.0).to(
        stds
    )
    stds = stds * signs
    regression = _LocationScaleRegression(
        standardized * signs, standardized_gradient * signs, log_gradients, drivers
    )
    for _ in range(CONDITIONAL_FIT_CONFIG.regression_pass_count if drivers else 1):
        regression.run_pass()
    return ConditionalAffine(
        driver_indices=torch.tensor(drivers, dtype=torch.long, device=rows.device),
        hinge_positions=rows.new_tensor(HINGE_POSITIONS),
        shift_weights=regression.shift_weights.to(rows),
        log_scale_weights=regression.log_scale_weights.to(rows),
        mixing_matrix=(torch.linalg.inv(regression.innovation_matrix) * stds).to(rows),
        unmixing_matrix=(regression.innovation_matrix / stds[:, None]).to(rows),
        mean=mean.to(rows),
        log_volume=float(stds.abs().log().sum()),
    )


class _LocationScaleRegression:
    """Alternating regressions of the conditional means and log scales of the non-drivers.

    For a Gaussian conditional, the residual is the variance times the gradient. The gradient thus
    cancels most of the sampling noise in both regressions, and the map extrapolates precisely.
    """

    def __init__(
        self, standardized: Tensor, gradient: Tensor, log_gradients: Tensor, drivers: list[int]
    ) -> None:
        dimension = standardized.shape[1]
        self._gradient = gradient
        hinge_positions = standardized.new_tensor(HINGE_POSITIONS)
        self._features = compute_driver_features(standardized[:, drivers], hinge_positions)
        self._design = torch.cat([self._features, standardized], 1)
        feature_count = self._features.shape[1]

        # The stiffest variables come first: in a hierarchy, they are the shared means. The others
        # keep their order, which suits a time series.
        stiffness = log_gradients.mean(0) - log_gradients.mean(0).median()
        is_hub = stiffness > CONDITIONAL_FIT_CONFIG.min_hub_log_ratio
        priorities = torch.where(is_hub, stiffness, -torch.arange(dimension).to(stiffness))
        priorities[drivers] = math.inf
        self._is_child = priorities.isfinite()
        self._children = standardized[:, self._is_child]
        is_parent = priorities > priorities[self._is_child, None]
        # The linear terms of the drivers are among the features.
        is_parent[:, drivers] = False
        feature_preferences = standardized.new_ones(len(is_parent), feature_count)
        squares = slice(feature_count - len(drivers), feature_count)
        self._mean_preferences = torch.cat([feature_preferences, is_parent.to(standardized)], 1)
        # The exponential of a square would extrapolate too steeply.
        self._scale_preferences = feature_preferences
        self._scale_preferences[:, squares] = 0

        self.shift_weights = standardized.new_zeros(feature_count, dimension)
        self.log_scale_weights = torch.zeros_like(self.shift_weights)
        #: Maps standardized rows to their deviations from the linear effects of their parents.
        self.innovation_matrix = torch.eye(dimension).to(standardized)
        # The gradient is inversely proportional to the conditional scale, whatever the mean is.
        self._fit_log_scales(-log_gradients[:, self._is_child])
        has_neck = bool(self.log_scale_weights[1:].any())
        if has_neck:
            preference = CONDITIONAL_FIT_CONFIG.unbounded_term_preference
            self._mean_preferences[:, 1 : 1 + len(drivers)] = preference
            self._mean_preferences[:, squares] = preference
        self._residuals = self._fit_means(self._children, 1 / self._compute_variances())

    def run_pass(self) -> None:
        """Refit the log scales and then the means, with the gradient as a control variate."""
        gradient = self._gradient @ torch.linalg.inv(self.innovation_matrix).T[:, self._is_child]
        log_ratios = _compute_log_magnitudes(self._residuals) - _compute_log_magnitudes(gradient)
        self._fit_log_scales(log_ratios / 2)
        variances = self._compute_variances()
        informations = (variances * gradient.square()).sum(0).clamp_min(1e-100)
        coefficients = (self._residuals * gradient).sum(0) / informations
        # Normalizing and capping the precisions keeps a few rows from having all the weight.
        caps = variances.kthvalue(1 + len(variances) // 50, dim=0).values
        row_weights = (caps / variances).clamp_max(1) ** (
            CONDITIONAL_FIT_CONFIG.neck_weight_exponent
        )
        targets = self._children - coefficients * variances * gradient
        self._residuals = self._fit_means(targets, row_weights)

    def _compute_variances(self) -> Tensor:
        return (2 * self._features @ self.log_scale_weights[:, self._is_child]).exp()

    def _fit_log_scales(self, targets: Tensor) -> None:
        self.log_scale_weights[:, self._is_child] = fit_sparse_regressions(
            self._features,
            targets.T.contiguous(),
            targets.new_ones(targets.T.shape),
            self._scale_preferences,
            max_term_count=CONDITIONAL_FIT_CONFIG.max_scale_term_count,
            min_t_statistic=CONDITIONAL_FIT_CONFIG.min_t_statistic,
        )

    def _fit_means(self, targets: Tensor, row_weights: Tensor) -> Tensor:
        """Run weighted least squares, and return the residuals of the children."""
        weights = fit_sparse_regressions(
            self._design,
            targets.T.contiguous(),
            row_weights.T.contiguous(),
            self._mean_preferences,
            max_term_count=CONDITIONAL_FIT_CONFIG.max_mean_term_count,
            min_t_statistic=CONDITIONAL_FIT_CONFIG.min_t_statistic,
        )
        feature_count = len(self.shift_weights)
        identity = torch.eye(len(self._is_child)).to(weights)[:, self._is_child]
        self.shift_weights[:, self._is_child] = weights[:feature_count]
        self.innovation_matrix[:, self._is_child] = identity - weights[feature_count:]
        return self._children - self._design @ weights
