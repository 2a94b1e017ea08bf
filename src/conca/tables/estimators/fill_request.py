"""The steps of the three fill queries, from the caller's table to its completed copies."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from conca.tables.estimators.fitted_table import FittedTable
from conca.tables.estimators.row_annotations import to_group_indices
from conca.tables.queries.imputation import (
    Uncertainty,
    build_imputation_details,
    build_imputed_frame,
    impute_values,
)
from conca.tables.queries.imputation_scope import finalize_values, resolve_requested_names
from conca.tables.schema.frames import restore_dtypes
from conca.utils.validation import check_integer
lazy from conca.tables.queries.multiple_imputation import draw_imputations

MAX_IMPUTATION_COUNT = 10_000


class FillRequest:
    """A parsed `table`, of which `fitted` imputes `columns`, or the default columns if None."""

    def __init__(
        self,
        fitted: FittedTable,
        table: Any,
        columns: Sequence[Hashable] | str | None,
        thread_count: int,
    ) -> None:
        self._fitted = fitted
        self._table = table
        self._thread_count = thread_count
        self._schema = fitted.metadata.schema
        self._rows = self._schema.parse_rows(table, unseen_policy="warn")
        self._names = resolve_requested_names(self._schema, self._rows, columns)
        self._codes = self._schema.encode_rows(self._rows)

    def impute_table(self) -> pd.DataFrame:
        """Compute the result of `TableModel.fill`."""
        return self._build_frame(self._estimate_values(None))

    def impute_with_details(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Compute the results of `TableModel.fill_with_details`."""
        uncertainty = Uncertainty.from_shape(self._codes.shape)
        values = self._estimate_values(uncertainty)
        filled = self._build_frame(values)
        return filled, build_imputation_details(
            self._schema, self._rows, values, self._names, filled, uncertainty
        )

    def draw_tables(
        self, n_imputations: int, max_cell_count: int, rng: np.random.Generator
    ) -> list[pd.DataFrame]:
        """Compute the result of `TableModel.fill_multiple`, of at most `max_cell_count` cells."""
        fitted = self._fitted
        rows = self._rows
        max_count = min(max_cell_count // max(1, rows.values.size), MAX_IMPUTATION_COUNT)
        count = check_integer("n_imputations", n_imputations, maximum=max_count)
        group_indices = np.arange(len(rows.frame))
        if fitted.group_name in rows.frame.columns:
            group_indices = to_group_indices(rows.frame[fitted.group_name])
        imputations = draw_imputations(
            fitted.joint,
            rows,
            self._codes,
            group_indices,
            fitted.metadata.row_count,
            rng.spawn(count),
            self._thread_count,
        )
        return [
            self._build_frame(finalize_values(fitted.joint, rows, values, self._names))
            for values in imputations
        ]

    def _estimate_values(self, uncertainty: Uncertainty | None) -> np.ndarray:
        joint = self._fitted.joint
        values = impute_values(joint, self._rows, self._codes, self._thread_count, uncertainty)
        return finalize_values(joint, self._rows, values, self._names)

    def _build_frame(self, values: np.ndarray) -> pd.DataFrame:
        frame = build_imputed_frame(self._schema, self._rows, values, self._names)
        return restore_dtypes(self._table, frame)
