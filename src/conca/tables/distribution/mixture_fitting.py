"""Estimation of the mixture term by EM, with each covariance shrunk toward their mean."""

from dataclasses import dataclass

import numpy as np

from conca.kernels.tables.mixture import COMPONENT_COUNT, Components, Moments, accumulate_moments
from conca.runtime.executor import Task
from conca.tables.distribution.coordinates import Coordinates
from conca.tables.distribution.mixture import MixtureLayout, MixtureRows, MixtureTerm
from conca.tables.distribution.sample_design import SampleDesign


@dataclass(frozen=True)
class MixtureConfig:
    """The values were chosen on the development tables of `benchmarks/tables.py`."""

    #: A table has no mixture term if it has fewer or more numbers than these bounds. The cost of a
    #: row grows with their square, and wide covariances need more rows than a cluster has.
    min_number_count: int = 2
    max_number_count: int = 32
    #: There is one component per this many rows, and no term if that gives fewer than two.
    rows_per_component: int = 40
    #: A component with fewer rows is dropped, because its mean would disclose their cells.
    min_component_row_count: float = 5.0
    #: Each member trains on at most this many rows, in batches of at most `batch_row_count`.
    max_row_count: int = 8000
    batch_row_count: int = 1000
    iteration_count: int = 10
    #: The variance of each coordinate around the training row at which a component starts.
    initial_variance: float = 0.5
    #: The weight in rows of the prior of a covariance: a constant plus this many per number.
    covariance_prior_count: float = 2.0
    covariance_prior_count_per_number: float = 0.25
    #: The weight in rows of the prior of a level's probability, which is its frequency.
    level_prior_count: float = 2.0
    #: Added to each variance, in addition to the variance of the rounding error.
    min_variance: float = 1e-5


MIXTURE = MixtureConfig()

#: The log scale of an unused component. It is finite, because the kernels subtract it from itself.
_UNUSED_LOG_SCALE = -1e30


def fit_mixture(
    coordinates: Coordinates,
    values: np.ndarray,
    codes: np.ndarray,
    design: SampleDesign,
    rng: np.random.Generator,
) -> Task[MixtureTerm | None]:
    """Fit one member on each split of `design`, or return None if the table is unsuitable."""
    layout = MixtureLayout(coordinates)
    row_count = min(len(split.training_rows) for split in design.splits)
    component_count = min(COMPONENT_COUNT, row_count // MIXTURE.rows_per_component)
    number_count = len(layout.number_columns)
    if component_count < 2 or not (
        MIXTURE.min_number_count <= number_count <= MIXTURE.max_number_count
    ):
        return None
    members = []
    for split in design.splits:
        indices = rng.permutation(split.training_rows)[: MIXTURE.max_row_count]
        points = coordinates.encode_rows(values[indices], codes[indices])
        trainer = _MixtureTrainer(
            layout, layout.encode_rows(points, codes[indices]), design.weights[indices]
        )
        members.append((yield from trainer.run_em(component_count)))
    return MixtureTerm(layout, members)


class _MixtureTrainer:
    """Runs EM on `rows`, which are in random order and have the weights `row_weights`."""

    def __init__(self, layout: MixtureLayout, rows: MixtureRows, row_weights: np.ndarray) -> None:
        self._layout = layout
        self._rows = rows
        # On this scale, the sum of the weights is the effective number of rows.
        self._row_weights = row_weights * row_weights.sum() / (row_weights @ row_weights)
        known_levels = rows.level_indices[rows.level_indices >= 0]
        level_counts = np.bincount(known_levels, minlength=layout.level_offsets[-1])
        self._level_frequencies = self._normalize_levels(level_counts[:, None] + 0.5)
        rounding_variances = [
            np.diff(axis.fine_edges).min() ** 2 / 12 if len(axis.fine_edges) > 1 else 0
            for axis in layout.coordinates.number_axes.values()
        ]
        self._noise_covariance = np.diag(np.add(rounding_variances, MIXTURE.min_variance))

    def run_em(self, component_count: int) -> Task[Components]:
        """Fit `component_count` components, which start at the first rows."""
        components = self._initialize_components(component_count)
        buffers = self._layout.allocate_buffers()
        numbers, level_indices = self._rows
        for _ in range(MIXTURE.iteration_count):
            moments = Moments(*map(np.zeros_like, components))
            for start in range(0, len(numbers), MIXTURE.batch_row_count):
                batch = slice(start, start + MIXTURE.batch_row_count)
                weights = self._row_weights[batch]
                accumulate_moments(
                    components, numbers[batch], level_indices[batch], weights, buffers, moments
                )
                yield 0.0
            components = self._maximize_posterior(components, moments)
        return components

    def _initialize_components(self, component_count: int) -> Components:
        numbers, level_indices = self._rows
        dimension = numbers.shape[1]
        level_counts = np.tile(self._level_frequencies, COMPONENT_COUNT)
        for index, row_levels in enumerate(level_indices[:COMPONENT_COUNT]):
            level_counts[row_levels[row_levels >= 0], index] += 1
        precision = np.eye(dimension) / MIXTURE.initial_variance
        return Components(
            log_scales=np.where(np.arange(COMPONENT_COUNT) < component_count, 0, _UNUSED_LOG_SCALE),
            means=np.nan_to_num(numbers[:COMPONENT_COUNT]).T.copy(),
            precisions=np.repeat(precision[:, :, None], COMPONENT_COUNT, axis=2),
            level_log_probabilities=np.log(self._normalize_levels(level_counts)),
        )

    def _maximize_posterior(self, components: Components, moments: Moments) -> Components:
        """Compute the parameters from `moments`, which are centered at `components`: the M step."""
        config = MIXTURE
        is_used = moments.counts >= min(config.min_component_row_count, moments.counts.max())
        counts, residual_sums, products, level_counts = (array * is_used for array in moments)
        shifts = residual_sums / np.where(is_used, counts, 1)
        scatters = np.tril((products - shifts[:, None] * residual_sums).transpose(2, 0, 1))
        scatters += np.tril(scatters, -1).mT
        prior_count = (
            config.covariance_prior_count + config.covariance_prior_count_per_number * len(shifts)
        )
        scatters += prior_count * scatters.sum(axis=0) / counts.sum()
        covariances = scatters / (counts + prior_count)[:, None, None] + self._noise_covariance
        log_scales = np.log(np.where(is_used, counts, 1))
        log_scales -= np.linalg.slogdet(covariances).logabsdet / 2
        level_counts += config.level_prior_count * self._level_frequencies
        return Components(
            log_scales=np.where(is_used, log_scales, _UNUSED_LOG_SCALE),
            means=np.where(is_used, components.means + shifts, 0),
            precisions=np.linalg.inv(covariances).transpose(1, 2, 0).copy(),
            level_log_probabilities=np.log(self._normalize_levels(level_counts)),
        )

    def _normalize_levels(self, level_counts: np.ndarray) -> np.ndarray:
        """Divide the rows of `level_counts` by their sum within each column of the table."""
        offsets = self._layout.level_offsets
        totals = np.add.reduceat(level_counts, offsets[:-1])
        return level_counts / np.repeat(totals, np.diff(offsets), axis=0)
