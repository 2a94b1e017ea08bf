"""The quadratic energy term: a multivariate Gaussian over the coordinates of a row.

Its conditional for a number is a ridge regression on the known cells, and its conditional for a
category is a linear discriminant analysis. Missing cells are marginalized out exactly.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from conca.kernels.tables.gaussian import GaussianBuffers, condition_rows
from conca.tables.distribution.coordinates import Coordinates, NumberAxis

#: The lower bound on a conditional variance, as a fraction of its value with the noise included.
_MIN_VARIANCE_FRACTION = 0.01


class Normal(NamedTuple):
    """A normal distribution of one coordinate in each row."""

    means: np.ndarray
    stds: np.ndarray

    def select_rows(self, rows: np.ndarray | slice) -> Normal:
        return Normal(self.means[rows], self.stds[rows])

    def compute_z_scores(self, axis: NumberAxis, values: np.ndarray) -> np.ndarray:
        """Compute the absolute standardized residuals of the `values` of `axis.column`."""
        coordinates = axis.to_coordinates(axis.column.to_numeric_values(values))
        return np.abs(coordinates - self.means) / self.stds


#: The conditional of one column: the normal distribution of its number, or the log likelihood
#: ratio of each of its indicators against the states without one.
type GaussianConditional = Normal | np.ndarray


class CompletedPoints(NamedTuple):
    """The outputs of the kernel `condition_rows`, which documents them."""

    points: np.ndarray
    products: np.ndarray
    diagonals: np.ndarray
    covariance_sum: np.ndarray


class GaussianTerm:
    """N(mean, covariance + diag(noise)), where the noise variances act as ridge penalties.

    Parameters
    ----------
    coordinates : Coordinates
    mean, noise : ndarray of shape (dimension,)
    covariance : ndarray of shape (dimension, dimension)
    sample_size : float
        The effective number of training rows, which sets the uncertainty of the regressions.
    """

    def __init__(
        self,
        coordinates: Coordinates,
        mean: np.ndarray,
        covariance: np.ndarray,
        noise: np.ndarray,
        sample_size: float,
    ) -> None:
        dimension = coordinates.dimension
        shapes = (mean.shape, noise.shape, covariance.shape)
        if shapes != ((dimension,), (dimension,), (dimension, dimension)):
            raise ValueError(
                f"the Gaussian mean, noise and covariance have the shapes {shapes}, expected the "
                f"dimension {dimension} from the columns"
            )
        self.coordinates = coordinates
        self.mean = mean
        self.covariance = covariance
        self.noise = noise
        self.sample_size = sample_size
        self.noisy_covariance = covariance + np.diag(noise)

    @cached_property
    def precision(self) -> np.ndarray:
        inverse = np.linalg.inv(self.noisy_covariance)
        return np.ascontiguousarray((inverse + inverse.T) / 2)

    @cached_property
    def _block_precision(self) -> np.ndarray:
        """The precision of each column's coordinates given all other columns, block by block."""
        return self.coordinates.select_column_blocks(self.precision)

    @cached_property
    def _marginal_logits(self) -> np.ndarray:
        """The logit of each indicator when no other column is known."""
        precision = np.linalg.inv(self.coordinates.select_column_blocks(self.noisy_covariance))
        return precision @ self.mean - precision.diagonal() / 2

    def complete_points(
        self,
        points: np.ndarray,
        column_indices: Sequence[int] = (),
        *,
        includes_known: bool = True,
        row_weights: np.ndarray | None = None,
    ) -> CompletedPoints:
        """Replace each NaN in a copy of `points` by its conditional mean; see `condition_rows`."""
        is_missing = np.isnan(points)
        order = _sort_by_pattern(is_missing)
        is_missing = is_missing[order]
        completed = np.where(is_missing, self.mean, points[order])
        dimension = self.coordinates.dimension
        output_shape = (len(points), dimension if len(column_indices) > 0 else 0)
        products = np.zeros(output_shape)
        diagonals = np.ones(output_shape)
        covariance_sum = np.zeros((0, 0) if row_weights is None else (dimension, dimension))
        buffers = GaussianBuffers(
            missing_indices=np.empty(dimension, np.int64),
            missing_ranks=np.empty(dimension, np.int64),
            covariance=np.empty((dimension, dimension)),
            vector=np.empty(dimension),
            block_precisions=np.empty((dimension, np.diff(self.coordinates.offsets).max())),
        )
        condition_rows(
            self.precision,
            self.coordinates.offsets,
            is_missing,
            (completed - self.mean) @ self.precision,
            np.array(column_indices, np.int64),
            includes_known,
            np.empty(0) if row_weights is None else row_weights[order],
            buffers,
            completed,
            products,
            diagonals,
            covariance_sum,
        )
        ranks = np.argsort(order)
        return CompletedPoints(completed[ranks], products[ranks], diagonals[ranks], covariance_sum)

    def compute_conditionals(
        self, points: np.ndarray, column_indices: Sequence[int], *, includes_known: bool = True
    ) -> dict[int, GaussianConditional]:
        """Compute the conditional of each of `column_indices`, given the row's other known cells.

        Unless `includes_known`, the results are valid only in the rows that lack the column.
        """
        if len(column_indices) == 0:
            return {}
        completed, products, diagonals, _ = self._complete_incomplete_rows(
            points, column_indices, includes_known=includes_known
        )
        residuals = completed - self.mean
        gradients = residuals @ self.precision
        row_distances = np.einsum("ij,ij->i", residuals, gradients)
        conditionals = {}
        for index in column_indices:
            block = np.s_[:, self.coordinates.get_slice(index)]
            own_distances = gradients[block][:, 0] ** 2 / diagonals[block][:, 0]
            conditionals[index] = self.convert_natural_parameters(
                index,
                products[block] - gradients[block],
                diagonals[block],
                np.maximum(row_distances - own_distances, 0),
            )
        return conditionals

    def _complete_incomplete_rows(
        self, points: np.ndarray, column_indices: Sequence[int], *, includes_known: bool
    ) -> CompletedPoints:
        """Compute `complete_points`. Complete rows share a precision, so they bypass the kernel."""
        incomplete_rows = np.flatnonzero(np.isnan(points).any(axis=1))
        if len(incomplete_rows) == len(points) > 0:  # As in a prediction, which hides its column.
            return self.complete_points(points, column_indices, includes_known=includes_known)
        products = points @ self._block_precision
        diagonals = np.broadcast_to(self.precision.diagonal(), points.shape)
        if len(incomplete_rows) > 0:
            completion = self.complete_points(
                points[incomplete_rows], column_indices, includes_known=includes_known
            )
            points = points.copy(order="K")
            points[incomplete_rows] = completion.points
            products[incomplete_rows] = completion.products
            diagonals = diagonals.copy()
            diagonals[incomplete_rows] = completion.diagonals
        return CompletedPoints(points, products, diagonals, np.zeros((0, 0)))

    def convert_natural_parameters(
        self, column_index: int, shifts: np.ndarray, diagonals: np.ndarray, distances: np.ndarray
    ) -> GaussianConditional:
        """Build a conditional from precision × mean, and from the diagonal of the precision.

        `distances` are the squared Mahalanobis distances of the conditioning cells. They give the
        leverage, by which the uncertainty of the regression inflates the variance of a number.
        """
        block = self.coordinates.get_slice(column_index)
        if column_index not in self.coordinates.number_axes:
            return shifts - diagonals / 2 - self._marginal_logits[block]
        noisy_variances = 1 / diagonals[:, 0]
        variances = np.maximum(
            noisy_variances - self.noise[block], _MIN_VARIANCE_FRACTION * noisy_variances
        )
        leverages = (1 + distances) / self.sample_size
        return Normal(shifts[:, 0] * noisy_variances, np.sqrt(variances * (1 + leverages)))


def _sort_by_pattern(is_missing: np.ndarray) -> np.ndarray:
    """Return an order of the rows in which equal rows of `is_missing` are consecutive."""
    return np.lexsort(np.packbits(is_missing, axis=1).T)


class SequentialGaussian:
    """The conditionals of `gaussian` for rows whose columns become known in `column_order`.

    One Cholesky factorization serves all rows and steps.
    """

    def __init__(self, gaussian: GaussianTerm, column_order: Sequence[int], row_count: int) -> None:
        self._gaussian = gaussian
        coordinates = gaussian.coordinates
        all_indices = np.arange(coordinates.dimension)
        order = np.concatenate(
            [all_indices[coordinates.get_slice(index)] for index in column_order]
        )
        self._mean = gaussian.mean[order]
        self._factor = np.linalg.cholesky(gaussian.noisy_covariance[np.ix_(order, order)])
        self._innovations = np.zeros((row_count, len(order)), order="F")
        self._distances = np.zeros(row_count)
        self._start = 0

    def _predict_block(self, column_index: int) -> tuple[slice, np.ndarray, np.ndarray]:
        """Return the next column's range, its conditional means, and its whitening matrix."""
        start = self._start
        block = slice(start, start + self._gaussian.coordinates.axes[column_index].dimension)
        means = self._mean[block] + self._innovations[:, :start] @ self._factor[block, :start].T
        return block, means, np.linalg.inv(self._factor[block, block])

    def compute_conditional(self, column_index: int) -> GaussianConditional:
        """Compute the conditional of `column_index`, which must be the next column in the order."""
        _, means, whitening = self._predict_block(column_index)
        precision = whitening.T @ whitening
        return self._gaussian.convert_natural_parameters(
            column_index, means @ precision, precision.diagonal()[None], self._distances
        )

    def observe_column(self, column_index: int, points: np.ndarray) -> None:
        """Condition on the next column's coordinates `points`. A NaN is set to its expectation."""
        block, means, whitening = self._predict_block(column_index)
        innovations = np.nan_to_num(points - means) @ whitening.T
        self._innovations[:, block] = innovations
        self._distances += np.square(innovations).sum(axis=1)
        self._start = block.stop
