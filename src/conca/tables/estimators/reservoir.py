"""A uniform random sample of a stream of rows, in bounded memory."""

from typing import NamedTuple

import numpy as np
import pandas as pd

MAX_CELL_COUNT = 5_000_000
MAX_ROW_COUNT = 500_000

#: The index label of a synthetic row, which has no position in the stream.
SYNTHETIC_POSITION = -1

#: The buffer is compacted when it exceeds this multiple of the capacity, to amortize the cost.
_MAX_BUFFER_RATIO = 1.25


class _KeyedRows(NamedTuple):
    """Rows, indexed by their position in the stream, with their sampling keys."""

    frame: pd.DataFrame
    keys: np.ndarray


class Reservoir:
    """Bottom-k sampling: each row gets a uniform random key, and the smallest keys are retained.

    The sample depends neither on the order of the rows nor on the boundaries between chunks.

    Attributes
    ----------
    columns : pandas.Index
        The labels that every chunk must have.
    capacity : int
        The maximum number of rows in the sample.
    seen_row_count : int
        The number of rows in the stream so far.
    """

    def __init__(self, columns: pd.Index, rng: np.random.Generator) -> None:
        self.columns = columns
        self.capacity = min(MAX_ROW_COUNT, MAX_CELL_COUNT // max(1, len(columns)))
        self.seen_row_count = 0
        self._rng = rng
        self._key_threshold = 1.0
        self._buffer: list[_KeyedRows] = []
        self._buffered_row_count = 0

    def add_rows(self, frame: pd.DataFrame) -> None:
        """Append the rows of `frame` to the stream."""
        self._check_columns(frame)
        positions = self.seen_row_count + np.arange(len(frame))
        self.seen_row_count += len(frame)
        self._buffer_rows(frame, positions, self._rng.random(len(frame)))

    def add_synthetic_rows(self, frame: pd.DataFrame, represented_count: int) -> None:
        """Append `represented_count` rows to the stream, of which `frame` is a uniform sample."""
        self._check_columns(frame)
        self.seen_row_count += represented_count
        # The keys are distributed approximately as the smallest of `represented_count` keys.
        keys = self._rng.random(len(frame)) * (len(frame) / represented_count)
        self._buffer_rows(frame, np.full(len(frame), SYNTHETIC_POSITION), keys)

    def get_sample(self) -> pd.DataFrame:
        """Return the sample in stream order, indexed by position or `SYNTHETIC_POSITION`."""
        if not self._buffer:
            return pd.DataFrame(columns=self.columns)
        self._compact_buffer()
        return self._buffer[0].frame

    def _check_columns(self, frame: pd.DataFrame) -> None:
        """Raise a ValueError unless `frame` has the labels in `columns`, in any order."""
        mismatched_labels = self.columns.symmetric_difference(frame.columns, sort=False).tolist()
        if mismatched_labels:
            label = mismatched_labels[0]
            location = "this chunk" if label in frame.columns else "the earlier rows"
            raise ValueError(
                f"column {label!r} is only in {location}: all chunks must have the same columns"
            )

    def _buffer_rows(self, frame: pd.DataFrame, positions: np.ndarray, keys: np.ndarray) -> None:
        """Copy the rows of `frame` whose `keys` are below the threshold to the buffer."""
        retained = np.flatnonzero(keys < self._key_threshold)
        if len(retained) == 0:
            return
        rows = frame.iloc[retained][self.columns].set_axis(positions[retained]).copy()
        self._buffer.append(_KeyedRows(rows, keys[retained]))
        self._buffered_row_count += len(retained)
        if self._buffered_row_count > _MAX_BUFFER_RATIO * self.capacity:
            self._compact_buffer()

    def _compact_buffer(self) -> None:
        """Merge the buffer into one frame with the `capacity` smallest keys."""
        frame = pd.concat([part.frame for part in self._buffer])
        keys = np.concatenate([part.keys for part in self._buffer])
        if len(keys) > self.capacity:
            self._key_threshold = np.partition(keys, self.capacity)[self.capacity]
            is_retained = keys < self._key_threshold
            frame = frame[is_retained]
            keys = keys[is_retained]
        self._buffer = [_KeyedRows(frame, keys)]
        self._buffered_row_count = len(keys)
