"""Attention over many real patterns, computed in tiles so that memory use stays bounded.

The similarity of a cue x to a pattern ξ is x·ξ or -½|x - ξ|². A *score* is the similarity up to an
additive constant per cue, which affects neither argmax nor softmax. In both cases the scores are a
matrix product plus one term per pattern.

Cues have shape (cue_count, cell_count). A `known_mask` of that shape restricts each similarity to
the cue's known cells; None means all cells.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched
from typing import NamedTuple

import numpy as np

# Softmax exponents are clipped here, because smaller weights would be slow denormal numbers.
_MIN_EXPONENT = -50.0
# Larger queries could overflow a float32 matrix product.
_MAX_FLOAT32_QUERY = 1e15


@dataclass(frozen=True)
class TilingConfig:
    """Sizes of the temporary arrays. The values are heuristic."""

    #: Scores per tile, small enough to stay in the CPU cache between passes.
    scores_per_tile: int = 2**19
    #: Tiles that the softmax buffers. The buffer is also never larger than the patterns.
    max_buffered_tiles: int = 64
    #: Pattern cells per chunk, wherever a temporary copy of patterns is needed.
    cells_per_chunk: int = 2**21


TILING_CONFIG = TilingConfig()


class _Tile(NamedTuple):
    #: The index of the tile's first pattern.
    start: int
    #: Shape (cue_count, tile_size).
    scores: np.ndarray
    #: The maximum of each row of `scores`.
    max_scores: np.ndarray


class _SoftmaxSums(NamedTuple):
    #: Each cue's maximum score.
    max_scores: np.ndarray
    #: Each cue's sum of the weights exp(beta * (score - max_score)).
    normalizers: np.ndarray
    #: Each cue's weighted sum of patterns, or None if it was not requested.
    weighted_patterns: np.ndarray | None


def compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    """Return the squared Euclidean norm of each row, in float64."""
    return np.einsum("ni,ni->n", rows, rows, dtype=np.float64)


class Attention:
    """Hard and soft attention with `patterns` as both keys and values.

    Attributes
    ----------
    rms_radius : float
        Root mean square distance of the patterns from their mean.
    norm_bound : float
        Upper bound on the norm of a pattern.
    """

    def __init__(self, patterns: np.ndarray, *, uses_dot_product: bool) -> None:
        self.patterns = patterns
        self.uses_dot_product = uses_dot_product
        self._chunk_size = max(1, TILING_CONFIG.cells_per_chunk // patterns.shape[1])
        # Distances are computed about the mean, since a common offset would cause cancellation.
        self._mean = patterns.mean(axis=0, dtype=np.float64).astype(patterns.dtype)
        self._squared_radii = np.concatenate(
            [compute_squared_norms(chunk - self._mean) for chunk in self.iterate_chunks()]
        )
        self._max_squared_radius = float(self._squared_radii.max())
        mean_norm = np.sqrt(compute_squared_norms(self._mean[None])[0])
        self.rms_radius = float(np.sqrt(self._squared_radii.mean()))
        self.norm_bound = float(np.sqrt(self._max_squared_radius) + mean_norm)

    @cached_property
    def _is_column_varying(self) -> np.ndarray:
        return self.patterns.min(axis=0) < self.patterns.max(axis=0)

    def iterate_chunks(self) -> Iterator[np.ndarray]:
        """Yield consecutive views of `patterns` that are small enough to copy."""
        for start in range(0, len(self.patterns), self._chunk_size):
            yield self.patterns[start : start + self._chunk_size]

    def compute_exact_similarities(
        self, cues: np.ndarray, pattern_indices: np.ndarray, known_mask: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the similarity of cue i to pattern `pattern_indices[i]`, without cancellation."""
        patterns = self.patterns[pattern_indices]
        terms = cues * patterns if self.uses_dot_product else np.square(cues - patterns) / -2
        if known_mask is not None:
            terms *= known_mask
        return terms.sum(axis=1)

    def find_most_similar(
        self, cues: np.ndarray, known_mask: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the index of each cue's most similar pattern. Ties go to the lowest index.

        The matrix product only selects candidates: the patterns whose score is within its rounding
        error of the maximum. Those are compared by their exact similarities.
        """
        queries = self._create_queries(cues, known_mask)
        dtype = self._select_score_dtype(queries)
        relative_error = np.finfo(dtype).eps * (4 + np.sqrt(cues.shape[1]))
        query_norms = np.sqrt(compute_squared_norms(queries))
        error_bounds = relative_error * (query_norms * self.norm_bound + self._max_squared_radius)

        max_scores = np.full(len(cues), -np.inf)
        best_similarities = np.full(len(cues), -np.inf)
        best_indices = np.zeros(len(cues), np.intp)
        for tile in self._iterate_tiles(queries, known_mask, dtype):
            np.maximum(max_scores, tile.max_scores, out=max_scores)
            candidates = self._iterate_candidates(tile, max_scores - error_bounds)
            for cue_indices, pattern_indices in candidates:
                candidate_mask = None if known_mask is None else known_mask[cue_indices]
                similarities = self.compute_exact_similarities(
                    cues[cue_indices], pattern_indices, candidate_mask
                )
                best = _find_group_maxima(similarities, cue_indices)
                improved = best[similarities[best] > best_similarities[cue_indices[best]]]
                best_similarities[cue_indices[improved]] = similarities[improved]
                best_indices[cue_indices[improved]] = pattern_indices[improved]
        return best_indices

    def compute_attention(
        self, cues: np.ndarray, beta: float, known_mask: np.ndarray | None = None
    ) -> np.ndarray:
        """Return softmax(beta * similarities) @ patterns, shaped like `cues`."""
        sums = self._accumulate_softmax(cues, known_mask, beta, include_patterns=True)
        assert sums.weighted_patterns is not None
        return sums.weighted_patterns / sums.normalizers[:, None]

    def compute_smooth_maximum(self, cues: np.ndarray, beta: float) -> np.ndarray:
        """Return log Σ exp(beta * similarity) / beta for each cue, in float64."""
        sums = self._accumulate_softmax(cues, None, beta, include_patterns=False)
        max_similarities = sums.max_scores
        if not self.uses_dot_product:  # Subtract the per-cue constant that the scores omit.
            queries = self._create_queries(cues, None)
            offsets = queries @ self._mean + compute_squared_norms(queries) / 2
            max_similarities = max_similarities - offsets
        return max_similarities + np.log(sums.normalizers) / beta

    def _create_queries(self, cues: np.ndarray, known_mask: np.ndarray | None) -> np.ndarray:
        """Return the left operand of the matrix product, with 0 in unknown cells."""
        queries = cues if self.uses_dot_product else cues - self._mean
        return queries if known_mask is None else queries * known_mask

    def _select_score_dtype(self, queries: np.ndarray) -> np.dtype:
        may_overflow = np.abs(queries).max(initial=0) > _MAX_FLOAT32_QUERY
        return np.dtype(np.float64) if may_overflow else self.patterns.dtype

    def _iterate_tiles(
        self,
        queries: np.ndarray,
        known_mask: np.ndarray | None,
        dtype: np.dtype,
        buffered_tile_count: int = 1,
    ) -> Iterator[_Tile]:
        """Yield the scores of consecutive patterns.

        The scores are views of a ring buffer, so only the last `buffered_tile_count` are valid.
        """
        queries = queries.astype(dtype)
        cue_count = len(queries)
        pattern_count = len(self.patterns)
        tile_size = max(1, TILING_CONFIG.scores_per_tile // max(cue_count, 1))
        if known_mask is not None or dtype != self.patterns.dtype:  # Each tile will be copied.
            tile_size = min(tile_size, self._chunk_size)
        if known_mask is not None:
            # A cell that is equal in all patterns adds a constant to each cue's scores.
            is_column_used = known_mask.any(axis=0) & self._is_column_varying
            queries = queries[:, is_column_used]
            known_mask = known_mask[:, is_column_used]
            # If all cues know the same cells, one row of the mask is broadcast to all of them.
            cell_weights = (known_mask[:1] if known_mask.all() else known_mask).astype(dtype)

        buffered_pattern_count = buffered_tile_count * tile_size
        buffer = np.empty(cue_count * min(buffered_pattern_count, pattern_count), dtype)
        for start in range(0, pattern_count, tile_size):
            keys = self.patterns[start : start + tile_size]
            if known_mask is not None:
                keys = keys[:, is_column_used]
            offset = cue_count * (start % buffered_pattern_count)
            scores = buffer[offset : offset + cue_count * len(keys)].reshape(cue_count, len(keys))
            np.matmul(queries, keys.T, out=scores)
            if not self.uses_dot_product and known_mask is None:
                scores -= (self._squared_radii[start : start + tile_size] / 2).astype(dtype)
            elif not self.uses_dot_product:
                keys -= self._mean[is_column_used]
                scores -= cell_weights @ np.square(keys, out=keys).T / 2
            yield _Tile(start, scores, scores.max(axis=1))

    def _iterate_candidates(
        self, tile: _Tile, min_scores: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield chunks of (cue indices, pattern indices) whose score reaches the cue's minimum."""
        cue_indices = np.flatnonzero(tile.max_scores >= min_scores)
        thresholds = min_scores[cue_indices, None].astype(tile.scores.dtype)
        flat_indices = np.flatnonzero(tile.scores[cue_indices] >= thresholds)
        for start in range(0, len(flat_indices), self._chunk_size):
            chunk = flat_indices[start : start + self._chunk_size]
            rows, columns = np.divmod(chunk, tile.scores.shape[1])
            yield cue_indices[rows], tile.start + columns

    def _accumulate_softmax(
        self,
        cues: np.ndarray,
        known_mask: np.ndarray | None,
        beta: float,
        *,
        include_patterns: bool,
    ) -> _SoftmaxSums:
        """Run an online softmax over all tiles. Without `include_patterns`, it runs in float64.

        A group of tiles is scored before any is exponentiated. The running maximum is then close
        to the final one, so that `_accumulate_tile` can skip most negligible patterns.
        """
        queries = self._create_queries(cues, known_mask)
        dtype = self._select_score_dtype(queries) if include_patterns else np.dtype(np.float64)
        group_size = self.patterns.size // TILING_CONFIG.scores_per_tile
        group_size = max(1, min(TILING_CONFIG.max_buffered_tiles, group_size))

        max_scores = np.full(len(cues), -np.inf)
        normalizers = np.zeros(len(cues))
        weighted_patterns = np.zeros(cues.shape) if include_patterns else None
        sums = _SoftmaxSums(max_scores, normalizers, weighted_patterns)
        all_tiles = self._iterate_tiles(queries, known_mask, dtype, group_size)
        for tiles in batched(all_tiles, group_size, strict=False):
            new_max_scores = np.max([max_scores, *(tile.max_scores for tile in tiles)], axis=0)
            rescaling = np.exp(beta * (max_scores - new_max_scores))
            max_scores[:] = new_max_scores
            normalizers *= rescaling
            if weighted_patterns is not None:
                weighted_patterns *= rescaling[:, None]
            for tile in tiles:
                self._accumulate_tile(tile, beta, sums)
        return sums

    def _accumulate_tile(self, tile: _Tile, beta: float, sums: _SoftmaxSums) -> None:
        """Add one tile's weights to `sums`, overwriting its scores."""
        limits = np.finfo(tile.scores.dtype)
        # All patterns this far below the maximum score together add less than one rounding error.
        max_score_gap = min(math.log(len(self.patterns) / limits.eps) / beta, float(limits.max))
        is_cue_affected = tile.max_scores >= sums.max_scores - max_score_gap
        if not is_cue_affected.any():
            return
        affected_cues = slice(None) if is_cue_affected.all() else is_cue_affected
        exponents = tile.scores[affected_cues]
        exponents -= sums.max_scores[affected_cues, None].astype(exponents.dtype)

        values = self.patterns[tile.start : tile.start + exponents.shape[1]]
        significant_indices = np.flatnonzero(exponents.max(axis=0) >= -max_score_gap)
        if len(significant_indices) < min(len(values) / 2, self._chunk_size):
            exponents = exponents[:, significant_indices]
            values = values[significant_indices]

        np.maximum(exponents, max(_MIN_EXPONENT / beta, float(limits.min)), out=exponents)
        exponents *= beta
        weights = np.exp(exponents, out=exponents)
        sums.normalizers[affected_cues] += weights.sum(axis=1)
        if sums.weighted_patterns is not None:
            sums.weighted_patterns[affected_cues] += weights @ values


def _find_group_maxima(values: np.ndarray, group_indices: np.ndarray) -> np.ndarray:
    """Return the index in `values` of the first maximum of each group."""
    order = np.lexsort((-values, group_indices))
    is_first_in_group = np.diff(group_indices[order], prepend=-1) > 0
    return order[is_first_in_group]
