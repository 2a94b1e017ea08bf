"""A 10 × 10 room with a wall from (4.5, 0) to (5.5, 7), which no single action can cross."""

import numpy as np


def is_free(positions):
    is_in_room = (np.abs(positions - 5) < 5).all(-1)
    is_in_wall = (np.abs(positions[..., 0] - 5) < 0.5) & (positions[..., 1] < 7)
    return is_in_room & ~is_in_wall


def apply_actions(positions, actions):
    """Return the next positions. An action that would end in a wall has no effect."""
    return np.where(is_free(positions + actions)[..., None], positions + actions, positions)


def draw_transitions(count, seed=0):
    """Return `count` random transitions, as the keyword arguments of `JEPA.fit`."""
    rng = np.random.default_rng(seed)
    positions = rng.uniform(0, 10, (2 * count, 2))
    actions = rng.uniform(-1, 1, (count, 2))
    positions = positions[is_free(positions)][:count]
    return {"X": positions, "actions": actions, "next_states": apply_actions(positions, actions)}
