"""Generate the README's figure: python tools/readme_figure.py docs/images/overview.png"""

import io
import sys

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from PIL import Image
from scipy import sparse

import conca
from conca.hopfield import damage, letters
from conca.lab.datasets import generate_customers
from conca.lab.views.temperature.simulations import (
    ENERGIES,
    POSITION_COUNT,
    compute_boltzmann_distribution,
    compute_energies,
)

PRIMARY_COLOR = "#0d6a70"
ACCENT_COLOR = "#c8501a"
TEXT_COLOR = "#1f2a30"
BACKGROUND_COLOR = "#e9e4d4"
CELL_COLORMAP = LinearSegmentedColormap.from_list("cells", [BACKGROUND_COLOR, PRIMARY_COLOR])
PALETTE_SIZE = 48


def plot_boltzmann_samples(ax):
    positions = np.linspace(0, POSITION_COUNT - 1, 300)
    energies = compute_energies(positions)
    ax.fill_between(positions, energies, -0.8, color=BACKGROUND_COLOR)
    ax.plot(positions, energies, color=TEXT_COLOR, linewidth=1.2)
    probabilities = compute_boltzmann_distribution(0.9)
    samples = np.random.default_rng(0).choice(POSITION_COUNT, 22, p=probabilities)
    # Equal samples are stacked vertically.
    stack_indices = np.array(
        [np.count_nonzero(samples[:index] == sample) for index, sample in enumerate(samples)]
    )
    ax.scatter(samples, ENERGIES[samples] + 0.25 + 0.3 * stack_indices, 22, ACCENT_COLOR, zorder=3)
    ax.set(title="Low energy is likely", ylim=(-0.8, 5.4))


def plot_table_predictions(ax):
    model = conca.TableModel(random_state=0).fit(generate_customers())
    contracts = ["Two year", "One year", "Monthly"]
    probabilities = model.predict_proba({"Contract": contracts}, "Renews")["Yes"]
    ax.barh(range(len(contracts)), 1, 0.3, color=BACKGROUND_COLOR)
    ax.barh(range(len(contracts)), probabilities, 0.3, color=PRIMARY_COLOR)
    for index, (contract, probability) in enumerate(zip(contracts, probabilities, strict=True)):
        ax.text(0, index + 0.25, contract)
        ax.text(1, index + 0.25, f"{probability:.0%} renew", ha="right")
    ax.set(title="Ask a table", ylim=(-0.3, 2.7))


def tile_patterns(patterns):
    """Concatenate `patterns` horizontally, with transparent padding between, above and below."""
    padded = np.pad(patterns.astype(float), [(0, 0), (1, 1), (1, 0)], constant_values=np.nan)
    return np.hstack(padded)[:, 1:]


def plot_hopfield_recall(ax):
    memory = conca.Hopfield().fit(letters("EBM", 7))
    cues = damage(memory.patterns_, 7, seed=1)
    ax.imshow(np.vstack([tile_patterns(cues), tile_patterns(memory.recall(cues))]), CELL_COLORMAP)
    ax.set(title="Repair a memory")


def plot_ising_sample(ax, side_length=48):
    offsets = [1, -1, side_length - 1, 1 - side_length]
    ring = sparse.diags_array([1.0] * 4, offsets=offsets, shape=(side_length, side_length))
    torus = conca.Ising(-sparse.kronsum(ring, ring))
    spins = conca.sample(torus, 1, temperature=2.5, seed=0).states
    ax.imshow(spins.reshape(side_length, side_length), CELL_COLORMAP, interpolation="nearest")
    ax.set(title="Sample spins")


def save_palette_png(figure, output_path):
    """Save `figure` with `PALETTE_SIZE` colors, which reduces the file size."""
    buffer = io.BytesIO()
    figure.savefig(buffer, dpi=150)
    image = Image.open(buffer).convert("RGB").quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE)
    image.save(output_path, optimize=True)


def main():
    plt.rcParams.update({"font.size": 10, "text.color": TEXT_COLOR, "axes.titleweight": "bold"})
    figure, axes = plt.subplots(
        1, 4, figsize=(10, 2.1), width_ratios=[5, 4, 4, 3.6], layout="constrained"
    )
    figure.get_layout_engine().set(wspace=0.06)
    plot_functions = (
        plot_boltzmann_samples,
        plot_table_predictions,
        plot_hopfield_recall,
        plot_ising_sample,
    )
    for plot_panel, ax in zip(plot_functions, axes, strict=True):
        plot_panel(ax)
        ax.set_anchor("N")
        ax.axis("off")
    save_palette_png(figure, sys.argv[1])


if __name__ == "__main__":
    main()
