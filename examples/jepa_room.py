"""Train a JEPA on a random walk in a room, and plan paths around its wall."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

from conca.neural import JEPA

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train too briefly to plan well")
parser.add_argument("--out", default="jepa_room.png")
arguments = parser.parse_args()
transition_count = 500 if arguments.quick else 20_000
max_path_length = 3 if arguments.quick else 50


def apply_action(position, action):
    """Return the next position in a 10 × 10 room. A blocked action has no effect."""
    x, y = (position + np.linspace(0, 1, 11)[:, None] * action).T
    is_in_wall = (abs(x - 5) < 0.2) & (y < 7.5)
    is_outside = (abs(x - 5) > 5) | (abs(y - 5) > 5)
    return position if (is_in_wall | is_outside).any() else position + action


actions = np.random.default_rng(0).uniform(-1, 1, (transition_count, 2))
random_walk = [np.array([1.0, 1.0])]
for action in actions:
    random_walk.append(apply_action(random_walk[-1], action))
positions = np.array(random_walk)

model = JEPA(n_steps=10 if arguments.quick else None, random_state=0)
model.fit(positions[:-1], actions=actions, next_states=positions[1:])

# Model predictive control: apply the first action of each plan, and then plan again.
goal = np.array([6.5, 1.5])
paths = []
for start in [4, 1], [1, 4], [1, 9], [9, 8]:
    path = [np.array(start, float)]
    while np.linalg.norm(path[-1] - goal) > 0.4 and len(path) < max_path_length:
        path.append(apply_action(path[-1], model.plan(path[-1], goal)[0]))
    print(f"from {start}: at {path[-1].round(1)} after {len(path) - 1} steps")
    paths.append(np.array(path))

embeddings = model.transform(positions)
goal_distances = np.linalg.norm(embeddings - model.transform([goal]), axis=1)
# `eigh` sorts the eigenvalues in ascending order.
principal_axes = np.linalg.eigh(np.cov(embeddings.T)).eigenvectors[:, [-1, -2]]
projections = {
    "the room, by learned distance to the goal": lambda points: points,
    "the embedding, on its principal axes": lambda points: model.transform(points) @ principal_axes,
}
figure, axes = plt.subplots(1, 2, figsize=(10, 5), layout="constrained")
for ax, (title, project_points) in zip(axes, projections.items(), strict=True):
    ax.scatter(*project_points(positions).T, c=goal_distances, s=6, cmap="Blues_r", linewidths=0)
    for path in paths:
        ax.plot(*project_points(path).T, ".-", color="tab:orange")
    ax.plot(*project_points(goal[None]).T, "*", color="tab:red", markersize=16)
    ax.set(title=title, xticks=[], yticks=[])
axes[0].fill_between([4.8, 5.2], 0, 7.5, color="0.1")
figure.savefig(arguments.out)
print(f"wrote {arguments.out}")
