"""Bit-packed binary patterns, for fast Hamming distances."""

import math

import numpy as np

from conca.hopfield.results import Matches
from conca.kernels.hopfield.dense import compute_hamming_distances


def pack_bits(mask: np.ndarray) -> np.ndarray:
    """Pack boolean rows into uint64 words, with column i in bit i % 64 of word i // 64."""
    row_count, bit_count = mask.shape
    packed_bytes = np.zeros((row_count, 8 * math.ceil(bit_count / 64)), np.uint8)
    packed_bytes[:, : math.ceil(bit_count / 8)] = np.packbits(mask, axis=1, bitorder="little")
    return packed_bytes.view("<u8")


def unpack_spins(words: np.ndarray, cell_count: int) -> np.ndarray:
    """Invert `pack_bits`, returning int8 spins of shape (row_count, cell_count)."""
    bits = np.unpackbits(words.view(np.uint8), axis=1, count=cell_count, bitorder="little")
    return 2 * bits.view(np.int8) - 1


class PackedPatterns:
    """Spin patterns stored as `words`, an array of shape (word_count, pattern_count)."""

    def __init__(self, patterns: np.ndarray) -> None:
        self.pattern_count, self.cell_count = patterns.shape
        self.words = np.ascontiguousarray(pack_bits(patterns > 0).T)

    def compute_distances(self, rows: np.ndarray) -> np.ndarray:
        """Return Hamming distances (row_count, pattern_count), ignoring unknown (0) cells."""
        distances = np.empty((len(rows), self.pattern_count), np.int32)
        compute_hamming_distances(self.words, pack_bits(rows > 0), pack_bits(rows != 0), distances)
        return distances

    def match_rows(self, rows: np.ndarray) -> Matches:
        """Match each row to an equal pattern, else an inverted one, else the nearest one."""
        distances = self.compute_distances(rows)
        min_distances = distances.min(axis=1)
        is_recalled = min_distances == 0
        is_inverted = (distances.max(axis=1) == self.cell_count) & ~is_recalled
        outcomes = np.where(is_recalled, "recalled", "spurious")
        return Matches(
            outcome=np.where(is_inverted, "inverted", outcomes),
            pattern=np.where(is_inverted, distances.argmax(axis=1), distances.argmin(axis=1)),
            distance=np.where(is_inverted, 0, min_distances),
        )
