"""Training a neural energy: what each loss learns in two dimensions, and the cost of a step.

    python benchmarks/neural_training.py quality [--losses nce pcd] [--picture FILE]
    python benchmarks/neural_training.py step      against ebmkit

Everything runs on one thread, and is timed by CPU time.
"""

import argparse
import time
import warnings
from functools import partial
from typing import NamedTuple

import neural_targets as targets
import numpy as np
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from threadpoolctl import threadpool_limits
from timing import time_call
lazy import ebm
lazy from matplotlib.figure import Figure

from conca import neural
from conca.neural.training.trainer import Trainer
lazy from conca.plots.neural import landscape

LOSS_NAMES = ["nce", "pcd", "cd", "sm", "ssm", "dsm"]
DATA_GENERATORS = {"moons": targets.generate_moons, "ring": targets.generate_ring}
ROW_COUNT = 5000
BATCH_SIZE = 256

time_cpu = partial(time_call, clock=time.process_time)


class FitResult(NamedTuple):
    title: str
    model: neural.EBM
    samples: np.ndarray


class StepTimes(NamedTuple):
    conca_seconds: float
    peer_seconds: float


def compute_discriminator_auc(real_rows, generated_rows):
    """Return the cross-validated AUC of boosted trees, which is 0.5 for equal distributions."""
    rows = np.concatenate([real_rows, generated_rows])
    labels = np.repeat([0, 1], [len(real_rows), len(generated_rows)])
    classifier = HistGradientBoostingClassifier(max_iter=60, random_state=0)
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return cross_val_score(classifier, rows, labels, cv=folds, scoring="roc_auc").mean()


def compute_ring_weight_error(samples):
    """Return the largest absolute error in the weight of a mode of the ring."""
    angles = np.arctan2(samples[:, 1], samples[:, 0])
    mode_indices = np.round(angles / (np.pi / 4)).astype(int) % 8
    weights = np.bincount(mode_indices, minlength=8) / len(samples)
    return np.abs(weights - targets.RING_WEIGHTS).max()


def evaluate_loss(data_name, loss_name, seed):
    """Fit and sample one model, and print its row of the table."""
    generate_data = DATA_GENERATORS[data_name]
    model = neural.EBM(loss_name, random_state=seed)
    fit_seconds = time_cpu(model.fit, generate_data(ROW_COUNT, seed)).seconds
    with warnings.catch_warnings(record=True) as caught_warnings:
        sample_seconds, samples = time_cpu(model.sample, ROW_COUNT)
    auc = compute_discriminator_auc(generate_data(ROW_COUNT, seed + 1), samples)
    line = f"{data_name:6} {loss_name:5} {fit_seconds:6.1f} {sample_seconds:6.1f} {auc:6.3f}"
    if data_name == "ring":
        line += f"  {compute_ring_weight_error(samples):.3f}"
    notes = [str(warning.message)[:40] for warning in caught_warnings]
    if model.n_recoveries_:
        notes.append(f"{model.n_recoveries_} recoveries")
    print(line, *notes, flush=True)
    return FitResult(f"{data_name}, {loss_name}", model, samples)


def report_quality(loss_names, data_names, seed, figure_path):
    print(f"{'data':6} {'loss':5} {'fit s':>6} {'draw s':>6} {'AUC':>6}  maximum weight error")
    results = [
        evaluate_loss(data_name, loss_name, seed)
        for data_name in data_names
        for loss_name in loss_names
    ]
    if figure_path is None:
        return
    figure = Figure(figsize=(3.5 * len(loss_names), 3.2 * len(data_names)), layout="constrained")
    panels = figure.subplots(len(data_names), len(loss_names), squeeze=False).flat
    for axes, result in zip(panels, results, strict=True):
        landscape(result.model, samples=result.samples[:500], ax=axes).set_title(result.title)
    figure.savefig(figure_path, dpi=70)


def create_loss_pairs():
    """Return conca's and ebmkit's version of each loss, with equal sampler settings."""
    langevin = ebm.LangevinDynamics(1e-3, 20)
    mala = ebm.MALA(1e-3, 20)
    return {
        "CD, 20 Langevin steps": (
            neural.ContrastiveDivergence(20, "langevin"),
            ebm.ContrastiveDivergence(langevin),
        ),
        "CD, 20 MALA steps": (neural.ContrastiveDivergence(20), ebm.ContrastiveDivergence(mala)),
        "PCD, 20 Langevin steps": (
            neural.PersistentDivergence(20, "langevin"),
            ebm.ContrastiveDivergence(langevin, ebm.ReplayBuffer(1024, (2,))),
        ),
        "PCD, 20 MALA steps": (
            neural.PersistentDivergence(20),
            ebm.ContrastiveDivergence(mala, ebm.ReplayBuffer(1024, (2,))),
        ),
        "exact score matching": (neural.ScoreMatching(), ebm.ExactScoreMatching()),
        "sliced score matching": (neural.SlicedScoreMatching(), ebm.SlicedScoreMatching()),
        "denoising": (neural.DenoisingScoreMatching(), ebm.DenoisingScoreMatching(0.05)),
        "NCE": (neural.NoiseContrastive(), ebm.NoiseContrastiveEstimation(noise_ratio=2)),
    }


def measure_step_times(data, loss, peer_loss, step_count):
    """Time one network and batch size in both libraries, with weight averaging and clipping."""
    net = ebm.nets.MLPEnergy(2)

    def compute_batch_loss(completed_fraction):
        return loss(net, data[torch.randint(len(data), (BATCH_SIZE,))])

    module = torch.nn.ModuleList([net, loss])
    trainer = Trainer(module, compute_batch_loss, 10**4, 1e-3, torch.Generator())
    peer_trainer = ebm.Trainer(ebm.nets.MLPEnergy(2), peer_loss, ema_decay=0.99, grad_clip_norm=10)

    def run_conca_steps():
        for _ in range(step_count):
            trainer.run_step()

    conca_seconds = []
    peer_seconds = []
    for _ in range(5):
        conca_seconds.append(time_cpu(run_conca_steps).seconds)
        peer_timing = time_cpu(peer_trainer.fit, data, step_count, BATCH_SIZE, verbose=False)
        peer_seconds.append(peer_timing.seconds)
    return StepTimes(np.median(conca_seconds) / step_count, np.median(peer_seconds) / step_count)


def report_step_times():
    data = torch.tensor(targets.generate_moons(ROW_COUNT, seed=0))
    print(f"{f'ms for a batch of {BATCH_SIZE}':24} {'conca':>6} {'ebmkit':>6}  ratio")
    for name, (loss, peer_loss) in create_loss_pairs().items():
        step_count = 10 if isinstance(loss, neural.ContrastiveDivergence) else 50
        conca_seconds, peer_seconds = measure_step_times(data, loss, peer_loss, step_count)
        print(
            f"{name:24} {1000 * conca_seconds:6.2f} {1000 * peer_seconds:6.2f} "
            f"{peer_seconds / conca_seconds:6.2f}",
            flush=True,
        )


def main():
    data_names = list(DATA_GENERATORS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", nargs="?", default="step", choices=["quality", "step"])
    parser.add_argument("--losses", nargs="+", default=LOSS_NAMES, choices=LOSS_NAMES)
    parser.add_argument("--sets", nargs="+", default=data_names, choices=data_names)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", dest="figure_path")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        if arguments.command == "step":
            report_step_times()
        else:
            report_quality(arguments.losses, arguments.sets, arguments.seed, arguments.figure_path)


if __name__ == "__main__":
    main()
