"""Hamming distances and sweeps of a dense associative memory, with 64 neurons per uint64 word.

`patterns` has shape (word_count, pattern_count), so that the inner loops vectorize over patterns.
States and masks have shape (cue_count, word_count).
"""

from typing import NamedTuple

import numpy as np

from conca.kernels.jit import inline, kernel

#: Sums that differ by less than this, relative to the magnitude of their terms, count as equal.
TIE_TOLERANCE = 1e-12
# Hamming distance that a pattern may gain on the nearest one before the candidate list is rebuilt.
_CANDIDATE_MARGIN = 8


class Interaction(NamedTuple):
    """The separation function, tabulated by Hamming distance."""

    #: terms[1 + d] is the term of a pattern at distance d, for d from -1 to neuron_count + 1.
    terms: np.ndarray
    #: Whether d is measured relative to the nearest pattern, which keeps exponentials in range.
    is_relative: bool
    #: Patterns whose distance exceeds the minimum by more than this have negligible terms.
    cutoff_distance: int


class SweepWorkspace(NamedTuple):
    """Arrays that the caller allocates for `run_dense_sweep`."""

    #: int32, shape (pattern_count,).
    distances: np.ndarray
    #: uint32, shape (pattern_count,).
    candidate_indices: np.ndarray
    #: Shape (word_count,), with the bit of every neuron set.
    full_mask: np.ndarray


@inline
def _count_bits(word: np.uint64) -> np.uint64:
    """Return the population count. LLVM compiles this idiom to a single instruction."""
    pair_mask = np.uint64(0x5555555555555555)
    nibble_mask = np.uint64(0x3333333333333333)
    word -= (word >> np.uint64(1)) & pair_mask
    word = (word & nibble_mask) + ((word >> np.uint64(2)) & nibble_mask)
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return (word * np.uint64(0x0101010101010101)) >> np.uint64(56)


@inline
def _compute_state_distances(
    patterns: np.ndarray, state: np.ndarray, known_mask: np.ndarray, distances: np.ndarray
) -> None:
    for pattern in range(distances.size):
        distances[pattern] = 0
    for word_index in range(state.size):
        pattern_words = patterns[word_index]
        state_word = state[word_index]
        mask_word = known_mask[word_index]
        if mask_word:
            for pattern in range(distances.size):
                differing_bits = (pattern_words[pattern] ^ state_word) & mask_word
                distances[pattern] += np.int32(_count_bits(differing_bits))


@kernel
def compute_hamming_distances(
    patterns: np.ndarray, states: np.ndarray, known_masks: np.ndarray, distances: np.ndarray
) -> None:
    """Write the distances (cue_count, pattern_count), counted over each state's known neurons."""
    for cue in range(len(states)):
        _compute_state_distances(patterns, states[cue], known_masks[cue], distances[cue])


@inline
def _find_minimum(distances: np.ndarray) -> int:
    minimum = distances[0]
    for index in range(distances.size):
        minimum = min(minimum, distances[index])
    return minimum


@inline
def _select_candidates(
    distances: np.ndarray, max_gap: int, candidate_indices: np.ndarray
) -> tuple[int, int]:
    """Compact the distances within `max_gap` of the minimum to the front, and record their indices.

    Returns the number of candidates and the index of a nearest pattern.
    """
    min_distance = _find_minimum(distances)
    candidate_count = 0
    nearest_pattern = 0
    for pattern in range(distances.size):
        if distances[pattern] <= min_distance + max_gap:
            if distances[pattern] == min_distance:
                nearest_pattern = pattern
            candidate_indices[candidate_count] = pattern
            distances[candidate_count] = distances[pattern]
            candidate_count += 1
    return candidate_count, nearest_pattern


@inline
def _compute_flip_threshold(
    terms: np.ndarray, distances: np.ndarray, is_relative: bool
) -> tuple[float, int]:
    """Return the sum of terms that a flip must exceed, and the offset from distances to `terms`."""
    term_offset = 1 - _find_minimum(distances) if is_relative else 1
    term_sum = 0.0
    magnitude_sum = 0.0
    for distance in distances:
        term = terms[np.uint32(term_offset + distance)]
        term_sum += term
        magnitude_sum += abs(term)
    return term_sum + TIE_TOLERANCE * magnitude_sum, term_offset


@inline
def _compute_distance_delta(
    pattern_word: np.uint64, state_word: np.uint64, bit: np.uint64
) -> np.int64:
    """Return the change (±1) in Hamming distance from flipping `bit` of `state_word`."""
    differing_bit = np.int64(((pattern_word ^ state_word) >> bit) & np.uint64(1))
    return 1 - 2 * differing_bit


@kernel
def run_dense_sweep(
    patterns: np.ndarray,
    interaction: Interaction,
    states: np.ndarray,
    free_masks: np.ndarray,
    order: np.ndarray,
    workspace: SweepWorkspace,
    is_active: np.ndarray,
) -> None:
    """Flip each free neuron in `order` if that increases the sum of the patterns' terms.

    Only active cues are swept, and `is_active` is set to whether a cue changed. The sum runs over
    candidates: the patterns within the cutoff distance, plus a margin, of the nearest one. Other
    patterns gain on the nearest one only through flips away from it, and the candidates are
    selected again when such flips have used up the margin.
    """
    terms, is_relative, cutoff_distance = interaction
    distances, candidate_indices, full_mask = workspace
    for cue in range(len(states)):
        if not is_active[cue]:
            continue
        is_active[cue] = False
        state = states[cue]
        margin = -1
        candidate_count = 0
        nearest_pattern = 0
        term_offset = 0
        threshold = 0.0
        for neuron in order:
            word_index = neuron >> 6
            bit = np.uint64(neuron & 63)
            if not (free_masks[cue, word_index] >> bit) & np.uint64(1):
                continue
            if margin < 0:
                _compute_state_distances(patterns, state, full_mask, distances)
                candidate_count, nearest_pattern = _select_candidates(
                    distances, cutoff_distance + _CANDIDATE_MARGIN, candidate_indices
                )
                threshold, term_offset = _compute_flip_threshold(
                    terms, distances[:candidate_count], is_relative
                )
                # Without a cutoff all patterns are candidates, so the margin must outlast a sweep.
                margin = _CANDIDATE_MARGIN if is_relative else 2 * order.size

            pattern_words = patterns[word_index]
            state_word = state[word_index]
            flipped_sum = 0.0
            for index in range(candidate_count):
                pattern_word = pattern_words[candidate_indices[index]]
                delta = _compute_distance_delta(pattern_word, state_word, bit)
                flipped_sum += terms[np.uint32(term_offset + distances[index] + delta)]

            if flipped_sum > threshold:
                for index in range(candidate_count):
                    pattern_word = pattern_words[candidate_indices[index]]
                    distances[index] += _compute_distance_delta(pattern_word, state_word, bit)
                nearest_word = pattern_words[nearest_pattern]
                margin -= 1 + _compute_distance_delta(nearest_word, state_word, bit)
                state[word_index] ^= np.uint64(1) << bit
                threshold, term_offset = _compute_flip_threshold(
                    terms, distances[:candidate_count], is_relative
                )
                is_active[cue] = True
