"""Exact inference by enumeration. States are identified by their index in the enumeration."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conca.inference.protocols import ConditionedModel, SupportsEnumeration
from conca.runtime.progress import track_items
from conca.utils.exceptions import ParameterError
from conca.utils.numerics import logsumexp, softmax

MAX_ENUMERATION_COST = 600.0


def check_enumeration_cost(cost: float) -> None:
    """Reject `method="exact"` if its estimated cost exceeds `MAX_ENUMERATION_COST`."""
    if cost > MAX_ENUMERATION_COST:
        raise ParameterError(
            "method",
            f"'exact' is not feasible: the model is too large to enumerate within the limit of "
            f"{MAX_ENUMERATION_COST:.0f} s. Use 'auto'",
        )


def select_enumeration(
    model: ConditionedModel, method: str, temperature: float, max_auto_cost: float
) -> SupportsEnumeration | None:
    """Return `model` if `method` is "exact", or "auto" and enumeration is below `max_auto_cost`."""
    if method not in ("auto", "exact"):
        return None
    enumerable = model if isinstance(model, SupportsEnumeration) else None
    cost = math.inf if enumerable is None else enumerable.estimate_enumeration_cost(temperature)
    if method == "exact":
        check_enumeration_cost(cost)
        return enumerable
    return enumerable if cost < max_auto_cost else None


def decode_spins(state_indices: np.ndarray, spin_count: int) -> np.ndarray:
    """Return int8 rows of ±1, in which spin i is -1 where bit i of the state's index is set."""
    bits = (state_indices[:, None] >> np.arange(spin_count)) & 1
    return 1 - 2 * bits.astype(np.int8)


def draw_indices(
    log_weights: np.ndarray, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw indices independently, with probability proportional to exp(log_weights)."""
    return rng.choice(len(log_weights), sample_count, p=softmax(log_weights))


@dataclass(frozen=True)
class BlockEnumeration:
    """A distribution over `block_count` equal blocks of states, with one block in memory."""

    block_count: int
    #: Maps a block index to the unnormalized log probabilities of the block's states.
    compute_log_weights: Callable[[int], np.ndarray]

    def compute_log_z(self) -> float:
        return float(logsumexp(self._compute_block_log_masses()))

    def draw_state_indices(self, sample_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw independent state indices: first a count for each block, then within the blocks."""
        counts = rng.multinomial(sample_count, softmax(self._compute_block_log_masses()))
        state_indices = []
        for block_index in np.flatnonzero(counts).tolist():
            log_weights = self.compute_log_weights(block_index)
            offsets = draw_indices(log_weights, counts[block_index], rng)
            state_indices.append(block_index * len(log_weights) + offsets)
        return rng.permutation(np.concatenate(state_indices))

    def _compute_block_log_masses(self) -> np.ndarray:
        with track_items("summing over all states", range(self.block_count)) as block_indices:
            return np.array([logsumexp(self.compute_log_weights(i)) for i in block_indices])
