"""Plot the recall rate of each learning rule against the number of stored patterns."""

import argparse

from conca.plots.hopfield import capacity

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="use a small network and one trial")
parser.add_argument("--out", default="capacity.png")
options = parser.parse_args()

neuron_count = 24 if options.quick else 128
trial_count = 1 if options.quick else 3
ax = capacity(n_neurons=neuron_count, trials=trial_count, seed=0)
ax.figure.savefig(options.out, dpi=150)
print(f"wrote {options.out}")
