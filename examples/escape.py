"""Hill climbing stops at the first local minimum. Annealing crosses barriers to a lower one."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

import conca
from conca.plots.ising import energy_trace, lattice

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use a short time limit")
parser.add_argument("--out", default="escape.png")
arguments = parser.parse_args()
side = 64
time_limit = 0.05 if arguments.quick else 1.0

path_graph = sparse.diags_array([1.0, 1.0], offsets=[1, -1], shape=(side, side))
ferromagnet = conca.Ising(-sparse.kronsum(path_graph, path_graph))
ground_energy = ferromagnet.energy(np.ones(side**2))  # all spins aligned

figure, axes = plt.subplot_mosaic("aa;bc", figsize=(7, 7), layout="constrained")
for method, panel in ("hill_climbing", "b"), ("annealing", "c"):
    solution = conca.minimize(
        ferromagnet, method=method, time_limit=time_limit, stop_at=ground_energy, seed=0
    )
    label = method.replace("_", " ")
    energy_trace(solution, label=label, ax=axes["a"])
    lattice(solution.state, ax=axes[panel]).set_title(f"{label}: {solution.energy:.0f}")
    print(f"{label}: energy {solution.energy:.0f}, ground-state energy {ground_energy:.0f}")
figure.savefig(arguments.out)
print(f"wrote {arguments.out}")
