"""Store 1,797 handwritten digits, and recall each from its noisy top half."""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits

from conca import ModernHopfield

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="store 100 digits only")
parser.add_argument("--out", default="digits.png")
options = parser.parse_args()

digits = load_digits().images[: 100 if options.quick else None]
cues = digits + np.random.default_rng(0).normal(0, 2, digits.shape)
cues[:, 4:] = np.nan
recalled = ModernHopfield().fit(digits).recall(cues)
recall_rate = (recalled == digits).all(axis=(1, 2)).mean()
print(f"{recall_rate:.1%} of {len(digits):,} digits were recalled exactly")

figure, axes = plt.subplots(3, 10, figsize=(9, 3), layout="constrained")
colormap = plt.get_cmap("gray_r").with_extremes(bad="#d9c9a8")
images_by_label = {"stored": digits, "cue": cues, "recalled": recalled}
for row_axes, (label, images) in zip(axes, images_by_label.items(), strict=True):
    row_axes[0].set_ylabel(label)
    for ax, image in zip(row_axes, images, strict=False):
        ax.imshow(image, colormap, vmin=0, vmax=16)
        ax.set(xticks=[], yticks=[])
figure.savefig(options.out, dpi=150)
