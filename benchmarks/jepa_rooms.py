"""Synthetic 2-D navigation environments for JEPA planning.

An action that would intersect a wall or leave the room has no effect.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MAX_EPISODE_STEPS = 100
#: The displacement of each discrete action.
GRID_DIRECTIONS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


class Trajectory(NamedTuple):
    #: Shape (len(actions) + 1, 2).
    positions: np.ndarray
    actions: np.ndarray


class NavigationTask(NamedTuple):
    start: np.ndarray
    goal: np.ndarray


@dataclass
class Room:
    """A rectangle in which an action is a displacement of up to `max_step` along each axis."""

    #: (width, height).
    size: tuple
    #: Rectangles as (left, bottom, right, top).
    walls: list
    max_step: float

    def intersects_wall(self, start, end):
        """Return whether the segment from `start` to `end` touches a wall, by the slab method."""
        wall_corners = np.array(self.walls).reshape(-1, 2, 2)
        direction = np.where(end == start, 1e-12, end - start)
        crossing_times = np.sort((wall_corners - start) / direction, axis=1)
        entry_times = crossing_times[:, 0].max(axis=1).clip(min=0)
        exit_times = crossing_times[:, 1].min(axis=1).clip(max=1)
        return (entry_times <= exit_times).any()

    def apply_action(self, position, action):
        next_position = position + action
        is_inside = (next_position >= 0).all() and (next_position < self.size).all()
        if is_inside and not self.intersects_wall(position, next_position):
            return next_position
        return position

    def observe_positions(self, positions):
        """Return the model's input for each row of `positions`."""
        return positions

    def sample_position(self, rng):
        while True:
            position = rng.uniform(0, self.size)
            if not self.intersects_wall(position, position):
                return position

    def sample_actions(self, action_count, rng):
        return rng.uniform(-self.max_step, self.max_step, (action_count, 2))

    def choose_greedy_action(self, position, goal):
        """Return the action that moves straight toward `goal`, ignoring walls."""
        displacement = goal - position
        return displacement / max(1, np.abs(displacement).max() / self.max_step)

    def simulate_random_walk(self, step_count, rng):
        positions = [self.sample_position(rng)]
        actions = self.sample_actions(step_count, rng)
        for action in actions:
            positions.append(self.apply_action(positions[-1], action))
        return Trajectory(np.array(positions), actions)

    def sample_tasks(self, task_count, rng):
        """Sample tasks longer than two steps: the first half unobstructed, the rest obstructed."""
        count_per_group = task_count // 2
        unobstructed_tasks = []
        obstructed_tasks = []
        while min(len(unobstructed_tasks), len(obstructed_tasks)) < count_per_group:
            task = NavigationTask(self.sample_position(rng), self.sample_position(rng))
            if np.linalg.norm(task.goal - task.start) <= 2 * self.max_step:
                continue
            if self.intersects_wall(task.start, task.goal):
                obstructed_tasks.append(task)
            else:
                unobstructed_tasks.append(task)
        return unobstructed_tasks[:count_per_group] + obstructed_tasks[:count_per_group]

    def run_episode(self, policy, task):
        """Return the steps that `policy(position, goal)` needs to reach the goal, or infinity."""
        position = task.start
        for step_count in range(1, MAX_EPISODE_STEPS + 1):
            position = self.apply_action(position, policy(position, task.goal))
            is_near_goal = np.linalg.norm(task.goal - position) < self.max_step / 2
            if is_near_goal and not self.intersects_wall(position, task.goal):
                return step_count
        return np.inf


class RescaledRoom(Room):
    """Observations are scaled and shifted per axis, and actions are uniform on a disk."""

    def observe_positions(self, positions):
        return positions * [1000, 0.3] + [5e6, -40]

    def sample_actions(self, action_count, rng):
        directions = np.exp(2j * np.pi * rng.random(action_count))
        displacements = directions * self.max_step * np.sqrt(rng.random(action_count))
        return np.stack([displacements.real, displacements.imag], axis=1)


class ImageRoom(Room):
    """Observations are 16 × 16 images of a Gaussian blob at the position."""

    def observe_positions(self, positions):
        profiles = np.exp(-((positions[:, :, None] * 15 - np.arange(16)) ** 2) / 3)
        return (255 * profiles[:, 1, :, None] * profiles[:, 0, None]).astype(np.uint8)


class GridRoom(Room):
    """Positions are integers, and an action is an index into `GRID_DIRECTIONS`."""

    def apply_action(self, position, action):
        return super().apply_action(position, GRID_DIRECTIONS[action])

    def sample_position(self, rng):
        return rng.integers(self.size)

    def sample_actions(self, action_count, rng):
        return rng.integers(len(GRID_DIRECTIONS), size=action_count)

    def choose_greedy_action(self, position, goal):
        return (GRID_DIRECTIONS @ (goal - position)).argmax()


ROOMS = {
    "gap": Room((1, 1), [(0.48, 0, 0.52, 0.75)], 0.08),
    "door": RescaledRoom((30, 18), [(0, 7, 19, 7.1), (23, 7, 30, 7.1)], 2.5),
    "zigzag": Room((12, 8), [(3.9, 0, 4.1, 6), (7.9, 2, 8.1, 8)], 0.8),
    "tiles": GridRoom((11, 9), [(4.4, -1, 4.6, 1.5), (4.4, 2.5, 4.6, 9), (4.5, 5.4, 8.5, 5.6)], 1),
    "images": ImageRoom((1, 1), [(0.25, 0.48, 1, 0.52)], 0.1),
}
