"""Diffusion and ConditionalEBM, with default parameters unless the output says otherwise.

    python benchmarks/diffusion.py compare [--datasets two_moons spirals]   against ebmkit
    python benchmarks/diffusion.py mixture                                  against closed forms
    python benchmarks/diffusion.py branches                                 ConditionalEBM
    python benchmarks/diffusion.py mnist --model FILE [--figure FILE]

All times are CPU times on one thread. mnist trains only if the model file does not exist.
"""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from neural_mnist import DATA_DIRECTORY, MASKED_PIXEL_GRAY, save_image_grid, train_classifier
from neural_training import compute_discriminator_auc
from scipy.spatial import KDTree
from scipy.special import logsumexp
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits
from timing import time_call

import conca
from conca.neural import ConditionalEBM, Diffusion

DATASET_NAMES = ["two_moons", "eight_gaussians", "checkerboard", "rings", "spirals"]
TRAINING_ROW_COUNT = 8192
SAMPLE_COUNT = 2000
STEP_COUNTS = [25, 50, 100, 200, 400, 800, 1600]
# Samples are acceptable if no classifier separates them from real data with a higher AUC.
TARGET_AUC = 0.6
# If one of the peer's samplers exceeds TARGET_AUC by more than this, the others are skipped.
MAX_SAMPLER_AUC_GAIN = 0.04

MIXTURE_WEIGHTS = np.array([0.15, 0.3, 0.55])
MIXTURE_MEANS = np.array([[-4.0, 0], [3, 3], [3, -3]])
MIXTURE_STDS = np.array([[0.5], [0.7], [0.4]])
MIXTURE_NOISE_LEVELS = (0.03, 0.1, 0.3, 1.0)

# Each function maps x of shape (n,) to the two noiseless values of y, of shape (2, n).
BRANCH_FUNCTIONS = {
    "waves": lambda x: 0.3 * np.sin(3 * x) + [[-1], [1]] * (0.4 + (x + 1) ** 2 / 4),
    "crossing": lambda x: np.stack([x**3, np.cos(4 * x)]),
}
BRANCH_NOISE_STD = 0.05
# A prediction within this distance of a branch counts as on it.
BRANCH_TOLERANCE = 0.1
# Statistics that involve both branches use only inputs where they are at least this far apart.
MIN_BRANCH_SEPARATION = 0.3

time_cpu = partial(time_call, clock=time.process_time)


class PeerConfig(NamedTuple):
    name: str
    loss: object
    initial_std: float
    samplers: dict


class TimeToTarget(NamedTuple):
    """The training and sampling time of one method, and the AUC that it reached."""

    seconds: float
    auc: float
    description: str


class MixtureDensity(NamedTuple):
    log_density: np.ndarray
    score: np.ndarray


def compute_auc(real_rows, samples, early_exit_auc=1.0):
    """Return the higher AUC of a nearest-neighbor classifier and a trained discriminator.

    The slower discriminator is skipped if the first AUC exceeds `early_exit_auc`.
    """
    if not np.isfinite(samples).all():
        return 1.0
    points = np.concatenate([real_rows, samples])
    labels = np.repeat([0, 1], [len(real_rows), len(samples)])
    _, neighbor_indices = KDTree(points).query(points, 31)
    # The nearest neighbor of each point is the point itself.
    neighbor_auc = roc_auc_score(labels, labels[neighbor_indices[:, 1:]].mean(axis=1))
    if neighbor_auc > early_exit_auc:
        return neighbor_auc
    return max(neighbor_auc, compute_discriminator_auc(real_rows, samples))


def create_peer_configs(ebmkit):
    """Return the two configurations of ebmkit's examples, with additional faster samplers."""
    create_sigmas = partial(ebmkit.geometric_sigmas, 2.0, 0.02)
    ncsn_samplers = {
        f"ODE, {level_count} levels": ebmkit.ProbabilityFlowODE(create_sigmas(level_count))
        for level_count in (50, 20, 200)
    }
    ncsn_samplers["predictor-corrector"] = ebmkit.PredictorCorrector(create_sigmas(50))
    ncsn_samplers["Langevin"] = ebmkit.AnnealedLangevinDynamics(create_sigmas(20), 4e-4, 10)
    ncsn_loss = ebmkit.MultiSigmaDenoisingScoreMatching(create_sigmas(20))
    schedule = ebmkit.VPSchedule(100, "cosine")
    ddpm_samplers = {"100 levels": ebmkit.DDPMAncestralSampler(schedule)}
    return [
        PeerConfig("NCSN", ncsn_loss, 2.0, ncsn_samplers),
        PeerConfig("DDPM", ebmkit.VPDenoisingScoreMatching(schedule), 1.0, ddpm_samplers),
    ]


def measure_peer(ebmkit, training_rows, real_rows, learning_rates, timeout):
    """Return the shortest time to `TARGET_AUC` over all configurations, rates and samplers.

    The time excludes the search over them.
    """
    best_result = None
    time_limit = timeout
    min_auc = 1.0
    for learning_rate, config in itertools.product(learning_rates, create_peer_configs(ebmkit)):
        net = ebmkit.nets.NoiseConditionalMLPEnergy(2, (128, 128))
        trainer = ebmkit.Trainer(net, config.loss, lr=learning_rate, device="cpu", ema_decay=0.99)
        training_seconds = 0.0
        while training_seconds < time_limit:
            step_count = max(400, trainer.step_count // 4)
            training = time_cpu(trainer.fit, training_rows, step_count, 256, verbose=False)
            training_seconds += training.seconds
            for sampler_name, sampler in config.samplers.items():
                initial_states = config.initial_std * torch.randn(SAMPLE_COUNT, 2)
                sampling = time_cpu(sampler.sample, trainer.ema.module, initial_states)
                auc = compute_auc(real_rows, sampling.result.numpy(), TARGET_AUC)
                min_auc = min(min_auc, auc)
                total_seconds = training_seconds + sampling.seconds
                if auc <= TARGET_AUC and total_seconds < time_limit:
                    steps = f"{trainer.step_count} steps at {learning_rate:g}"
                    description = f"{config.name}, {steps}, {sampler_name}"
                    best_result = TimeToTarget(total_seconds, auc, description)
                    time_limit = total_seconds
                if auc > TARGET_AUC + MAX_SAMPLER_AUC_GAIN:
                    break
    if best_result is None:
        return TimeToTarget(timeout, min_auc, "not reached: the ratios are lower bounds")
    return best_result


def measure_conca(training_rows, real_rows, step_counts, seed, **parameters):
    """Return the result of the first of `step_counts` that reaches `TARGET_AUC`, or of the last."""
    for step_count in step_counts:
        model = Diffusion(n_steps=step_count, random_state=seed, **parameters)
        training = time_cpu(model.fit, training_rows)
        sampling = time_cpu(model.sample, SAMPLE_COUNT)
        auc = compute_auc(real_rows, sampling.result.numpy())
        if auc <= TARGET_AUC:
            break
    return TimeToTarget(training.seconds + sampling.seconds, auc, f"{len(model.loss_curve_)} steps")


def benchmark_against_peer(dataset_names, seed, learning_rates, timeout):
    import ebm as ebmkit

    print(f"{'':32} {'seconds':>7} {'AUC':>6} {'speedup':>7}")
    for dataset_name in dataset_names:
        torch.manual_seed(seed)
        generate_rows = getattr(ebmkit.datasets, dataset_name)
        training_rows = generate_rows(TRAINING_ROW_COUNT)
        real_rows = generate_rows(SAMPLE_COUNT).numpy()
        measure_steps = partial(measure_conca, training_rows, real_rows, seed=seed)
        results = {
            "ebmkit": measure_peer(ebmkit, training_rows, real_rows, learning_rates, timeout),
            "default": measure_steps([None]),
            "fewest steps": measure_steps(STEP_COUNTS),
            "network alone": measure_steps(STEP_COUNTS[3:], n_components=1),
        }
        for method, result in results.items():
            speedup = results["ebmkit"].seconds / result.seconds
            print(
                f"{dataset_name:16} {method:15} {result.seconds:7.2f} {result.auc:6.3f}",
                f"{speedup:7.1f}  {result.description}",
                flush=True,
            )


def sample_mixture(sample_count, rng):
    components = rng.choice(len(MIXTURE_WEIGHTS), sample_count, p=MIXTURE_WEIGHTS)
    noise = rng.normal(size=(sample_count, 2))
    return MIXTURE_MEANS[components] + MIXTURE_STDS[components] * noise


def evaluate_mixture(points, noise_std):
    """Evaluate the exact mixture, convolved with Gaussian noise of `noise_std`, at `points`."""
    deviations = points[:, None] - MIXTURE_MEANS
    variances = MIXTURE_STDS**2 + noise_std**2
    log_likelihoods = -(deviations**2 / variances + np.log(2 * np.pi * variances)).sum(axis=2) / 2
    log_joint = np.log(MIXTURE_WEIGHTS) + log_likelihoods
    log_density = logsumexp(log_joint, axis=1)
    responsibilities = np.exp(log_joint - log_density[:, None])
    score = -(responsibilities[..., None] * deviations / variances).sum(axis=1)
    return MixtureDensity(log_density, score)


def compute_relative_score_error(model, test_rows, noise_level, rng):
    noise_std = noise_level * model.scale_
    noisy_rows = test_rows + noise_std * rng.normal(size=test_rows.shape)
    exact_score = evaluate_mixture(noisy_rows, noise_std).score
    error = model.score_field(noisy_rows, noise_level) - exact_score
    return np.linalg.norm(error) / np.linalg.norm(exact_score)


def benchmark_mixture(seed):
    rng = np.random.default_rng(seed)
    training_rows = sample_mixture(5000, rng)
    test_rows = sample_mixture(1000, rng)
    exact_log_density = evaluate_mixture(test_rows, 0).log_density
    variants = {
        "default": {},
        "network alone": {"n_components": 1},
        "score alone": {"n_components": 1, "output": "score"},
    }
    print(f"{'':14} fit s  relative score error at {MIXTURE_NOISE_LEVELS}, weights, log p, energy")
    for name, parameters in variants.items():
        seconds, model = time_cpu(Diffusion(random_state=seed, **parameters).fit, training_rows)
        line = f"{name:14} {seconds:5.1f} "
        for noise_level in MIXTURE_NOISE_LEVELS:
            line += f" {compute_relative_score_error(model, test_rows, noise_level, rng):.3f}"
        _, components = KDTree(MIXTURE_MEANS).query(model.sample(20_000))
        frequencies = np.bincount(components) / len(components)
        line += f"   {np.abs(frequencies - MIXTURE_WEIGHTS).max():.3f}"
        for log_density in model.log_likelihood(test_rows), -model.energy(test_rows):
            errors = log_density - exact_log_density
            line += f"   {errors.mean():+.3f} ± {errors.std():.2f}"
        print(line, flush=True)


def format_branch_statistics(model, test_x, branches):
    """Format the rates of predicting one branch and both, and the median energy barrier."""
    inputs = test_x[:, None]
    is_separated = np.ptp(branches, axis=0) > MIN_BRANCH_SEPARATION
    # The axes are (prediction, branch, input).
    is_on_branch = np.abs(model.answers(inputs).y.T[:, None] - branches) < BRANCH_TOLERANCE
    best_prediction_rate = is_on_branch[0].any(axis=0).mean()
    both_branches_rate = is_on_branch.any(axis=0).all(axis=0)[is_separated].mean()
    barriers = model.energy(inputs, branches.mean(axis=0)) - model.energy(inputs, branches[0])
    median_barrier = np.median(barriers[is_separated])
    return f"{best_prediction_rate:11.1%} {both_branches_rate:7.1%} {median_barrier:8.2g}"


def benchmark_branches(seed):
    """Fit data in which y is on one of two branches, with each loss and with least squares."""
    rng = np.random.default_rng(seed)
    test_x = np.linspace(-0.98, 0.98, 500)
    print(f"{'':20} fit s  on a branch   both  energy barrier")
    for name, compute_branches in BRANCH_FUNCTIONS.items():
        x = rng.uniform(-1, 1, 2000)
        branch_indices = rng.integers(2, size=len(x))
        y = compute_branches(x)[branch_indices, np.arange(len(x))]
        y += rng.normal(0, BRANCH_NOISE_STD, len(x))
        branches = compute_branches(test_x)
        polynomial = np.polynomial.Polynomial.fit(x, y, 7)
        distances = np.abs(polynomial(test_x) - branches).min(axis=0)
        print(f"{name:9}least squares     {np.mean(distances < BRANCH_TOLERANCE):11.1%}")
        for loss in "infonce", "nll", "hinge", "perceptron", "energy":
            seconds, model = time_cpu(ConditionalEBM(loss, random_state=seed).fit, x[:, None], y)
            statistics = format_branch_statistics(model, test_x, branches)
            print(f"{name:9}{loss:11} {seconds:5.1f} {statistics}", flush=True)


def benchmark_mnist(model_path, figure_path, seed):
    digits = dict(np.load(DATA_DIRECTORY / "mnist" / "mnist.npz"))
    if not model_path.exists():
        seconds, model = time_cpu(Diffusion(random_state=0).fit, digits["x_train"])
        conca.save(model, model_path)
        print(f"trained in {seconds:.0f} s")
    model = conca.load(model_path)
    predict_probabilities = train_classifier(digits["x_train"], digits["y_train"])
    seconds, samples = time_cpu(model.sample, SAMPLE_COUNT, seed=seed)
    print(f"{SAMPLE_COUNT:,} samples in {seconds:.0f} s")
    for name, images in ("test digits", digits["x_test"]), ("samples", samples):
        probabilities = predict_probabilities(images)
        frequencies = np.bincount(probabilities.argmax(axis=1), minlength=10) / len(images)
        confident_fraction = np.mean(probabilities.max(axis=1) > 0.9)
        print(f"{name}: confidence above 90% on {confident_fraction:.1%};", frequencies.round(3))
    predicted_labels = predict_probabilities(digits["x_test"]).argmax(axis=1)
    print(f"classifier accuracy {np.mean(predicted_labels == digits['y_test']):.1%}")
    masked_images = digits["x_test"][:20].astype(np.float32)
    masked_images[:, 14:] = np.nan
    inpainted_images = [model.sample(1, given=image, seed=seed) for image in masked_images]
    if figure_path:
        gray_masked_images = np.nan_to_num(masked_images, nan=MASKED_PIXEL_GRAY)
        tiles = np.concatenate([samples[:120], gray_masked_images, *inpainted_images])
        save_image_grid(figure_path, tiles)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "part", nargs="?", default="mixture", choices=["compare", "mixture", "branches", "mnist"]
    )
    parser.add_argument("--datasets", nargs="+", default=DATASET_NAMES[:1], choices=DATASET_NAMES)
    parser.add_argument("--learning-rates", nargs="+", type=float, default=[1e-2, 3e-3, 1e-3])
    parser.add_argument("--timeout", type=float, default=20, help="seconds per ebmkit run")
    parser.add_argument("--model", type=Path, default=Path("mnist.conca"))
    parser.add_argument("--figure", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    # Creating the first optimizer imports much of PyTorch, which must not be timed.
    Diffusion(n_steps=1).fit(torch.randn(50, 2))
    with threadpool_limits(1):
        if arguments.part == "compare":
            benchmark_against_peer(
                arguments.datasets, arguments.seed, arguments.learning_rates, arguments.timeout
            )
        elif arguments.part == "mnist":
            benchmark_mnist(arguments.model, arguments.figure, arguments.seed)
        elif arguments.part == "branches":
            benchmark_branches(arguments.seed)
        else:
            benchmark_mixture(arguments.seed)


if __name__ == "__main__":
    main()
