"""`Network`: the fitted part of a memory, which operates on flat rows."""

from abc import ABC, abstractmethod

import numpy as np

from conca.hopfield.dynamics import RecallOptions, UpdateBatch, Updates
from conca.hopfield.results import Matches

MAX_BATCH_SIZE = 256


class Network(ABC):
    """Stored patterns with an energy function and an update rule that never increases it.

    Every `rows` argument has shape (row_count, cell_count), in the format of `encoding.py`.

    Parameters
    ----------
    patterns : ndarray of shape (pattern_count, cell_count)
    batch_size : int
        Rows per batch, which is clipped to [1, MAX_BATCH_SIZE]. Cancellation is checked between
        updates, so one update of a batch must be short.
    """

    #: Whether the initial values of unknown cells already minimize the energy over those cells.
    has_exact_initialization = False

    def __init__(self, patterns: np.ndarray, batch_size: int) -> None:
        self.patterns = patterns
        self.pattern_count, self.cell_count = patterns.shape
        self.batch_size = min(MAX_BATCH_SIZE, max(1, batch_size))

    @abstractmethod
    def initialize_unknown_cells(self, rows: np.ndarray, unknown_mask: np.ndarray) -> None:
        """Set the cells in `unknown_mask` to estimates from the known cells, in place."""

    @abstractmethod
    def iterate_updates(self, batch: UpdateBatch) -> Updates:
        """Update the active rows of `batch` once per iteration, indefinitely."""

    @abstractmethod
    def compute_batch_energies(self, rows: np.ndarray) -> np.ndarray:
        """Return the float64 energy of each of at most `batch_size` rows."""

    @abstractmethod
    def match_batch(self, rows: np.ndarray) -> Matches:
        """Match each of at most `batch_size` rows to the stored patterns."""

    @abstractmethod
    def create_stability_hint(self) -> str:
        """Return the `hint_template` of an `UnstablePatternWarning`."""

    def validate_options(self, options: RecallOptions) -> RecallOptions:
        """Return the options to run with, or raise `ValueError` if they are unsupported."""
        return options

    def retrieve_directly(self, rows: np.ndarray, unknown_mask: np.ndarray) -> np.ndarray:
        """Replace each partial cue by its final state, if that has a closed form.

        Returns the mask of the replaced rows.
        """
        return np.zeros(len(rows), bool)

    def create_batch_slices(self, row_count: int) -> list[slice]:
        """Split `row_count` rows into batches. Zero rows give one empty batch."""
        starts = range(0, max(row_count, 1), self.batch_size)
        return [slice(start, start + self.batch_size) for start in starts]

    def compute_energies(self, rows: np.ndarray) -> np.ndarray:
        """Return the float64 energy of each row."""
        batches = self.create_batch_slices(len(rows))
        return np.concatenate([self.compute_batch_energies(rows[batch]) for batch in batches])

    def match_patterns(self, rows: np.ndarray) -> Matches:
        """Match each row to the stored patterns."""
        matches = [self.match_batch(rows[batch]) for batch in self.create_batch_slices(len(rows))]
        return Matches(*(np.concatenate(fields) for fields in zip(*matches, strict=True)))
