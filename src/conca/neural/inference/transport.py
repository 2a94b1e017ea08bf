"""A triangular transport map, under which a hierarchical or skewed target is nearly Gaussian.

The map from latent rows z to rows x has two layers:

1. A sinh-arcsinh transform of each variable gives residuals r with skewed or heavy tails.
2. A conditional affine layer: x_j = mean_j(earlier variables) + scale_j(drivers) * r_j. The
   drivers are the few variables on which others depend nonlinearly, such as a log variance.

On a centered hierarchical model, the second layer is a learned non-centered parameterization.

References
----------
Parno and Marzouk, "Transport map accelerated Markov chain Monte Carlo", SIAM/ASA Journal on
Uncertainty Quantification, 2018. Jones and Pewsey, "Sinh-arcsinh distributions", Biometrika, 2009.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import softplus

from conca.neural.inference.bijection import Transformed, apply_transforms

#: The positions, in standard deviations of a driver, at which its effect may change slope.
HINGE_POSITIONS = (-1.0, 0.0, 1.0)
HINGE_SHARPNESS = 2


def compute_driver_features(drivers: Tensor, hinge_positions: Tensor) -> Tensor:
    """Return the columns 1, u, smooth hinges of u, and last u², for standardized drivers u."""
    hinges = softplus(drivers[:, :, None] - hinge_positions, beta=HINGE_SHARPNESS)
    ones = drivers.new_ones(len(drivers), 1)
    return torch.cat([ones, drivers, hinges.flatten(1), drivers * drivers], 1)


def _differentiate_driver_features(drivers: Tensor, hinge_positions: Tensor) -> Tensor:
    """Return the derivative of each feature in its own driver, with 1 for the constant feature."""
    hinge_slopes = (HINGE_SHARPNESS * (drivers[:, :, None] - hinge_positions)).sigmoid()
    ones = drivers.new_ones(drivers.shape[0], 1 + drivers.shape[1])
    return torch.cat([ones, hinge_slopes.flatten(1), drivers + drivers], 1)


@dataclass(frozen=True)
class SinhArcsinh:
    """r = location + scale * sinh(tail_weight * asinh(input_scale * z) + skew), by column."""

    location: Tensor
    scale: Tensor
    input_scale: Tensor
    tail_weight: Tensor
    skew: Tensor

    def __call__(self, latents: Tensor) -> Transformed:
        # PyTorch vectorizes exp, log and sqrt on a CPU, but not asinh.
        scaled = latents * self.input_scale
        hypotenuses = torch.addcmul(self._one, scaled, scaled).sqrt()
        arcsinh = (scaled.abs() + hypotenuses).log().copysign(scaled.detach())
        exponentials = torch.addcmul(self.skew, self.tail_weight, arcsinh).exp()
        reciprocals = exponentials.reciprocal()
        double_sinh = exponentials - reciprocals
        double_cosh = exponentials + reciprocals
        rows = torch.addcmul(self.location, self.scale, double_sinh, value=0.5)
        slopes = self._slope_factors * double_cosh / hypotenuses

        def pull_back_gradient(gradient: Tensor) -> Tensor:
            weighted_tanh = self.tail_weight * double_sinh / double_cosh
            differences = torch.addcdiv(weighted_tanh, scaled, hypotenuses, value=-1)
            return torch.addcdiv(
                gradient * slopes, self.input_scale * differences, hypotenuses, value=-1
            )

        return Transformed(rows, slopes.log().sum(1), pull_back_gradient)

    @cached_property
    def _one(self) -> Tensor:
        return self.scale.new_ones(())

    @cached_property
    def _slope_factors(self) -> Tensor:
        return self.scale * self.tail_weight * self.input_scale / 2

    def invert(self, rows: Tensor) -> Tensor:
        """Return the latent rows that map to `rows`."""
        angles = ((rows - self.location) / self.scale).asinh()
        return ((angles - self.skew) / self.tail_weight).sinh() / self.input_scale


@dataclass(frozen=True)
class ConditionalAffine:
    """x = mean + (f · shift_weights + exp(f · log_scale_weights) * r) · mixing_matrix.

    The features f are those of the drivers, whose own columns of both weights are 0.
    `mixing_matrix` is triangular up to a permutation, and has the log determinant `log_volume`.
    """

    driver_indices: Tensor
    hinge_positions: Tensor
    shift_weights: Tensor
    log_scale_weights: Tensor
    mixing_matrix: Tensor
    unmixing_matrix: Tensor
    mean: Tensor
    log_volume: float

    def __call__(self, residuals: Tensor) -> Transformed:
        drivers = residuals.index_select(1, self.driver_indices)
        features = compute_driver_features(drivers, self.hinge_positions)
        log_scales = features @ self.log_scale_weights
        scales = log_scales.exp()
        scaled_residuals = residuals * scales
        innovations = torch.addmm(scaled_residuals, features, self.shift_weights)
        rows = torch.addmm(self.mean, innovations, self.mixing_matrix)

        def pull_back_gradient(gradient: Tensor) -> Tensor:
            innovation_gradient = gradient @ self.mixing_matrix.T
            log_scale_gradient = innovation_gradient * scaled_residuals - 1
            feature_gradient = torch.addmm(
                innovation_gradient @ self.shift_weights.T,
                log_scale_gradient,
                self.log_scale_weights.T,
            )
            feature_slopes = _differentiate_driver_features(drivers, self.hinge_positions)
            return torch.addmm(
                innovation_gradient * scales,
                feature_gradient * feature_slopes,
                self._feature_owners,
            )

        return Transformed(rows, log_scales.sum(1) + self.log_volume, pull_back_gradient)

    @cached_property
    def _feature_owners(self) -> Tensor:
        """The matrix whose entry (i, j) is 1 if feature i is a function of variable j."""
        owners = torch.diag(torch.ones_like(self.mean))[self.driver_indices]
        hinge_owners = owners.repeat_interleave(len(self.hinge_positions), 0)
        return torch.cat([torch.zeros_like(self.mean)[None], owners, hinge_owners, owners])

    def invert(self, rows: Tensor) -> Tensor:
        """Return the residuals that map to `rows`."""
        innovations = (rows - self.mean) @ self.unmixing_matrix
        drivers = innovations.index_select(1, self.driver_indices)
        features = compute_driver_features(drivers, self.hinge_positions)
        scales = (features @ self.log_scale_weights).exp()
        return (innovations - features @ self.shift_weights) / scales


@dataclass(frozen=True)
class TransportMap:
    """The composition of `layers`, in the order from latent rows to rows. It may be empty."""

    layers: tuple[SinhArcsinh | ConditionalAffine, ...] = ()

    def __call__(self, rows: Tensor) -> Transformed:
        return apply_transforms(self.layers, rows)

    @property
    def driver_indices(self) -> list[int]:
        """The variables on which others depend nonlinearly."""
        last_layer = self.layers[-1] if self.layers else None
        return (
            last_layer.driver_indices.tolist() if isinstance(last_layer, ConditionalAffine) else []
        )

    def invert(self, rows: Tensor) -> Tensor:
        """Return the latent rows that map to `rows`."""
        for layer in reversed(self.layers):
            rows = layer.invert(rows)
        return rows
