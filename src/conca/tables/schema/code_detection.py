"""Detection of missing-value codes among numbers: -999, 99, "Refused", or an impossible 0."""

import re
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from conca.tables.schema.binning import ValueCounts
from conca.tables.schema.cell_parsing import detect_cell_format, factorize_cells
from conca.tables.schema.missing_codes import (
    MIN_CODE_COUNT,
    MIN_RARE_CODE_GAP,
    NINES_CODES,
    format_code,
    match_codes,
)
from conca.tables.schema.name_semantics import NameSemantics
from conca.tables.schema.value_format import ValueFormat, normalize_text


@dataclass(frozen=True)
class CodeDetectionConfig:
    """When values are codes. The *width* is the range of the column's other values.

    All values are heuristic. They are conservative, because `fill` replaces the codes.
    """

    #: With fewer distinct other values, unless they are a scale, a code counts as rare.
    min_distinct_count: int = 10
    #: The gap to the other values, in widths, for a code below them and for a code above them.
    min_lower_gap: float = 1
    min_upper_gap: float = 2
    #: The gap for a code of three or more nines above values that do not start at 0. A column of
    #: amounts from 0 is often top-coded with such a number.
    min_nines_gap: float = 1
    #: A negative code below nonnegative values needs only this multiple of their lowest spacing
    #: as its gap.
    min_spacing_ratio: float = 8
    #: A spike has this multiple of the count of each of its nearest values on either side.
    min_spike_ratio: float = 5
    spike_neighbor_count: int = 3
    #: 7, 8 and 9 are codes only on a scale that ends at most here, in a level that is not rare.
    max_scale_end: int = 5
    #: 97, 98 and 99 need only `min_dense_gap` widths above `min_dense_count` integers that are
    #: consecutive at their upper end, such as working hours.
    min_dense_count: int = 20
    min_dense_gap: float = 0.3
    #: No value is a code if this fraction of the distinct values ends in 9, as prices do.
    max_price_fraction: float = 0.5


CODE_DETECTION = CodeDetectionConfig()


@dataclass(frozen=True)
class ZeroCodeConfig:
    """When 0 is a code, in standard deviations of the positive values. All values are heuristic."""

    #: The distance from 0 to their mean, and to their minimum.
    min_mean_distance: float = 4
    min_gap: float = 1
    #: The same distances under a name such as "bmi", whose quantity cannot be 0.
    min_named_mean_distance: float = 3
    min_named_gap: float = 0.25
    #: Without such a name, a larger fraction of zeros is a state of its own, such as "off".
    max_zero_fraction: float = 0.1
    #: Another column explains the zeros if one of its values has this fraction of the rows with 0,
    #: and at most `max_other_fraction` of the other rows.
    min_explained_fraction: float = 0.9
    max_other_fraction: float = 0.25


ZERO_CODE = ZeroCodeConfig()

#: Conventional codes: 99, 997, 9998, 999.9, 888, -1, -9, -99, -999.25, -200 and the like, and the
#: error values of sensors: integer limits, absolute zero, and the fill values of floats.
_CONVENTIONAL_CODE = re.compile(
    r"-?(9+[5-9](\.9+)?|8{2,}(\.8+)?|7{2,}(\.7+)?|9\.9+)|-[1-9]|-9+\.25|-200"
    r"|255|-12[78]|-?3276[78]|65535|6553\.5|-?3276\.[78]|-?214748364[78]|4294967295|-273\.15"
    r"|-?(1|9\.969\d*|3\.4(028\d*)?)e\+[23]\d"
)
#: Round negative numbers such as -100, which are also plausible measurements.
_ROUND_CODE = re.compile(r"-[1-9]0{2,}")
_SCALE_CODES = (7, 8, 9)
_TWO_DIGIT_CODES = (97, 98, 99)
#: The words with which a form records that a number was not given, and the null dates of databases.
_NONRESPONSE_LABEL = re.compile(
    r"refused|declined|unknown|missing|not sure|no (answer|response|data)|(do not|don.?t) know"
    r"|(prefer|rather) not (to )?(say|answer)|not (stated|recorded|reported|measured|done|known)"
    r"|(0+([-/.]0+){2}|0?1[-/.]0?1[-/.]0001|99[-/.]99[-/.]9999|9999-99-99)( [0:]+)?"
)
_MAX_CODE_COUNT = 9


def detect_text_codes(cells: pd.Series) -> list[str]:
    """Detect labels such as "Refused" among `cells` that are otherwise numbers or dates."""
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype):
        return []
    _, unique_cells = factorize_cells(cells)
    code_by_text = {
        normalize_text(cell): cell
        for cell in unique_cells
        if isinstance(cell, str) and _NONRESPONSE_LABEL.fullmatch(cell.strip().lower())
    }
    codes = list(code_by_text.values())
    if codes and detect_cell_format(cells[~match_codes(cells, codes, ValueFormat())]):
        return codes
    return []


def detect_number_codes(
    counts_by_name: Mapping[Hashable, ValueCounts],
) -> dict[Hashable, list[float]]:
    """Detect the codes in each numeric column. A clear code also counts for the other columns."""
    codes_by_name = {name: _detect_codes(counts, ()) for name, counts in counts_by_name.items()}
    clear_codes = {code for codes in codes_by_name.values() for code in codes}
    if not clear_codes:
        return codes_by_name
    return {name: _detect_codes(counts, clear_codes) for name, counts in counts_by_name.items()}


def _detect_codes(value_counts: ValueCounts, shared_codes: Collection[float]) -> list[float]:
    """Detect the codes at both ends of one column's values, and the spikes between them."""
    values, counts = value_counts
    lower_limit = _count_candidates(values[values < 0])
    upper_limit = _count_candidates(values[values > 0][::-1])
    # The candidates at one end must not widen the range against which the other end is tested.
    lower_count = 0
    for count in range(lower_limit, 0, -1):
        stop = max(len(values) - upper_limit, count + 2)
        if _are_lower_codes(ValueCounts(values[:stop], counts[:stop]), count, shared_codes):
            lower_count = count
            break
    remaining = ValueCounts(values[lower_count:], counts[lower_count:])
    upper_count = next(
        (count for count in range(upper_limit, 0, -1) if _are_upper_codes(remaining, count)), 0
    )
    stop = len(values) - upper_count
    # A frequent positive number can be a price or a cap, so another column must have it as a code.
    spike_codes = [code for code in NINES_CODES if code < 0 or code in shared_codes]
    spikes = find_spikes(
        ValueCounts(values[lower_count:stop], counts[lower_count:stop]), spike_codes
    )
    return [*values[:lower_count].tolist(), *spikes, *values[stop:].tolist()]


def find_spikes(value_counts: ValueCounts, candidates: Collection[float]) -> list[float]:
    """Find the `candidates` that are far more frequent than the values next to them."""
    config = CODE_DETECTION
    values, counts = value_counts
    if len(values) < config.min_distinct_count or counts.max() < config.min_spike_ratio:
        return []
    spikes = []
    for index in np.flatnonzero(np.isin(values, list(candidates))).tolist():
        lower_counts = counts[:index][-config.spike_neighbor_count :]
        upper_counts = counts[index + 1 :][: config.spike_neighbor_count]
        if counts[index] >= config.min_spike_ratio * max([*lower_counts, *upper_counts]):
            spikes.append(float(values[index]))
    return spikes


def _count_candidates(values: np.ndarray) -> int:
    """Count the leading `values` that have the digits of a code."""
    for count, value in enumerate(values[:_MAX_CODE_COUNT].tolist()):
        if not (
            _is_conventional(value)
            or _ROUND_CODE.fullmatch(format_code(value))
            or value in _SCALE_CODES
        ):
            return count
    return min(len(values), _MAX_CODE_COUNT)


def _is_conventional(value: float) -> bool:
    return _CONVENTIONAL_CODE.fullmatch(format_code(value)) is not None


def _count_nines(value: float) -> int:
    """Count the digits of `value` if all of them are 9, and else return 0."""
    digits = format_code(abs(value)).replace(".", "")
    return len(digits) if set(digits) == {"9"} else 0


def _is_scale(values: np.ndarray) -> bool:
    """Test whether `values` are at least two consecutive integers from 0 or 1."""
    return len(values) > 1 and values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))


def _are_lower_codes(
    value_counts: ValueCounts, code_count: int, shared_codes: Collection[float]
) -> bool:
    """Test whether the `code_count` lowest values, which are negative, are codes."""
    config = CODE_DETECTION
    codes, others = np.split(value_counts.values, [code_count])
    code_counts, other_counts = np.split(value_counts.counts, [code_count])
    if len(others) < 2:
        return False
    code = codes[-1]
    gap = others[0] - code
    width = float(others[-1]) - float(others[0])
    if _count_nines(code) > 1 and (others[0] >= 0 or gap > MIN_RARE_CODE_GAP * width):
        return True
    is_scale = _is_scale(others)
    if not is_scale and len(others) < config.min_distinct_count:
        return code == -1 and len(others) > 2 and others[0] > 1 and others[0] % 1 == 0
    is_shared = all(code in shared_codes for code in codes.tolist())
    if code_counts.max() < MIN_CODE_COUNT and not is_shared:
        if code <= -99:
            return gap > MIN_RARE_CODE_GAP * width
        return not is_scale and others[0] > 0 and gap > config.min_lower_gap * width
    if is_scale:
        # Small negative numbers next to 0 are differences, and {-1, 1, 2} may be a contrast.
        return code <= -min(_SCALE_CODES) or (others[0] == 1 and len(others) > 2)
    if gap > config.min_lower_gap * width:
        return True
    if not (is_shared or (_is_conventional(code) and others[0] >= 0)):
        return False
    spacing = np.median(np.diff(others[: config.min_distinct_count]))
    neighbor_counts = other_counts[: config.spike_neighbor_count]
    is_spike = code_counts[-1] >= config.min_spike_ratio * neighbor_counts.max()
    return gap >= config.min_spacing_ratio * spacing or (is_spike and others[0] >= 0)


def _has_price_endings(values: np.ndarray) -> bool:
    """Test whether many `values` end as 49, 4.99 and 4.95 do."""
    is_price = (values % 10 == 9) | np.isin(np.round(values % 1, 2), (0.95, 0.99))
    return bool(is_price.mean() >= CODE_DETECTION.max_price_fraction)


def _are_upper_codes(value_counts: ValueCounts, code_count: int) -> bool:
    """Test whether the `code_count` highest values, which are positive, are codes."""
    config = CODE_DETECTION
    others, codes = np.split(value_counts.values, [-code_count])
    other_counts, code_counts = np.split(value_counts.counts, [-code_count])
    if len(others) < 2:
        return False
    gap = codes[0] - others[-1]
    width = float(others[-1]) - float(others[0])
    nine_count = _count_nines(codes[0])
    is_scale = _is_scale(others)
    has_price_endings = _has_price_endings(others)
    if code_counts.max() < MIN_CODE_COUNT:
        is_long = codes[0] >= 999 and not has_price_endings
        return gap > MIN_RARE_CODE_GAP * width and is_long and (nine_count > 0 or codes[0] > 1e4)
    if not is_scale and len(others) < config.min_distinct_count:
        is_far = len(others) > 2 and gap > MIN_RARE_CODE_GAP * max(width, others[-1])
        return is_far and _count_nines(codes[-1]) > 1 and not has_price_endings
    if codes[0] in _SCALE_CODES:
        is_short_scale = is_scale and others[-1] <= config.max_scale_end and codes[-1] >= 9
        is_apart = gap > 2 or (gap == 2 and code_counts.min() >= MIN_CODE_COUNT)
        return is_short_scale and is_apart and other_counts[-1] >= MIN_CODE_COUNT
    is_dense = len(others) >= config.min_dense_count and (
        np.median(np.diff(others[-config.min_distinct_count :])) == 1
    )
    if is_dense and codes[0] in _TWO_DIGIT_CODES and codes[-1] == max(_TWO_DIGIT_CODES):
        return gap > config.min_dense_gap * width
    min_gap = config.min_nines_gap if nine_count > 2 and others[0] != 0 else config.min_upper_gap
    return gap > min_gap * width and not has_price_endings


def is_zero_a_code(
    frame: pd.DataFrame, name: Hashable, value_counts: ValueCounts, value_format: ValueFormat
) -> bool:
    """Test whether 0 is a failed measurement in the column `name`, which has `value_counts`.

    The positive values of a zero-inflated amount are skewed, so their mean is near 0 in standard
    deviations. A valid 0 far from the other values is frequent, or follows from another column.
    """
    config = ZERO_CODE
    values, counts = value_counts
    if len(values) <= CODE_DETECTION.min_distinct_count or values[0] != 0:
        return False
    scaled = values[1:] / values[-1]  # Prevents overflow of the squares.
    mean = np.average(scaled, weights=counts[1:])
    std = np.sqrt(np.average((scaled - mean) ** 2, weights=counts[1:]))
    semantics = NameSemantics.from_name(name)
    if semantics.is_positive:
        is_far = mean >= config.min_named_mean_distance * std
        return bool(is_far and scaled[0] >= config.min_named_gap * std)
    is_far = mean >= config.min_mean_distance * std and scaled[0] >= config.min_gap * std
    is_occasional = MIN_CODE_COUNT <= counts[0] <= config.max_zero_fraction * counts.sum()
    if semantics.is_amount or not (is_far and is_occasional):
        return False
    is_zero = match_codes(frame[name], [0], value_format)
    return not any(
        _is_explained_by(is_zero, cells) for label, cells in frame.items() if label != name
    )


def _is_explained_by(is_zero: np.ndarray, cells: pd.Series) -> bool:
    """Test whether the rows in `is_zero` have one value of `cells` that is rare in other rows."""
    indices = factorize_cells(cells).indices + 1  # A missing cell has the index -1.
    has_mode = indices == np.bincount(indices[is_zero]).argmax()
    return bool(
        has_mode[is_zero].mean() >= ZERO_CODE.min_explained_fraction
        and has_mode[~is_zero].mean() <= ZERO_CODE.max_other_fraction
    )
