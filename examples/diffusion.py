"""Fit a diffusion model, plot its density at three noise levels, and sample it in three ways."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

from conca.neural import Diffusion

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for only a few steps")
parser.add_argument("--out", default="diffusion.png")
arguments = parser.parse_args()
step_count = 5 if arguments.quick else None
sample_count = 100 if arguments.quick else 600

moons, _ = make_moons(8 * sample_count, noise=0.07, random_state=0)
stripe = np.random.default_rng(0).normal([0.5, 0.25], [2.0, 0.1], moons.shape)
moons_model = Diffusion(n_steps=step_count, random_state=0).fit(moons)
stripe_model = Diffusion(n_steps=step_count, random_state=0).fit(stripe)

grid_x, grid_y = np.meshgrid(np.linspace(-1.6, 2.6, 100), np.linspace(-1.1, 1.6, 70))
grid_points = np.column_stack([grid_x.ravel(), grid_y.ravel()])
figure, axes = plt.subplots(2, 3, figsize=(11, 5.4), sharex=True, sharey=True, layout="constrained")
for ax, noise in zip(axes[0], (1.0, 0.3, 0.0), strict=True):
    energies = moons_model.energy(grid_points, noise).reshape(grid_x.shape)
    ax.contourf(grid_x, grid_y, np.exp(-energies), 12, cmap="Blues")
    ax.set_title(f"exp(-energy) at noise {noise}")

samples_by_title = {
    "samples": moons_model.sample(sample_count),
    "given x = 0.6": moons_model.sample(sample_count, given={0: 0.6}),
    "composed with a horizontal stripe": moons_model.compose(stripe_model).sample(sample_count),
}
for ax, (title, samples) in zip(axes[1], samples_by_title.items(), strict=True):
    ax.scatter(*moons.T, s=3, color="0.85")
    ax.scatter(*samples.T, s=4, color="tab:orange")
    ax.set_title(title)
figure.savefig(arguments.out)
log_likelihood = moons_model.score(moons[:sample_count])
print(f"log-likelihood {log_likelihood:.2f} nats per point; wrote {arguments.out}")
