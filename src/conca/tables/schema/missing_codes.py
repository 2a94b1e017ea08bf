"""The missing-value codes of a column, such as -999."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from conca.tables.schema.cell_parsing import convert_dtype, factorize_cells, parse_numeric_cells
from conca.tables.schema.levels import Level, to_level
from conca.tables.schema.value_format import ValueFormat, format_value, normalize_text

#: A code in fewer rows is also an anomaly, and so is the code 0 in less than this fraction.
MIN_CODE_COUNT = 3
_MIN_ZERO_FRACTION = 0.05
#: The gap from a rare code to the other values, as a multiple of their range. It is heuristic.
MIN_RARE_CODE_GAP = 3

#: ±999, ±9999 and so on: the codes that are the least likely to be valid numbers.
NINES_CODES = tuple(
    float(sign * (10**digit_count - 1)) for sign in (-1, 1) for digit_count in range(3, 10)
)


@dataclass(frozen=True, kw_only=True)
class MissingCodes:
    """The cells of one column that represent a missing value."""

    #: Each code as the training table writes it.
    codes: list[Level]
    #: The number of training cells with each code.
    counts: list[int]
    #: The number of training cells that are blank.
    blank_count: int
    value_format: ValueFormat
    #: The number of trailing `codes` that mean "never" or "no end", so that `fill` keeps them.
    never_count: int = 0
    #: Whether the codes occurred, but so rarely that they are also anomalies.
    is_rare: bool = False

    @classmethod
    def from_cells(
        cls,
        cells: pd.Series,
        codes: Sequence[object],
        value_format: ValueFormat,
        *,
        never_count: int = 0,
    ) -> Self:
        """Count `codes` in the training `cells`."""
        masks = [match_codes(cells, [code], value_format) for code in codes]
        counts = [int(mask.sum()) for mask in masks]
        min_count: float = MIN_CODE_COUNT
        if list(codes) == [0]:
            min_count = max(min_count, _MIN_ZERO_FRACTION * len(cells))
        return cls(
            codes=[
                to_level(cells.iloc[mask.argmax()] if mask.any() else code)
                for code, mask in zip(codes, masks, strict=True)
            ],
            counts=counts,
            blank_count=int(cells.isna().sum()),
            value_format=value_format,
            never_count=never_count,
            is_rare=0 < sum(counts) < min_count,
        )

    @property
    def note(self) -> str:
        """The codes as a clause of `Column.note`."""
        split_index = len(self.codes) - self.never_count
        codes_by_meaning = {"missing": self.codes[:split_index], "never": self.codes[split_index:]}
        return "; ".join(
            f"{' or '.join(map(format_code, codes))} means {meaning}"
            for meaning, codes in codes_by_meaning.items()
            if codes
        )

    def match_never_cells(self, cells: pd.Series) -> np.ndarray:
        """Test whether each of `cells` is a code that means "never"."""
        never_codes = self.codes[len(self.codes) - self.never_count :]
        return match_codes(cells, never_codes, self.value_format)

    def match_cells(self, cells: pd.Series) -> np.ndarray:
        """Test whether each of `cells` is a code."""
        return match_codes(cells, self.codes, self.value_format)

    def remove_codes(self, cells: pd.Series) -> pd.Series:
        """Copy `cells` with the codes missing. Integers remain integers."""
        nullable_cells = cells.convert_dtypes() if cells.dtype.kind in "biu" else cells
        return nullable_cells.mask(self.match_cells(cells))

    def insert_codes(self, cells: pd.Series, dtype: str, rng: np.random.Generator) -> pd.Series:
        """Copy synthetic `cells`, with missing ones coded at the training frequencies."""
        weights = np.array([*self.counts, self.blank_count])
        is_missing = cells.isna().to_numpy()
        if not weights[:-1].any():
            return cells
        choices = np.array([*self.codes, None], object)
        elements = cells.to_numpy(object, copy=True)
        elements[is_missing] = rng.choice(choices, is_missing.sum(), p=weights / weights.sum())
        return convert_dtype(elements, dtype)

    def to_saved(self) -> dict[str, Any]:
        """Serialize the codes under the keys of the model file format."""
        saved = {
            "codes": self.codes,
            "counts": self.counts,
            "blank_count": self.blank_count,
            "style": self.value_format.to_saved(),
        }
        if self.never_count > 0:
            saved["never_count"] = self.never_count
        return saved | {"is_rare": True} if self.is_rare else saved

    @classmethod
    def from_saved(cls, saved: Mapping[str, Any]) -> Self:
        """Deserialize the result of `to_saved`."""
        return cls(
            codes=saved["codes"],
            counts=saved["counts"],
            blank_count=saved["blank_count"],
            value_format=ValueFormat.from_saved(saved["style"]),
            never_count=saved.get("never_count", 0),
            is_rare=saved.get("is_rare", False),
        )


def format_code(code: Level) -> str:
    """Format `code` without the rounding error of float32, and without the time of midnight."""
    text = format_value(round(code, 3) if isinstance(code, float) else code)
    return text.removesuffix(" 00:00:00")


def match_codes(cells: pd.Series, codes: Sequence[object], value_format: ValueFormat) -> np.ndarray:
    """Test whether each of `cells` equals one of `codes`, as a number, a date or text."""
    code_values = parse_numeric_cells(codes, value_format)
    code_values = code_values[np.isfinite(code_values)]
    is_code = np.zeros(len(cells), bool)
    if len(code_values) > 0:
        is_code = np.isin(parse_numeric_cells(cells, value_format), code_values)
    if len(code_values) < len(codes):
        code_texts = set(map(normalize_text, codes))
        indices, unique_cells = factorize_cells(cells)
        is_unique_code = [normalize_text(cell) in code_texts for cell in unique_cells]
        is_code |= np.array([*is_unique_code, False])[indices]
    return is_code
