"""Validation of training data, and the standardized units in which networks receive it."""

import math
from typing import NamedTuple

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from conca.neural.stored_names import stored_as
from conca.neural.tensors import as_tensor, draw_normal

MAX_PRINCIPAL_AXES = 32
MAX_SVD_ROWS = 4096
#: Elements that are converted to float64 at once.
FLOAT64_CHUNK_SIZE = 2**22
#: Standardized distance between the outermost example and the start of the boundary penalty.
BOUNDARY_MARGIN = 0.5
BOUNDARY_PENALTY_WEIGHT = 8.0
#: Scale of a constant variable, relative to its value or to 1, whichever is larger.
CONSTANT_VARIABLE_SCALE = 1e-4


def validate_examples(name: str, values: ArrayLike | Tensor) -> Tensor:
    """Return the argument `name` as a finite tensor of shape (row_count, *example_shape)."""
    data = as_tensor(name, values).detach()
    if data.dim() < 2:
        raise ValueError(
            f"{name} has shape {tuple(data.shape)}, expected one row of numbers per example: "
            "reshape one variable to (-1, 1), and one example to (1, -1)"
        )
    if data.shape[1:].numel() == 0:  # scikit-learn's estimator checks require this wording.
        raise ValueError(
            f"{name} has 0 feature(s) (shape={tuple(data.shape)}) while a minimum of 1 is required."
        )
    if data.is_floating_point():
        is_finite_row = data.isfinite().flatten(1).all(1)
        invalid_rows = (~is_finite_row).nonzero()[:, 0].tolist()
        if invalid_rows:
            raise ValueError(
                f"row {invalid_rows[0]} of {name} contains NaN or infinity "
                f"({len(invalid_rows):,} of {len(data):,} rows do): drop or impute such rows"
            )
    return data


class ClampedStates(NamedTuple):
    """Standardized states clamped to the data range, and a penalty on the distance moved."""

    states: Tensor
    penalty: Tensor


class _Statistics(NamedTuple):
    mean: Tensor
    variance: Tensor
    minimum: Tensor
    maximum: Tensor


def _compute_statistics(data: Tensor) -> _Statistics:
    """Return float64 statistics of each variable, without a float64 copy of all of `data`."""
    chunks = data.cpu().split(max(1, FLOAT64_CHUNK_SIZE // data.shape[1:].numel()))
    mean = torch.stack([chunk.double().sum(0) for chunk in chunks]).sum(0) / len(data)
    variance = torch.zeros_like(mean)
    minimum = mean
    maximum = mean
    for chunk in chunks:
        values = chunk.double()
        variance += (values - mean).square().sum(0) / len(data)
        minimum = minimum.minimum(values.amin(0))
        maximum = maximum.maximum(values.amax(0))
    return _Statistics(mean, variance, minimum, maximum)


@stored_as("Scaling", minimum="low", maximum="high", principal_axes="axes")
class Standardizer(nn.Module):
    """The affine map from the units of the data to standardized units.

    Attributes
    ----------
    mean, scale : Tensor of shape `shape`
        Location and scale of each variable, in the units of the data.
    minimum, maximum : Tensor of shape `shape`
        Range of each variable, in standardized units.
    principal_axes : Tensor of shape (axis_count, feature_count)
        Leading principal axes of the standardized data, each times its standard deviation.
    """

    mean: Tensor
    scale: Tensor
    minimum: Tensor
    maximum: Tensor
    principal_axes: Tensor

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype) -> None:
        super().__init__()
        for name in ("mean", "scale", "minimum", "maximum"):
            self.register_buffer(name, torch.zeros(shape, dtype=dtype))
        feature_count = math.prod(shape)
        axis_count = min(feature_count, MAX_PRINCIPAL_AXES)
        self.register_buffer("principal_axes", torch.zeros(axis_count, feature_count, dtype=dtype))

    @property
    def shape(self) -> tuple[int, ...]:
        """Shape of one example."""
        return tuple(self.mean.shape)

    def fit(self, data: Tensor, *, share_scale: bool) -> None:
        """Set all buffers from `data`.

        With `share_scale`, all variables get one scale, which avoids amplifying pixels that
        are nearly constant.
        """
        mean, variance, minimum, maximum = _compute_statistics(data)
        scale = (variance.mean() if share_scale else variance).sqrt()
        is_constant = scale <= 4 * torch.finfo(self.mean.dtype).eps * mean.abs()
        if is_constant.all():
            raise ValueError(
                f"all {len(data):,} examples are identical: fit requires a variable that varies"
            )
        if not share_scale:
            constant_scale = CONSTANT_VARIABLE_SCALE * mean.abs().clamp_min(1)
            scale = torch.where(is_constant, constant_scale, scale)
        self.mean.copy_(mean)
        self.scale.copy_(scale)
        self.minimum.copy_((minimum - mean) / scale)
        self.maximum.copy_((maximum - mean) / scale)
        self._fit_principal_axes(data)

    def _fit_principal_axes(self, data: Tensor) -> None:
        stride = math.ceil(len(data) / MAX_SVD_ROWS)
        rows = self(data[::stride].to(self.mean.device)).flatten(1)
        axis_count = min(len(self.principal_axes), len(rows))
        _, singular_values, axes = torch.svd_lowrank(rows, axis_count)
        self.principal_axes[: len(singular_values)] = (axes * singular_values).T / len(rows) ** 0.5

    def forward(self, states: Tensor) -> Tensor:
        """Return `states` in standardized units."""
        return (states.to(self.mean.dtype) - self.mean) / self.scale

    def inverse_transform(self, standardized: Tensor) -> Tensor:
        """Return `standardized` in the units of the data."""
        return standardized.to(self.mean.dtype) * self.scale + self.mean

    def clamp_with_penalty(self, standardized: Tensor) -> ClampedStates:
        """Clamp states to the data range plus a margin, with a quadratic penalty beyond it.

        Training does not constrain a network far from the data, where its energy may be
        unbounded below.
        """
        lower_bound = (self.minimum - BOUNDARY_MARGIN).to(standardized)
        upper_bound = (self.maximum + BOUNDARY_MARGIN).to(standardized)
        clamped = standardized.clamp(lower_bound, upper_bound)
        squared_excess = (standardized - clamped).square().flatten(-self.mean.dim())
        return ClampedStates(clamped, BOUNDARY_PENALTY_WEIGHT * squared_excess.sum(-1))

    def draw_gaussian_states(self, count: int, generator: torch.Generator) -> Tensor:
        """Draw `count` standardized states from the Gaussian that the principal axes span."""
        coordinates = draw_normal(self.principal_axes, generator, count, len(self.principal_axes))
        return (coordinates @ self.principal_axes).view(count, *self.mean.shape)
