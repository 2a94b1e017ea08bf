"""Tests of string cells by their first and last bytes, which take a fraction of a full scan."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from conca.tables.schema.format_inference import get_sample_step
from conca.tables.schema.value_format import (
    NUMERIC_NA_VALUES,
    get_text_offsets,
    join_texts,
    match_tokens,
)

_MAX_NA_LENGTH = max(len(token.encode()) for token in NUMERIC_NA_VALUES)
_IS_NA_FIRST_BYTE = np.isin(
    np.arange(256), [token.encode()[0] for token in NUMERIC_NA_VALUES if token]
)
_IS_NA_LAST_BYTE = np.isin(
    np.arange(256), [token.encode()[-1] for token in NUMERIC_NA_VALUES if token]
)


class CellBytes:
    """The UTF-8 `content` of the string array `cells`, and the byte count of each cell.

    For a cell that is too short, `first`, `second` and `last` hold a byte of another cell.
    """

    def __init__(self, cells: pa.Array) -> None:
        offsets = get_text_offsets(cells)
        self.cells = cells
        self.content = join_texts(cells)
        self.lengths = offsets[1:] - offsets[:-1]
        self._starts = np.subtract(offsets, offsets[0], dtype=np.intp)
        self._bytes = np.frombuffer(self.content or b"0", np.uint8)

    @cached_property
    def first(self) -> np.ndarray:
        """The first byte of each cell."""
        return self._bytes.take(self._starts[:-1], mode="clip")

    @property
    def second(self) -> np.ndarray:
        """The second byte of each cell."""
        return self._bytes.take(self._starts[:-1] + 1, mode="clip")

    @cached_property
    def last(self) -> np.ndarray:
        """The last byte of each cell."""
        return self._bytes.take(self._starts[1:] - 1, mode="clip")

    def draw_sample(self) -> list[str]:
        """Return a few evenly spaced cells, as `format_inference.draw_sample` does but faster."""
        step = get_sample_step(len(self.cells))
        bounds = zip(self._starts[:-1:step].tolist(), self._starts[1::step].tolist(), strict=True)
        return [self.content[start:end].decode() for start, end in bounds]

    def strip_whitespace(self) -> CellBytes:
        """Return these cells without leading and trailing whitespace."""
        # As int8, the bytes of non-ASCII characters, such as a no-break space, are negative.
        edge_bytes = (self.first.view(np.int8), self.last.view(np.int8))
        if all(edges.min(initial=ord("0")) > ord(" ") for edges in edge_bytes):
            return self
        return CellBytes(pc.utf8_trim_whitespace(self.cells))

    def find_na_cells(self) -> np.ndarray:
        """Return a mask of the cells that are in `NUMERIC_NA_VALUES`."""
        is_na = self.lengths == 0
        is_candidate = (self.lengths <= _MAX_NA_LENGTH) & ~is_na
        if is_candidate.any():
            is_candidate &= _IS_NA_FIRST_BYTE.take(self.first) & _IS_NA_LAST_BYTE.take(self.last)
            indices = np.flatnonzero(is_candidate)
            if len(indices) > 0:
                is_na[indices] = match_tokens(self.cells.take(indices), NUMERIC_NA_VALUES)
        return is_na


def mask_cells(cells: pa.Array, is_valid: np.ndarray) -> pa.Array:
    """Return the strings `cells` with nulls where `is_valid` is false, sharing their buffers."""
    validity = np.packbits(
        np.concatenate([np.zeros(cells.offset, bool), is_valid]), bitorder="little"
    )
    buffers = [pa.py_buffer(validity), *cells.buffers()[1:]]
    return pa.Array.from_buffers(cells.type, len(cells), buffers, offset=cells.offset)
