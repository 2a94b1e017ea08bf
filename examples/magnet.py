"""The phase transition of the 2-D Ising model: sampled magnetization against Onsager's solution."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

import conca
from conca.plots.ising import lattice

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use a small lattice")
parser.add_argument("--out", default="magnet.png")
arguments = parser.parse_args()
side = 8 if arguments.quick else 40

ring = sparse.diags_array([1.0] * 4, offsets=[1, -1, side - 1, 1 - side], shape=(side, side))
ferromagnet = conca.Ising(-sparse.kronsum(ring, ring))  # J < 0 favors aligned neighbors
critical_temperature = 2 / np.log(1 + np.sqrt(2))
temperatures = [1.6, 1.9, 2.1, 2.2, critical_temperature, 2.4, 2.6, 3.0, 3.5]

means = []
standard_errors = []
snapshots = []
for temperature in temperatures:
    samples = conca.sample(ferromagnet, 300, temperature=temperature, seed=0)
    magnetizations = np.abs(samples.states.mean(axis=1))
    means.append(magnetizations.mean())
    standard_errors.append(magnetizations.std() / np.sqrt(samples.ess))
    snapshots.append(samples.states[0])

exact_temperatures = np.append(np.linspace(1.5, critical_temperature, 400), 3.6)
exact_magnetizations = np.maximum(1 - np.sinh(2 / exact_temperatures) ** -4, 0) ** (1 / 8)

figure, axes = plt.subplot_mosaic("aaa;aaa;bcd", figsize=(7, 7), layout="constrained")
curve_axes = axes["a"]
curve_axes.plot(
    exact_temperatures, exact_magnetizations, color="gray", label="Onsager, infinite lattice"
)
curve_axes.errorbar(
    temperatures, means, 2 * np.array(standard_errors), fmt="o", label=f"conca, {side} × {side}"
)
curve_axes.set(xlabel="temperature", ylabel="magnetization per spin")
curve_axes.legend()
for panel, index in ("b", 1), ("c", 4), ("d", 8):
    lattice(snapshots[index], ax=axes[panel]).set_title(f"T = {temperatures[index]:.2f}")
figure.savefig(arguments.out)
print(f"wrote {arguments.out}")
