"""JEPA with default parameters: planning in synthetic rooms, and linear probes on its features."""

import argparse
import gzip
import itertools
import time
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from jepa_rooms import ROOMS
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timing import time_call

from conca.neural import JEPA, CollapseWarning

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
IDX_IMAGE_HEADER_BYTES = 16
IDX_LABEL_HEADER_BYTES = 8
# The linear probe is trained on this many disjoint labeled subsets.
PROBE_SUBSET_COUNT = 3

time_cpu = partial(time_call, clock=time.process_time)


class ImageDataset(NamedTuple):
    training_images: np.ndarray
    training_labels: np.ndarray
    test_images: np.ndarray
    test_labels: np.ndarray


def report_room(name, transition_count, task_count, seed):
    """Train on a random walk, and print the success rates of planning and of a greedy policy."""
    room = ROOMS[name]
    rng = np.random.default_rng(seed)
    positions, actions = room.simulate_random_walk(transition_count, rng)
    observations = room.observe_positions(positions)
    model = JEPA(random_state=seed)
    training = time_cpu(model.fit, observations[:-1], actions=actions, next_states=observations[1:])
    tasks = room.sample_tasks(task_count, rng)
    planning_seconds = []

    def choose_planned_action(position, goal):
        planning = time_cpu(model.plan, *room.observe_positions(np.stack([position, goal])))
        planning_seconds.append(planning.seconds)
        return planning.result[0]

    step_counts = np.array([room.run_episode(choose_planned_action, task) for task in tasks])
    greedy_step_counts = [room.run_episode(room.choose_greedy_action, task) for task in tasks]
    unobstructed_rate, obstructed_rate = np.isfinite(step_counts).reshape(2, -1).mean(axis=1)
    print(
        f"{name:11} {training.seconds:3.0f} s {unobstructed_rate:13.0%} {obstructed_rate:11.0%}",
        f"{np.median(step_counts):6.0f} {1000 * np.median(planning_seconds):6.0f} ms",
        f"{np.isfinite(greedy_step_counts).mean():7.0%}",
    )


def benchmark_planning(room_names, transition_count, task_count, seed):
    print("room          fit  unobstructed  obstructed  steps  per plan  greedy")
    for name in room_names:
        report_room(name, transition_count, task_count, seed)


def read_idx_file(path, header_bytes):
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def load_images(source):
    """Load "digits", "mnist", or the directory `source` of gzipped IDX files."""
    if source == "digits":
        digits = load_digits()
        row_order = np.random.default_rng(0).permutation(len(digits.images))
        training_rows, test_rows = np.split(row_order, [1200])
        return ImageDataset(
            digits.images[training_rows],
            digits.target[training_rows],
            digits.images[test_rows],
            digits.target[test_rows],
        )
    if source == "mnist":
        mnist = np.load(DATA_DIRECTORY / "mnist" / "mnist.npz")
        return ImageDataset(mnist["x_train"], mnist["y_train"], mnist["x_test"], mnist["y_test"])
    arrays = []
    for split in "train", "t10k":
        pixels = read_idx_file(
            Path(source, f"{split}-images-idx3-ubyte.gz"), IDX_IMAGE_HEADER_BYTES
        )
        labels = read_idx_file(
            Path(source, f"{split}-labels-idx1-ubyte.gz"), IDX_LABEL_HEADER_BYTES
        )
        arrays += [pixels.reshape(-1, 28, 28), labels]
    return ImageDataset(*arrays)


def compute_probe_errors(extract_features, dataset):
    """Return a linear probe's test error for each labeled subset.

    The standardization and the penalty are tuned on the first subset.
    """
    training_count = len(dataset.training_images)
    label_count = 1000 if training_count > 3000 else 100
    row_order = np.random.default_rng(0).permutation(training_count)
    subsets = row_order[: PROBE_SUBSET_COUNT * label_count].reshape(PROBE_SUBSET_COUNT, -1)
    subset_features = [extract_features(dataset.training_images[rows]) for rows in subsets]
    test_features = extract_features(dataset.test_images)
    scale = subset_features[0].std()

    def compute_test_error(subset_index, with_std, inverse_penalty):
        probe = make_pipeline(
            StandardScaler(with_std=with_std),
            LogisticRegression(alpha=1 / inverse_penalty, max_iter=1000),
        )
        labels = dataset.training_labels[subsets[subset_index]]
        probe.fit(subset_features[subset_index] / scale, labels)
        return 1 - probe.score(test_features / scale, dataset.test_labels)

    candidates = itertools.product((False, True), (0.01, 0.1, 1))
    best_parameters = min(candidates, key=lambda parameters: compute_test_error(0, *parameters))
    return [compute_test_error(index, *best_parameters) for index in range(PROBE_SUBSET_COUNT)]


def benchmark_features(source, checkpoint):
    dataset = load_images(source)
    images = dataset.training_images
    seconds, model = time_cpu(JEPA(checkpoint=checkpoint, random_state=0).fit, images)
    print(f"fit {seconds:.0f} s, spread {model.spread_:.2f}, rank {model.rank_:.0f}")
    # A negligible learning rate updates only the batch normalization statistics.
    calibrated_model = JEPA(n_steps=50, learning_rate=1e-12, random_state=0).fit(images)
    feature_extractors = {
        "pixels": lambda batch: batch.reshape(len(batch), -1).astype(np.float32),
        "untrained": JEPA(n_steps=0, random_state=0).fit(images).transform,
        "calibrated": calibrated_model.transform,
        "trained": model.transform,
    }
    for name, extract_features in feature_extractors.items():
        errors = compute_probe_errors(extract_features, dataset)
        print(f"{name:11} {np.mean(errors):6.2%} ({min(errors):.2%} to {max(errors):.2%})")


def benchmark_collapse(source):
    images = load_images(source).training_images
    for guard in True, False:
        with warnings.catch_warnings(record=True) as caught_warnings:
            warnings.simplefilter("always", CollapseWarning)
            model = JEPA(guard=guard, n_steps=300, random_state=0).fit(images)
        curve = ", ".join(f"{model.spread_curve_[step]:.3f}" for step in (0, 30, 100, -1))
        print(f"{guard=}: spread {curve}; {len(caught_warnings)} warnings; {model.collapsed_=}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["rooms", "features", "collapse"])
    parser.add_argument("--rooms", nargs="+", choices=ROOMS, default=["gap", "door"])
    parser.add_argument("--transitions", type=int, default=20_000)
    parser.add_argument("--goals", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--images", default="mnist", help="or digits, or a directory of IDX files")
    parser.add_argument("--checkpoint")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if arguments.part == "features":
        benchmark_features(arguments.images, arguments.checkpoint)
    elif arguments.part == "collapse":
        benchmark_collapse(arguments.images)
    else:
        benchmark_planning(arguments.rooms, arguments.transitions, arguments.goals, arguments.seed)


if __name__ == "__main__":
    main()
