"""Detection of placeholder dates, such as 1900-01-01 and 9999-12-31."""

from dataclasses import dataclass

import numpy as np

from conca.tables.schema.binning import ValueCounts
from conca.tables.schema.code_detection import find_spikes
from conca.tables.schema.missing_codes import MIN_CODE_COUNT
from conca.tables.schema.value_format import SECONDS_PER_DAY


@dataclass(frozen=True)
class DateCodeConfig:
    """When the earliest or the latest dates are placeholders. All values are heuristic."""

    #: The gap to the other dates.
    min_gap_years: float = 15
    #: The gap for a repeated date that lacks the form of a placeholder.
    min_remote_gap_years: float = 100
    #: The number of placeholders at each end.
    max_code_count: int = 4
    #: A date this near a new year has the form of a placeholder. It allows for time zones, and for
    #: 1899-12-30, which is day 0 in spreadsheets.
    max_new_year_distance_days: int = 2


DATE_CODES = DateCodeConfig()

_SECONDS_PER_YEAR = 31_557_600
#: 1900-01-01 and 1970-01-01 in seconds. They can lie between valid dates.
_EPOCHS = (-2_208_988_800.0, 0.0)


def detect_date_codes(value_counts: ValueCounts) -> list[float]:
    """Detect the placeholders among one column's dates, in seconds."""
    values, counts = value_counts
    has_code_form = _is_near_new_year(values)
    start = 0
    stop = len(values)
    # Placeholders at one end widen the range, so the early end is tested again without them.
    for is_late_end in (False, True, False):
        indices = np.arange(start, stop)[:: -1 if is_late_end else 1]
        code_count = _count_leading_codes(values[indices], counts[indices], has_code_form[indices])
        if is_late_end:
            stop -= code_count
        else:
            start += code_count
    spikes = find_spikes(ValueCounts(values[start:stop], counts[start:stop]), _EPOCHS)
    return [*values[:start].tolist(), *spikes, *values[stop:].tolist()]


def _is_near_new_year(values: np.ndarray) -> np.ndarray:
    """Test whether each of `values`, in seconds, is at the turn of a year."""
    margin = DATE_CODES.max_new_year_distance_days * SECONDS_PER_DAY

    def compute_years(seconds: np.ndarray) -> np.ndarray:
        return seconds.astype(np.int64).astype("datetime64[s]").astype("datetime64[Y]")

    return compute_years(values - margin) != compute_years(values + margin)


def _count_leading_codes(values: np.ndarray, counts: np.ndarray, has_code_form: np.ndarray) -> int:
    """Count the placeholders at the start of `values`, which are sorted in either direction."""
    config = DATE_CODES
    for code_count in range(min(config.max_code_count, len(values) - 2), 0, -1):
        gap = abs(values[code_count] - values[code_count - 1])
        if gap <= config.min_gap_years * _SECONDS_PER_YEAR:
            continue
        # In annual data, every date has the form of a placeholder.
        is_distinctive = has_code_form[:code_count] & (has_code_form[code_count:].mean() < 0.5)
        is_isolated = gap > abs(values[-1] - values[code_count])
        is_remote = gap > config.min_remote_gap_years * _SECONDS_PER_YEAR
        is_repeated = is_remote & (counts[:code_count] >= MIN_CODE_COUNT)
        is_minority = code_count < len(values) / 2
        is_code = is_distinctive | (is_isolated & (has_code_form[:code_count] | is_repeated))
        if is_code.all() and (is_minority or code_count == 1):
            return code_count
    return 0
