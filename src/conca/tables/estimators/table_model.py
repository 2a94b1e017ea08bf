"""`TableModel`: the public interface to a table's joint distribution and its queries."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from conca.io.model_file import SavedModel
from conca.runtime.executor import get_thread_count
from conca.tables.distribution.joint import JointDistribution
from conca.tables.estimators.base import (
    BaseTableEstimator,
    ColumnName,
    MissingValues,
    Roles,
    TableMetadata,
    as_table_file,
)
from conca.tables.estimators.fitted_table import FittedTable, RowStream, fit_stream, fit_table
from conca.tables.estimators.query_arguments import parse_single_row, resolve_advice_columns
from conca.tables.estimators.reservoir import Reservoir
from conca.tables.estimators.row_annotations import RowAnnotation
from conca.tables.formats.dialect import TableFile
from conca.tables.queries.composite_prediction import CompositeDistribution
from conca.tables.queries.fit_summary import FitSummary
from conca.tables.queries.imputation_scope import (
    build_skip_report,
    resolve_requested_names,
    warn_if_inapplicable,
)
from conca.tables.queries.prediction import DEFAULT_COVERAGE, PredictiveDistribution
from conca.tables.schema.column_names import ColumnNames
from conca.tables.schema.columns import UNKNOWN_STATE, Column, ConstantColumn
from conca.tables.schema.frames import as_frame
from conca.tables.schema.table_schema import UnseenPolicy
from conca.utils.exceptions import ParameterError
from conca.utils.random import Seed, create_rng
from conca.utils.validation import check_finite, check_integer
lazy from conca.tables.distribution.conditioned_model import ConditionedTableModel
lazy from conca.tables.estimators.fill_request import FillRequest
lazy from conca.tables.queries.anomalies import compute_anomaly_scores, rank_anomalies
lazy from conca.tables.queries.recommendation import Comparison, compare_rows, rank_choices
lazy from conca.tables.queries.report import render_report
lazy from conca.tables.queries.synthesis import build_synthetic_frame, sample_rows

MAX_SAMPLED_CELL_COUNT = 200_000_000

#: One column name, several, or None for the default.
type ColumnSelection = Sequence[ColumnName] | str | None


class TableModel(BaseTableEstimator):
    """A joint model of a table's rows, for prediction, imputation, anomalies, advice and synthesis.

    A table is a pandas or Polars frame, or one row as a mapping. In every query, absent columns and
    missing cells are marginalized out. Results are pandas objects with the table's index.

    Parameters
    ----------
    roles : mapping, optional
        Overrides the inferred role of some columns, as in `{"zip": "category"}`.
    missing_values : mapping, optional
        Declares missing-value codes, as in `{"age": [-1, 99]}`. Clear codes such as -999 are found
        without it, unless a column's list is empty.
    random_state : int or generator, optional
        The seed of training, and the default seed of `sample`.
    n_jobs : int, optional
        The number of threads; by default all cores. Results do not depend on it.

    References
    ----------
    Besag (1975). Statistical analysis of non-lattice data. The Statistician 24.

    Uria, Murray and Larochelle (2014). A deep and tractable density estimator. ICML.
    """

    def __init__(
        self,
        *,
        roles: Roles | None = None,
        missing_values: MissingValues | None = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.roles = roles
        self.missing_values = missing_values
        self.random_state = random_state
        self.n_jobs = n_jobs
        #: The response of predictions to unseen values. The scikit-learn wrappers set "warn".
        self.unseen_policy: UnseenPolicy = "error"
        self._fitted: FittedTable | None = None
        self._stream: RowStream | None = None

    # Training

    def fit(
        self,
        df: Any,
        target: ColumnName | None = None,
        sample_weight: RowAnnotation | None = None,
        groups: RowAnnotation | None = None,
    ) -> Self:
        """Infer the column types of a table, and learn its distribution.

        Parameters
        ----------
        df : table or TableFile
            The training rows.
        target : str or int, optional
            The column that gets a supervised model of its own, and that predictions default to.
        sample_weight : column name or array-like of shape (row_count,), optional
            Relative weights, such as survey weights. Rows with the weight 0 are dropped.
        groups : column name or array-like of shape (row_count,), optional
            Labels of the rows that belong together, such as the visits of one patient. Validation
            holds out whole groups. By default, an identifier column whose values repeat.

        Returns
        -------
        self
        """
        rng = create_rng(self.random_state)
        self._fitted = fit_table(
            as_table_file(df),
            self._schema_hints,
            target,
            rng,
            self._thread_count,
            sample_weight,
            groups,
        )
        self._stream = None
        return self

    def partial_fit(self, df: Any, target: ColumnName | None = None) -> Self:
        """Add one chunk of a table that is too large for memory. Chunks may come in any order.

        The model keeps a uniform sample of all rows so far, and trains on it at the next query.
        After `fit` or `load`, synthetic rows represent the earlier training rows.

        Parameters
        ----------
        df : table or TableFile
            The chunk, with the same columns as all earlier rows.
        target : str or int, optional
            As in `fit`. By default, the previous target is kept.

        Returns
        -------
        self
        """
        chunk = as_table_file(df)
        stream = self._stream or self._create_stream(chunk)
        if target is not None:
            names = ColumnNames(stream.reservoir.columns.tolist())
            stream = replace(stream, target=names.resolve_name(target))
        stream.reservoir.add_rows(chunk.frame)
        self._stream = stream
        self._fitted = None
        return self

    def _create_stream(self, first_chunk: TableFile) -> RowStream:
        """Create an empty stream, or one with synthetic rows if the model is already fitted."""
        [rng] = create_rng(self.random_state).spawn(1)
        if self._fitted is None:
            return RowStream(Reservoir(first_chunk.frame.columns, rng), None, first_chunk.dialect)
        reservoir = Reservoir(pd.Index(self.schema.columns), rng)
        synthetic_rows = self.sample(min(self.n_rows_, reservoir.capacity), seed=rng)
        reservoir.add_synthetic_rows(synthetic_rows, represented_count=self.n_rows_)
        return RowStream(reservoir, self.target_, self.dialect_)

    def _ensure_fitted(self) -> FittedTable:
        """Return the fitted state, after training on the stream if `partial_fit` changed it."""
        if self._fitted is None and self._stream is not None:
            rng = create_rng(self.random_state)
            self._fitted = fit_stream(self._stream, self._schema_hints, rng, self._thread_count)
        return self._require_fit(self._fitted)

    def _get_metadata(self) -> TableMetadata:
        return self._ensure_fitted().metadata

    @property
    def _joint(self) -> JointDistribution:
        return self._ensure_fitted().joint

    @property
    def _thread_count(self) -> int:
        return get_thread_count(self.n_jobs)

    @property
    def findings_(self) -> FitSummary:
        """The content of the report: `quality`, `dependencies`, `rules`, `screened`, `oddest`."""
        return self._ensure_fitted().summary

    # Prediction

    def predict(self, df: Any, column: ColumnName | None = None) -> pd.Series:
        """Predict the most probable level, or the expected number, from the other columns.

        Parameters
        ----------
        df : table
            The rows. Their cells in `column` are ignored.
        column : str or int, optional
            The column to predict; by default the target.

        Returns
        -------
        pandas.Series of length row_count
        """
        target = self.resolve_target_column(column)
        if isinstance(target, ConstantColumn):
            index = as_frame(df).index
            return target.repeat_value(len(index)).set_axis(index).rename(target.name)
        return self._predict_distribution(df, target).predict_cells()

    def predict_proba(self, df: Any, column: ColumnName | None = None) -> pd.DataFrame:
        """Predict the probability of each level, or of each bin of a number.

        Parameters
        ----------
        df, column
            As in `predict`.

        Returns
        -------
        pandas.DataFrame of shape (row_count, level_count)
            A bin is labeled by its interval, or by its value if every bin has only one. For a
            multi-select column, each option has its own probability.
        """
        target = self.resolve_target_column(column)
        if isinstance(target, ConstantColumn):
            return pd.DataFrame(1.0, index=as_frame(df).index, columns=[target.value])
        return self._predict_distribution(df, target).to_probability_frame()

    def predict_interval(
        self, df: Any, column: ColumnName | None = None, coverage: float = DEFAULT_COVERAGE
    ) -> pd.DataFrame:
        """Predict a central interval for a number or a date.

        Parameters
        ----------
        df, column
            As in `predict`.
        coverage : float, default 0.9
            The probability of the interval, strictly between 0 and 1.

        Returns
        -------
        pandas.DataFrame of shape (row_count, 2)
            The columns `low` and `high`.
        """
        target = self.resolve_target_column(column)
        if not 0 < check_finite("coverage", coverage) < 1:
            raise ParameterError("coverage", f"must be between 0 and 1, got {coverage!r}")
        return self._predict_distribution(df, target).predict_intervals(coverage)

    def predict_with_interval(self, df: Any, column: ColumnName | None = None) -> pd.DataFrame:
        """Join `predict`, as the column `predicted`, and `predict_interval` in one evaluation."""
        distribution = self._predict_distribution(df, self.resolve_target_column(column))
        return distribution.predict_intervals(DEFAULT_COVERAGE, includes_point=True)

    def _predict_distribution(self, table: Any, target: Column) -> CompositeDistribution:
        """Compute the distribution of `target` in each row of `table`, given the other cells."""
        schema = self.schema
        index = schema.get_column_index(target.name)
        rows = schema.parse_rows(table, excluded_index=index, unseen_policy=self.unseen_policy)
        codes = schema.encode_rows(rows, excluded_index=index)
        warn_if_inapplicable(schema, rows, index)

        def create_distribution(column_index: int) -> PredictiveDistribution:
            return PredictiveDistribution(
                self._joint, rows, codes, column_index, self._thread_count
            )

        return CompositeDistribution(self._joint, rows, index, create_distribution)

    # Imputation

    def fill(self, df: Any, columns: ColumnSelection = None) -> pd.DataFrame:
        """Impute the missing cells, including those with a missing-value code.

        By default, checkbox columns and inapplicable cells are skipped; see `report_skipped`.
        Identifiers and free text are never imputed.

        Parameters
        ----------
        df : table
            The rows. They are not modified.
        columns : str or sequence of str, optional
            Impute only these columns, and skip none of their missing cells.

        Returns
        -------
        pandas.DataFrame
            A copy of `df`. Imputed numbers have their column's precision and range.
        """
        return FillRequest(self._ensure_fitted(), df, columns, self._thread_count).impute_table()

    def fill_with_details(
        self, df: Any, columns: ColumnSelection = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Impute as `fill` does, and also report the uncertainty of each imputed cell.

        Parameters
        ----------
        df, columns
            As in `fill`.

        Returns
        -------
        filled : pandas.DataFrame
            The result of `fill`.
        details : pandas.DataFrame
            For each imputed cell its `row`, `column` and `value`, with the `probability` of a level
            or a 90% interval from `low` to `high` for a number.
        """
        request = FillRequest(self._ensure_fitted(), df, columns, self._thread_count)
        return request.impute_with_details()

    def report_skipped(self, df: Any, columns: ColumnSelection = None) -> pd.DataFrame:
        """Count the missing cells that `fill` skips, by column and reason.

        Parameters
        ----------
        df : table
            The result of `fill`. In its input, the report lacks the cells that only an imputed
            cell makes inapplicable.
        columns : str or sequence of str, optional
            As in `fill`.

        Returns
        -------
        pandas.DataFrame
            The columns `column`, `reason`, `count` and `explanation`. The reason is "checkbox",
            "not_applicable", "never", "not_requested", "unknown_column", or one of the roles
            "text", "identifier", "ignore" and "empty".
        """
        rows = self.schema.parse_rows(df, unseen_policy="ignore")
        return build_skip_report(
            self.schema, rows, resolve_requested_names(self.schema, rows, columns)
        )

    def fill_multiple(
        self, df: Any, n_imputations: int, seed: Seed = None, *, columns: ColumnSelection = None
    ) -> list[pd.DataFrame]:
        """Draw completed tables for Rubin's rules, with the uncertainty of the parameters.

        The draws preserve linear relations among the columns, but not interactions.

        Parameters
        ----------
        df : table
            The rows. They are not modified.
        n_imputations : int
            The number of tables. 20 is usual.
        seed : int or generator, optional
            By default `random_state`.
        columns : str or sequence of str, optional
            As in `fill`, which skips the same cells.

        Returns
        -------
        list of pandas.DataFrame
            Copies of `df`, which differ only in the imputed cells.
        """
        request = FillRequest(self._ensure_fitted(), df, columns, self._thread_count)
        rng = create_rng(self.random_state if seed is None else seed)
        return request.draw_tables(n_imputations, MAX_SAMPLED_CELL_COUNT, rng)

    # Anomalies

    def oddness(self, df: Any) -> pd.Series:
        """Compute each row's anomaly score: the log odds of one erroneous cell against none.

        Parameters
        ----------
        df : table
            The rows.

        Returns
        -------
        pandas.Series of length row_count
        """
        rows = self.schema.parse_rows(df, unseen_policy="keep")
        codes = self.schema.encode_rows(rows)
        anomalies = compute_anomaly_scores(self._joint, rows.values, codes, self._thread_count)
        return pd.Series(anomalies.scores, rows.frame.index, name="oddness")

    def odd(self, df: Any, n: int | None = None) -> pd.DataFrame:
        """List the rows in descending order of anomaly score.

        Parameters
        ----------
        df : table
            The rows.
        n : int, optional
            The maximum number of rows to list; by default all.

        Returns
        -------
        pandas.DataFrame
            For each row its `oddness`, the `column` most likely to be erroneous, that cell's
            `value`, and the value `expected` from the other cells.
        """
        max_row_count = None if n is None else check_integer("n", n)
        rows = self.schema.parse_rows(df, unseen_policy="keep")
        codes = self.schema.encode_rows(rows)
        return rank_anomalies(self._joint, rows, codes, max_row_count, self._thread_count)

    # Energies and recommendations

    def energy(self, states: Any) -> float | np.ndarray:
        """Compute free energies. Among rows with the same known columns, lower is more probable.

        Parameters
        ----------
        states : table or row
            One row is a mapping, a Series or a vector.

        Returns
        -------
        float for one row, or ndarray of shape (row_count,)
        """
        schema = self.schema
        is_row = isinstance(states, Mapping | pd.Series) or np.ndim(states) == 1
        rows = parse_single_row(schema, "states", states) if is_row else schema.parse_rows(states)
        codes = schema.encode_rows(rows)
        # As in `condition_on`, the energy is that of the table's own columns.
        codes[:, codes.shape[1] - len(schema.derived_columns) :] = UNKNOWN_STATE
        energies = self._joint.compute_energies(codes)
        return float(energies[0]) if is_row else energies

    def compare(self, a: Any, b: Any) -> Comparison:
        """Compare the probabilities of two rows.

        Parameters
        ----------
        a, b : row
            The rows, which may have different known columns.

        Returns
        -------
        Comparison
            `energy_a`, `energy_b`, which row is `likelier`, and `probability_a`.
        """
        rows = [parse_single_row(self.schema, "a", a), parse_single_row(self.schema, "b", b)]
        values = np.vstack([row.values for row in rows])
        codes = np.vstack([self.schema.encode_rows(row) for row in rows])
        return compare_rows(self._joint, values, codes)

    def advise(
        self, given: Any, choose: Sequence[ColumnName] | str, want: Mapping[Any, Any]
    ) -> pd.DataFrame:
        """Rank the possible values of some columns by the probability of a desired outcome.

        The probabilities describe association in the training table, not causal effects.

        Parameters
        ----------
        given : row or None
            The known cells.
        choose : str or sequence of str
            The columns whose values can be chosen.
        want : mapping
            The outcome: for each of its columns, a value or an inequality such as ">=15".

        Returns
        -------
        pandas.DataFrame
            The choices that satisfy the table's constraints and are plausible with `given`, by
            descending `probability`. `support` estimates the number of training rows with the
            choice. Choices with fewer than 10 come last, unless all choices are rare.
        """
        schema = self.schema
        choice_indices, outcomes = resolve_advice_columns(schema, choose, want)
        row = parse_single_row(schema, "given", given)
        [codes] = schema.encode_rows(row)
        return rank_choices(
            self._joint, row.values[0], codes, choice_indices, outcomes, self.n_rows_
        )

    # Synthesis, report and inference functions

    def sample(self, n: int, given: Any = None, *, seed: Seed = None) -> pd.DataFrame:
        """Generate synthetic rows that satisfy the table's constraints.

        Parameters
        ----------
        n : int
            The number of rows.
        given : row, optional
            The cells that all rows have.
        seed : int or generator, optional
            By default `random_state`.

        Returns
        -------
        pandas.DataFrame of shape (n, column_count)
            Identifiers are surrogates, and free text is missing.
        """
        fitted = self._ensure_fitted()
        max_row_count = MAX_SAMPLED_CELL_COUNT // len(self.schema.columns)
        row_count = check_integer("n", n, maximum=max_row_count)
        rng = create_rng(self.random_state if seed is None else seed)
        fixed_row = parse_single_row(self.schema, "given", given, requires_exact_levels=True)
        [fixed_values] = fixed_row.values
        values = sample_rows(
            fitted.joint, fixed_values, row_count, fitted.unique_row_hashes, rng, self._thread_count
        )
        return build_synthetic_frame(self.schema, values, fixed_row.frame, rng)

    def report(self, title: str = "Table report") -> str:
        """Render `columns_` and `findings_` as a self-contained HTML page.

        Parameters
        ----------
        title : str
            The page's title and heading.

        Returns
        -------
        str
        """
        return render_report(title, self.schema, self.findings_, self.target_, self.n_rows_)

    def condition_on(self, given: Any = None) -> ConditionedTableModel:
        """Return the model over the modeled columns that the row `given` leaves free."""
        fixed_row = parse_single_row(self.schema, "given", given, requires_exact_levels=True)
        return ConditionedTableModel(self._joint, fixed_row.values[0], self._parse_initial_state)

    def _parse_initial_state(self, row: Any) -> np.ndarray:
        return parse_single_row(
            self.schema, "initial_state", row, requires_exact_levels=True
        ).values[0]

    # Serialization

    def to_saved(self) -> SavedModel:
        """Return the content of the model file."""
        saved = self._ensure_fitted().to_saved()
        parameters = self._serialize_shared_parameters() | {"n_jobs": self.n_jobs}
        return SavedModel(saved.arrays, {"parameters": parameters} | saved.settings)

    @classmethod
    def from_saved(cls, saved: SavedModel) -> Self:
        """Restore a model from the result of `to_saved`."""
        parameters = saved.settings["parameters"]
        model = cls(n_jobs=parameters["n_jobs"], **cls._deserialize_shared_parameters(parameters))
        model._fitted = FittedTable.from_saved(saved)
        return model
