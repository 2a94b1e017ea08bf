"""Multiple imputation: completed tables that differ by the uncertainty of cells and parameters.

Each imputation refits the Gaussian term by EM to a Bayesian bootstrap of the table, and draws the
missing cells from it one column at a time. The RBM takes no part, because draws from one fitted
RBM omit the uncertainty of its parameters, which makes Rubin's intervals too narrow.

References
----------
Rubin (1987). Multiple Imputation for Nonresponse in Surveys. Wiley.

Honaker and King (2010). What to do about missing values in time-series cross-section data.
American Journal of Political Science 54.
"""

from dataclasses import dataclass, replace

import numpy as np

from conca.runtime.executor import Task, ThreadExecutor
from conca.runtime.progress import track_progress
from conca.tables.distribution.cell_predictor import predict_column
from conca.tables.distribution.constraints import to_numeric_values
from conca.tables.distribution.gaussian import GaussianTerm
from conca.tables.distribution.gaussian_fitting import run_em, select_affordable_rows
from conca.tables.distribution.joint import JointDistribution, use_one_blas_thread
from conca.tables.distribution.pooling import GAUSSIAN_TERM, Pool
from conca.tables.queries.imputation import choose_column_order
from conca.tables.schema.columns import UNKNOWN_STATE
from conca.tables.schema.derivations import hide_related_states
from conca.tables.schema.table_schema import ParsedRows


@dataclass(frozen=True)
class MultipleImputationConfig:
    """The settings of the bootstrap. `benchmarks/tables.py rubin` measures the coverage."""

    #: EM runs nearly to convergence, because an early stop attenuates the slopes.
    em_tolerance: float = 2e-4
    max_em_iteration_count: int = 40
    #: Bounds on the number of draws from the fitted Gaussian that are added to the table.
    min_prior_row_count: int = 2
    max_prior_row_count: int = 5000
    #: A scale at which the tails of the Gaussian's log ratios are practically unchanged.
    tail_scale: float = 1e3
    #: The number of rows that are completed between checks for an interruption.
    chunk_row_count: int = 2048


MULTIPLE_IMPUTATION = MultipleImputationConfig()


@dataclass(frozen=True)
class _Imputer:
    """The inputs that all imputations of one table share."""

    joint: JointDistribution
    pool: Pool
    rows: ParsedRows
    #: The codes of `rows`, in which every missing cell is unknown.
    codes: np.ndarray
    group_indices: np.ndarray
    training_row_count: int

    def draw_values(self, rng: np.random.Generator) -> Task[np.ndarray]:
        """Return a copy of `rows.values` in which each missing value is drawn."""
        gaussian = yield from self._draw_gaussian(rng)
        joint = self.joint.replace_terms(self.joint.rbm, self._create_pool(gaussian))
        values = self.rows.values.copy()
        codes = self.codes.copy()
        numeric_values = to_numeric_values(joint.columns, values)
        column_order = choose_column_order(joint, self.rows)
        for position, index in enumerate(column_order):
            column = joint.columns[index]
            missing_rows = np.flatnonzero(np.isnan(values[:, index]))
            for start in range(0, len(missing_rows), MULTIPLE_IMPUTATION.chunk_row_count):
                rows = missing_rows[start : start + MULTIPLE_IMPUTATION.chunk_row_count]
                other_codes = hide_related_states(joint.columns, codes[rows], index)
                distribution = predict_column(joint, values[rows], other_codes, index)
                penalties = joint.compute_penalties(other_codes, numeric_values[rows], index)
                draws = distribution.subtract_penalties(penalties).sample_values(rng)
                draws = joint.clip_values(draws, numeric_values[rows], index)
                values[rows, index] = draws
                codes[rows, index] = column.encode_values(draws)
                if column.is_ordered:
                    numeric_values[rows, index] = column.to_numeric_values(draws)
                yield position / len(column_order)
        return values

    def _draw_gaussian(self, rng: np.random.Generator) -> Task[GaussianTerm]:
        """Fit a Gaussian to the table, with a random weight for each group.

        Draws from the fitted term represent the training rows by which the table is smaller than
        the training table, or all of them if a column of the table has no value.
        """
        config = MULTIPLE_IMPUTATION
        fitted = self.pool.gaussian
        coordinates = fitted.coordinates
        rows = select_affordable_rows(coordinates, self.rows.values, self.codes, rng)
        points = coordinates.encode_rows(self.rows.values[rows], self.codes[rows])
        weights = rng.exponential(size=self.group_indices.max() + 1)[self.group_indices[rows]]

        prior_count = self.training_row_count - len(self.codes)
        if np.isnan(points).all(axis=0).any():
            prior_count = self.training_row_count
        prior_count = np.clip(prior_count, config.min_prior_row_count, config.max_prior_row_count)
        prior_points = rng.multivariate_normal(
            fitted.mean, fitted.covariance, prior_count, check_valid="ignore", method="eigh"
        )
        points = np.vstack([points, prior_points])
        return (
            yield from run_em(
                coordinates,
                points,
                np.append(weights, rng.exponential(size=prior_count)),
                min(1.0, coordinates.dimension / len(points)),
                config.em_tolerance,
                config.max_em_iteration_count,
            )
        )

    def _create_pool(self, gaussian: GaussianTerm) -> Pool:
        """Create the pool in which `gaussian` is the only term, and sets the level frequencies."""
        weights = np.zeros_like(self.pool.weights)
        weights[:, :, GAUSSIAN_TERM] = 1
        state_counts = [counts.copy() for counts in self.pool.state_counts]
        for index, states in gaussian.coordinates.indicator_states.items():
            counts = state_counts[index]
            total_count = counts.sum()
            frequencies = gaussian.mean[gaussian.coordinates.get_slice(index)]
            counts[states] = 0
            counts *= max(0.0, 1 - frequencies.sum()) * total_count / (counts.sum() or 1)
            counts[states] = np.maximum(frequencies, 0) * total_count
        return replace(
            self.pool,
            gaussian=gaussian,
            mixture=None,
            target=None,
            state_counts=state_counts,
            weights=weights,
            tail_scale=MULTIPLE_IMPUTATION.tail_scale,
        )


def draw_imputations(
    joint: JointDistribution,
    rows: ParsedRows,
    codes: np.ndarray,
    group_indices: np.ndarray,
    training_row_count: int,
    rngs: list[np.random.Generator],
    thread_count: int,
) -> list[np.ndarray]:
    """Return one copy of `rows.values` per generator in `rngs`, with its missing values drawn."""
    if joint.pool is None:
        raise ValueError(
            "fill_multiple requires the Gaussian term, which a model of file format version 1 "
            "lacks: fit the model again"
        )
    is_missing = np.isnan(rows.values)
    if not is_missing.any():
        return [rows.values] * len(rngs)
    codes = np.where(is_missing, np.int16(UNKNOWN_STATE), codes)
    imputer = _Imputer(joint, joint.pool, rows, codes, group_indices, training_row_count)
    with use_one_blas_thread(), track_progress("imputing") as report_progress:
        return ThreadExecutor(thread_count).run_tasks(imputer.draw_values, rngs, report_progress)
