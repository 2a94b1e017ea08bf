"""The column type for real numbers and durations."""

import numpy as np
import pandas as pd

from conca.tables.schema.cell_parsing import convert_dtype
from conca.tables.schema.columns.binned import BinnedColumn
from conca.tables.schema.missing_codes import NINES_CODES


class NumberColumn(BinnedColumn):
    """Real numbers, or durations in seconds."""

    role = "number"
    has_date_format = False

    def remove_unseen_codes(self, values: np.ndarray) -> np.ndarray:
        if not self.detects_unseen_codes:
            return values
        is_code = self._find_remote_values(values)
        if self._stored_range[0] >= 0:
            is_code |= values < 0
        if not is_code.any():
            return values
        return np.where(is_code & np.isin(values, NINES_CODES), np.nan, values)

    def predict_values(self, probabilities: np.ndarray) -> np.ndarray:
        """Return the unrounded mean of each row."""
        return probabilities @ self.bin_means

    def _convert_to_native_cells(self, values: np.ndarray, dtype: str) -> pd.Series:
        is_integral = np.array_equal(values, np.round(values), equal_nan=True)
        is_lossless = is_integral or dtype.lower().startswith("float")
        return convert_dtype(values, dtype if is_lossless else "float64")
