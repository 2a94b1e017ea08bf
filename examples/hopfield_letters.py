"""Store eight letters, and plot the recall of one with flipped cells and an unknown last row."""

import argparse

import numpy as np

from conca import Hopfield
from conca.hopfield import damage, letters
from conca.plots.hopfield import save_recall

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="store three letters only")
parser.add_argument("--out", default="letters.png", help="a .png, or a .gif for an animation")
options = parser.parse_args()

memory = Hopfield().fit(letters("HOP" if options.quick else "HOPFIELD", size=7))
cue = damage(letters("H", 7), flips=5, seed=1)[0].astype(float)
cue[-1] = np.nan
trace = memory.trace(cue)
print(f"{trace.summary}: the energy fell from {trace.energies[0]:.1f} to {trace.energies[-1]:.1f}")
save_recall(trace, options.out)
