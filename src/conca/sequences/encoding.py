"""The conversion between the caller's sequences and rows of uint8 states."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np

from conca.sequences.alignment import MAX_SEQUENCE_COUNT, Alignment, check_equal_lengths
from conca.sequences.alphabets import (
    GAP,
    MOLECULES,
    count_symbols,
    detect_molecule,
    iterate_code_points,
)
from conca.utils.exceptions import ParameterError
from conca.utils.validation import check_choice, check_limit

MAX_SYMBOL_COUNT = 255
#: The limit of the column count times the symbol count. The couplings then take 2 GB.
MAX_UNIT_COUNT = 32_000
_UNKNOWN_STATE = MAX_SYMBOL_COUNT
# Plain strings with a larger fraction of ambiguous residues use those letters as ordinary symbols.
_MAX_AMBIGUOUS_FRACTION = 0.05

#: Equal-length strings, or integers of shape (sequence_count, column_count).
type Rows = list[str] | np.ndarray


def parse_rows(sequences: Any, parameter: str) -> Rows:
    """Validate an alignment, strings (or a mapping to them), or rows of characters or integers."""
    if isinstance(sequences, str | bytes | PathLike) or not isinstance(sequences, Iterable):
        raise ParameterError(
            parameter,
            f"must be an alignment, strings or an integer array, got {sequences!r:.60}: to read a "
            "file, call conca.read_alignment",
        )
    if isinstance(sequences, Mapping):
        sequences = sequences.values()
    is_array = hasattr(sequences, "__array__") and getattr(sequences, "ndim", None) == 2
    rows = np.asarray(sequences) if is_array else list(sequences)
    if len(rows) == 0:
        raise ParameterError(parameter, "is empty: pass at least one sequence")
    check_limit(f"the row count of {parameter}", len(rows), MAX_SEQUENCE_COUNT)
    try:
        if isinstance(rows, list):
            check_equal_lengths(rows)
        if len(rows[0]) == 0:
            raise ParameterError(parameter, "has 0 columns: pass at least one")
        if isinstance(rows[0][0], str):
            strings = [_join_symbols(row, parameter) for row in rows]
            check_equal_lengths(strings)
            return strings
    except TypeError as error:
        raise ParameterError(
            parameter, f"must have only strings or only rows of integers: {error}"
        ) from error
    return _check_integer_rows(np.asarray(rows), parameter)


def _join_symbols(row: Collection[str], parameter: str) -> str:
    """Return `row` as a string. Its cells are single characters, unless it has only one cell."""
    if isinstance(row, str):
        return row
    text = "".join(row)
    if len(row) > 1 and set(map(len, row)) != {1}:
        symbol = next(str(cell) for cell in row if len(cell) != 1)
        raise ParameterError(
            parameter,
            f"has the symbol {symbol!r}, expected one character: encode the symbols as integers",
        )
    return text


def _check_integer_rows(rows: np.ndarray, parameter: str) -> np.ndarray:
    if rows.ndim != 2 or rows.dtype.kind not in "biuf":
        raise ParameterError(
            parameter,
            f"has shape {rows.shape} and dtype {rows.dtype}, expected integers of shape "
            "(n_sequences, n_columns)",
        )
    is_valid = (rows >= 0) & (rows < MAX_SYMBOL_COUNT)
    if rows.dtype.kind == "f":
        is_valid &= rows == np.floor(rows)
    if not is_valid.all():
        row, column = np.argwhere(~is_valid)[0]
        raise ParameterError(
            parameter,
            f"has the value {rows[row, column]} in row {row}, column {column}, expected an "
            f"integer from 0 to {MAX_SYMBOL_COUNT - 1}",
        )
    return rows


@dataclass(frozen=True)
class SequenceEncoding:
    """The meaning of the states of a fitted model."""

    column_count: int
    state_count: int
    #: The symbol of each state, or None if the sequences are integers.
    alphabet: str | None = None
    #: The key in `MOLECULES` by which text is normalized, or None if every character is literal.
    molecule: str | None = None

    def __post_init__(self) -> None:
        if self.molecule is not None:
            check_choice("molecule", self.molecule, MOLECULES)
        check_limit("the symbol count of sequences", self.state_count, MAX_SYMBOL_COUNT)
        if self.alphabet is not None and len(self.alphabet) != self.state_count:
            raise ValueError(f"alphabet is {self.alphabet!r}, expected {self.state_count} symbols")
        unit_count = self.column_count * self.state_count
        check_limit("the column count times the symbol count", unit_count, MAX_UNIT_COUNT)

    @classmethod
    def from_alignment(cls, alignment: Alignment) -> SequenceEncoding:
        """Return the encoding of the whole alphabet of `alignment`."""
        alphabet = alignment.alphabet
        return cls(len(alignment[0]), len(alphabet), alphabet, alignment.molecule)

    @classmethod
    def from_rows(cls, rows: Rows) -> SequenceEncoding:
        """Return the encoding of the symbols that occur, or of the integers up to the largest."""
        if isinstance(rows, np.ndarray):
            return cls(rows.shape[1], int(rows.max()) + 1)
        counts = count_symbols(rows)
        molecule = detect_molecule(counts)
        symbols = set(molecule.normalize_sequences(list(counts)))
        ambiguous_count = sum(
            count
            for symbol, count in counts.items()
            if symbol.upper() in molecule.ambiguous_residues
        )
        is_standard = symbols <= set(molecule.alphabet)
        if is_standard and ambiguous_count <= _MAX_AMBIGUOUS_FRACTION * sum(counts.values()):
            return cls(len(rows[0]), len(symbols), "".join(sorted(symbols)), molecule.name)
        return cls(len(rows[0]), len(counts), "".join(counts))

    @property
    def symbols(self) -> list[str] | list[int]:
        """The caller's name of each state."""
        return list(range(self.state_count)) if self.alphabet is None else list(self.alphabet)

    @property
    def residue_states(self) -> np.ndarray:
        """The states other than the gap."""
        return np.flatnonzero([symbol != GAP for symbol in self.symbols])

    def encode_rows(self, rows: Rows, parameter: str) -> np.ndarray:
        """Return the uint8 states of `rows`. Integers are states in any encoding."""
        if len(rows[0]) != self.column_count:
            raise ParameterError(
                parameter,
                f"has {len(rows[0])} columns, expected {self.column_count}: align it to the "
                "training sequences",
            )
        if isinstance(rows, np.ndarray):
            states = rows.astype(np.uint8, order="C")
        else:
            states = self._encode_text(rows, parameter)
        if states.max() >= self.state_count:
            row, column = np.argwhere(states >= self.state_count)[0]
            raise ParameterError(
                parameter,
                f"has the symbol '{rows[row][column]}' in row {row}, column {column}, expected "
                f"one of {self.alphabet or f'0 to {self.state_count - 1}'}",
            )
        return states

    def encode_given(self, given: Any) -> Any:
        """Return the argument of `given=`, with the symbols in a mapping replaced by states."""
        if not isinstance(given, Mapping):
            return given
        state_by_symbol = {symbol: state for state, symbol in enumerate(self.symbols)}
        for column, value in given.items():
            if isinstance(value, str) and value not in state_by_symbol:
                raise ParameterError(
                    "given", f"maps {column!r} to {value!r}, expected one of {self.symbols}"
                )
        return {
            column: state_by_symbol[value] if isinstance(value, str) else value
            for column, value in given.items()
        }

    def decode_states(self, states: np.ndarray) -> Rows:
        """Return strings, or int64 states if the encoding has no alphabet."""
        if self.alphabet is None:
            return states.astype(np.int64)
        symbols = np.array(list(self.alphabet))[states]
        return symbols.view(f"U{self.column_count}").ravel().tolist()

    def _encode_text(self, rows: list[str], parameter: str) -> np.ndarray:
        if self.alphabet is None:
            raise ParameterError(parameter, "is text, but the model was fitted to integers")
        if self.molecule is not None:
            rows = MOLECULES[self.molecule].normalize_sequences(rows)
        code_points = list(map(ord, self.alphabet))
        # All code points above those of the alphabet are clipped to the last entry.
        state_table = np.full(max(code_points) + 2, _UNKNOWN_STATE, np.uint8)
        state_table[code_points] = np.arange(self.state_count)
        chunks = [state_table.take(chunk, mode="clip") for chunk in iterate_code_points(rows)]
        return np.concatenate(chunks).reshape(len(rows), self.column_count)
