"""The neighbors of each sequence within a Hamming distance."""

import numpy as np

from conca.kernels.jit import inline, kernel
from conca.kernels.simd import Vector, convert, load, reduce_sum, splat, store, to_bitmask, where

#: The sequences that one query is compared with at a time.
TILE_SIZE = 64
#: The columns between two checks of whether any sequence of a tile can still be a neighbor.
COLUMNS_PER_CHECK = 16


@inline
def _compute_distances(query: np.ndarray, tile: np.ndarray, max_distance: int) -> Vector:
    """Return the distances to the sequences of `tile`. Those above `max_distance` may be low."""
    distances = splat(0, np.int16, TILE_SIZE)
    for start in range(0, len(query), COLUMNS_PER_CHECK):
        mismatches = splat(COLUMNS_PER_CHECK, np.uint8, TILE_SIZE)
        for offset in range(COLUMNS_PER_CHECK):
            column = np.uint64(start + offset)
            is_match = load(tile, column * np.uint64(TILE_SIZE), TILE_SIZE) == query[column]
            mismatches -= convert(is_match, np.uint8)
        distances += convert(mismatches, np.int16)
        if not to_bitmask(distances <= max_distance):
            break
    return distances


@kernel
def count_neighbors(
    sequences: np.ndarray,
    tile: np.ndarray,
    first_row: int,
    multiplicities: np.ndarray,
    max_distance: int,
    counts: np.ndarray,
) -> None:
    """Add to `counts` the neighbors between a tile and itself, and all earlier `sequences`.

    `tile` is the transpose of the `TILE_SIZE` sequences from `first_row` on. The column count is a
    multiple of `COLUMNS_PER_CHECK`. A sequence counts as often as its entry of `multiplicities`.
    """
    tile_multiplicities = load(multiplicities, first_row, TILE_SIZE)
    for row in range(first_row + TILE_SIZE):
        is_neighbor = _compute_distances(sequences[row], tile, max_distance) <= max_distance
        if to_bitmask(is_neighbor):
            counts[row] += reduce_sum(where(is_neighbor, tile_multiplicities, 0))
            if row < first_row:
                tile_counts = load(counts, first_row, TILE_SIZE)
                increased_counts = tile_counts + multiplicities[row]
                store(counts, first_row, where(is_neighbor, increased_counts, tile_counts))
