"""On a ring, y is bimodal given x. A conditional energy fits both modes; least squares, neither."""

import argparse

import matplotlib.pyplot as plt
import numpy as np

from conca.neural import ConditionalEBM

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="train for only a few steps")
parser.add_argument("--out", default="two_answers.png")
arguments = parser.parse_args()

rng = np.random.default_rng(0)
x = rng.uniform(-1, 1, 2000)
y = rng.choice([-1, 1], len(x)) * np.sqrt(1 - x**2) + rng.normal(0, 0.04, len(x))
test_x = np.linspace(-1, 1, 60)
grid_x, grid_y = np.meshgrid(test_x, np.linspace(-1.7, 1.7, 100))

figure, axes = plt.subplots(1, 3, figsize=(12, 4), sharey=True, layout="constrained")
polynomial = np.polynomial.Polynomial.fit(x, y, 5)
axes[0].scatter(x, y, s=3, color="0.7")
axes[0].plot(test_x, polynomial(test_x), color="tab:red")
axes[0].set(title="the data, and least squares", xlabel="x", ylabel="y")
for ax, loss in zip(axes[1:], ("infonce", "energy"), strict=True):
    model = ConditionalEBM(loss, n_steps=5 if arguments.quick else None, random_state=0)
    model.fit(x[:, None], y)
    energies = model.energy(grid_x.reshape(-1, 1), grid_y.ravel()).reshape(grid_x.shape)
    relative_energies = energies - energies.min(axis=0)
    image = ax.pcolormesh(grid_x, grid_y, relative_energies, cmap="Blues_r", vmin=0, vmax=10)
    ax.plot(test_x, model.answers(test_x[:, None], 2).y, ".", color="tab:orange")
    ax.set(title=f'loss="{loss}", and its two best predictions', xlabel="x")
figure.colorbar(image, label="energy above the minimum")
figure.savefig(arguments.out)
print(f"wrote {arguments.out}")
