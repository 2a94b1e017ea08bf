"""Associative memories against their peers and against published figures.

PYTHONPATH=.venv-peers python benchmarks/hopfield.py [PART ...]
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits
from timing import time_call, time_fastest_call
lazy import torch
lazy from hopfieldnetwork import HopfieldNetwork

from conca import DenseHopfield, Hopfield, ModernHopfield
from conca.hopfield import UnstablePatternWarning, capacity_curve, damage, letters
from conca.hopfield.formats.reader import write_grid

DATA_DIRECTORY = Path(__file__).parents[2] / "shared" / "data"
CORE_COUNT = len(os.sched_getaffinity(0))
SEEDS = (0, 1, 2)


def compute_hebbian_matrix(patterns):
    weights = patterns.T.astype(np.float32) @ patterns.astype(np.float32)
    np.fill_diagonal(weights, 0)
    return weights


def recall_with_conca(rule, thread_count, patterns, cues):
    return Hopfield(rule, n_jobs=thread_count).fit(patterns).recall(cues)


def recall_with_recomputed_fields(patterns, cues):
    """Update one neuron at a time in all unconverged cues, with a matrix-vector product each."""
    weights = compute_hebbian_matrix(patterns)
    rng = np.random.default_rng(0)
    states = cues.T.astype(np.float32, order="C")
    active_indices = np.arange(len(cues))
    while len(active_indices):
        batch = np.ascontiguousarray(states[:, active_indices])
        for neuron in rng.permutation(len(weights)):
            batch[neuron, weights[neuron] @ batch * batch[neuron] < 0] *= -1
        is_changed = (batch != states[:, active_indices]).any(axis=0)
        states[:, active_indices] = batch
        active_indices = active_indices[is_changed]
    return states.T


def recall_with_cached_fields(patterns, cues):
    """Update one neuron at a time in all cues, and update a cue's fields after each flip."""
    weights = compute_hebbian_matrix(patterns)
    rng = np.random.default_rng(0)
    states = cues.astype(np.float32)
    fields = states @ weights
    while (states * fields < 0).any():
        for neuron in rng.permutation(len(weights)):
            flipped_cues = np.flatnonzero(states[:, neuron] * fields[:, neuron] < 0)
            if len(flipped_cues):
                states[flipped_cues, neuron] *= -1
                fields[flipped_cues] += 2 * states[flipped_cues, neuron, None] * weights[neuron]
    return states


def recall_with_hopfieldnetwork(patterns, cues):
    network = HopfieldNetwork(patterns.shape[1])
    network.train_pattern(patterns.T.astype(np.float64))
    states = cues.astype(np.float64)
    for state in states:
        network.set_initial_neurons_state(state)
        network.update_neurons(0, "async", run_max=True)
    return states


def measure_classical_recall(flip_count, thread_count, seed):
    """Return each implementation's seconds and cell accuracy on the patterns of `seed`."""
    rng = np.random.default_rng(seed)
    patterns = rng.choice([-1, 1], (100, 1000))
    expected = np.repeat(patterns, 10, axis=0)
    cues = damage(expected, flip_count, seed=rng)
    implementations = [
        ("conca, hebb", partial(recall_with_conca, "hebb", thread_count), 7),
        ("conca, default", partial(recall_with_conca, "pseudo_inverse", thread_count), 7),
        ("NumPy, recomputed fields", recall_with_recomputed_fields, 2),
        ("NumPy, cached fields", recall_with_cached_fields, 2),
    ]
    if thread_count == 1 and seed == SEEDS[0]:  # One run takes longer than all the others together.
        implementations.append(("hopfieldnetwork", recall_with_hopfieldnetwork, 1))
    measurements = {}
    for name, recall_cues, repeat_count in implementations:
        with threadpool_limits(thread_count):
            timing = time_fastest_call(recall_cues, patterns, cues, repeat_count=repeat_count)
        measurements[name] = (timing.seconds, (timing.result == expected).mean())
    return measurements


def benchmark_classical_recall():
    """Store 100 patterns of 1,000 neurons, and recall 1,000 cues. Medians over the seeds."""
    for flip_count, thread_count in (100, 1), (100, CORE_COUNT), (250, CORE_COUNT):
        runs = [measure_classical_recall(flip_count, thread_count, seed) for seed in SEEDS]
        print(f"{flip_count} flips, {thread_count} threads: seconds, ratio to conca, cell accuracy")
        baseline_seconds = None
        for name in runs[0]:
            seconds, accuracy = np.median([run[name] for run in runs if name in run], axis=0)
            baseline_seconds = baseline_seconds or seconds
            print(f"  {name:26}{seconds:8.3f}{seconds / baseline_seconds:8.1f}{accuracy:9.4f}")


def compute_projection_matrix(patterns):
    matrix = patterns.T @ np.linalg.solve(patterns @ patterns.T, patterns)
    np.fill_diagonal(matrix, 0)
    return matrix


def benchmark_fit():
    """Fit time of the pseudo-inverse rule at 4,000 neurons, in CPU seconds on one thread."""
    rng = np.random.default_rng(0)
    for pattern_count in 100, 1000:
        patterns = rng.choice([-1.0, 1.0], (pattern_count, 4000))
        memory = Hopfield(n_jobs=1)
        seconds = time_fastest_call(memory.fit, patterns, clock=time.process_time).seconds
        with threadpool_limits(1):
            peer = time_fastest_call(compute_projection_matrix, patterns, clock=time.process_time)
        print(f"  {pattern_count:5,} patterns: {seconds:.4f} s, NumPy {peer.seconds:.3f} s")


def compute_torch_attention(patterns, cues, *, beta):
    keys = torch.from_numpy(patterns)[None, None]
    queries = torch.from_numpy(cues)[None, None]
    result = torch.nn.functional.scaled_dot_product_attention(queries, keys, keys, scale=beta)
    return result[0, 0].numpy()


def get_peak_memory_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def time_interleaved_calls(implementations, cues, round_count):
    """Return each implementation's fastest timing. Interleaving cancels drift in the CPU's speed.

    A round calls each twice, because the idle threads of the previous one spin for a while.
    """
    timings = {name: [] for name in implementations}
    for _ in range(round_count):
        for name, recall_cues in implementations.items():
            timings[name].append(time_fastest_call(recall_cues, cues, repeat_count=2))
    return {name: min(runs, key=lambda timing: timing.seconds) for name, runs in timings.items()}


def benchmark_modern_recall():
    """Recall from 100,000 unit vectors of 384 numbers."""
    rng = np.random.default_rng(0)
    patterns = rng.standard_normal((100_000, 384), np.float32)
    patterns /= np.sqrt(np.einsum("ni,ni->n", patterns, patterns))[:, None]
    expected = patterns[::100]
    cues = expected + rng.standard_normal(expected.shape, np.float32) / 20

    # Peak memory is measured before torch is imported.
    initial_mib = get_peak_memory_mib()
    fit_seconds, default_memory = time_call(ModernHopfield().fit, patterns)
    default_memory.recall(cues)
    added_mib = get_peak_memory_mib() - initial_mib
    print(f"fit {fit_seconds:.2f} s; fit and recall raised peak memory by {added_mib:.0f} MiB")

    dot_memory = ModernHopfield("dot", beta=50).fit(patterns)
    implementations = {
        "torch attention": partial(compute_torch_attention, patterns, beta=50.0),
        "conca, default": default_memory.recall,
        "conca, one dot update": partial(dot_memory.recall, max_steps=1),
    }
    print("cues: seconds, speedup over torch, maximum error")
    for cue_count, round_count in (1, 5), (32, 5), (1000, 2):
        timings = time_interleaved_calls(implementations, cues[:cue_count], round_count)
        for name, timing in timings.items():
            speedup = timings["torch attention"].seconds / timing.seconds
            error = np.abs(timing.result - expected[:cue_count]).max()
            print(f"  {cue_count:5} {name:22}{timing.seconds:8.3f}{speedup:8.2f}{error:10.1e}")
    benchmark_soft_attention(patterns[:10_000], cues)


def benchmark_soft_attention(patterns, cues):
    """Compare with torch at beta = 5, where no pattern's weight is negligible."""
    implementations = {
        "torch": partial(compute_torch_attention, patterns, beta=5.0),
        "conca": partial(ModernHopfield("dot", beta=5).fit(patterns).recall, max_steps=1),
    }
    torch_timing, conca_timing = time_interleaved_calls(implementations, cues, 3).values()
    difference = np.abs(conca_timing.result - torch_timing.result).max()
    print(
        f"beta 5, {len(patterns):,} vectors: torch {torch_timing.seconds:.3f} s, "
        f"conca {conca_timing.seconds:.3f} s, maximum difference {difference:.0e}"
    )


def complete_by_nearest_neighbor(images):
    top_halves = images[:, :14].reshape(len(images), -1).astype(np.float32)
    if top_halves.max() > 1:  # Sums of products of gray levels are exact only in float64.
        top_halves = top_halves.astype(np.float64)
    half_squared_norms = np.square(top_halves).sum(axis=1) / 2
    nearest_indices = [
        (batch @ top_halves.T - half_squared_norms).argmax(axis=1)
        for batch in np.split(top_halves, 20)
    ]
    return images[np.concatenate(nearest_indices)]


def complete_by_recall(memory, images):
    cues = images.astype(np.float32)
    cues[:, 14:] = np.nan
    return memory.fit(images).recall(cues)


def benchmark_digit_completion():
    """Store 10,000 MNIST digits, and recall each from its top half."""
    grayscale = np.load(DATA_DIRECTORY / "mnist" / "mnist.npz")["x_train"][:10_000]
    binary = grayscale > 127
    modern = {
        "nearest neighbor": complete_by_nearest_neighbor,
        "ModernHopfield": partial(complete_by_recall, ModernHopfield()),
    }
    dense = {"DenseHopfield": partial(complete_by_recall, DenseHopfield())}
    print("seconds, speedup over the nearest neighbor, digits recalled exactly")
    for kind, images, implementations in (
        ("binary", binary, modern | dense),
        ("gray", grayscale, modern),
    ):
        timings = time_interleaved_calls(implementations, images, round_count=2)
        for name, (seconds, completed) in timings.items():
            speedup = timings["nearest neighbor"].seconds / seconds
            exact_count = (completed == images).all(axis=(1, 2)).sum()
            print(f"  {kind:8}{name:18}{seconds:6.2f}{speedup:6.2f}{exact_count:8,}")


def recall_with_rounded_ties(patterns, cue, rng):
    """Recall with weights divided by N, so that a zero field may be computed as ±1e-17."""
    weights = compute_hebbian_matrix(patterns).astype(np.float64) / len(cue)
    state = cue.copy()
    while True:
        previous_state = state.copy()
        for neuron in rng.permutation(len(state)):
            if weights[neuron] @ state * state[neuron] < 0:
                state[neuron] *= -1
        # Rounding errors can cause a cycle, so each sweep also stops with probability 0.01.
        if (state == previous_state).all() or rng.random() < 0.01:
            return state


def measure_recall_rates(trial_count=10_000):
    """Exact recall under Hebb's rule, on 25 neurons with 6 flips and new patterns in each trial."""
    rng = np.random.default_rng(0)
    max_standard_error = 0.5 / trial_count**0.5
    print(f"patterns, conca, ties decided by rounding (standard error ≤ {max_standard_error:.3f})")
    for pattern_count in 3, 4, 5, 6:
        successes = []
        for _ in range(trial_count):
            patterns = rng.choice([-1, 1], (pattern_count, 25))
            cue = damage(patterns[0], 6, seed=rng)
            conca_state = Hopfield("hebb").fit(patterns).recall(cue)
            rounded_state = recall_with_rounded_ties(patterns, cue, rng)
            successes.append(
                [(state == patterns[0]).all() for state in (conca_state, rounded_state)]
            )
        conca_rate, rounded_rate = np.mean(successes, axis=0)
        print(f"  {pattern_count}{conca_rate:8.3f}{rounded_rate:8.3f}")


def print_capacity_curve(rule, neuron_count, loads, **options):
    pattern_counts = np.rint(loads * neuron_count).astype(int)
    rates = capacity_curve(Hopfield(rule), neuron_count, pattern_counts, seed=0, **options)
    entries = [f"{load:.2f}: {rate:.3f}" for load, rate in zip(loads, rates, strict=True)]
    print(f"{rule}, {neuron_count} neurons, recall rate by load: {', '.join(entries)}")


def measure_capacity():
    """The critical loads of Hebb's rule and of minimum probability flow, and recall of letters."""
    print_capacity_curve("hebb", 2000, np.arange(10, 20) / 100, tolerance=0.05, trials=3)
    print_capacity_curve("mpf", 128, np.arange(13, 19) / 10, trials=10)
    print("26 letters of 7 x 7: stable patterns, and exact recall rates with 1, 3 and 5 flips")
    memories = {rule: Hopfield(rule) for rule in ("hebb", "storkey", "pseudo_inverse", "mpf")}
    memories["dense"] = DenseHopfield()
    for name, memory in memories.items():
        expected = np.repeat(memory.fit(letters(size=7)).patterns_, 300, axis=0)
        line = f"  {name:16}{memory.stable_.sum():3}"
        for flip_count in 1, 3, 5:
            recalled = memory.recall(damage(expected, flip_count, seed=0))
            line += f"{(recalled == expected).all(axis=(1, 2)).mean():6.2f}"
        print(line)


def run_recall_command(arguments, directory, extra_environment):
    return subprocess.check_output(
        [sys.executable, "-m", "conca", "recall", *arguments.split()],
        text=True,
        env=os.environ | extra_environment,
        cwd=directory,
        stderr=subprocess.DEVNULL,
    )


def benchmark_command():
    """`conca recall` from start to exit, on letters and on 20 images of 512 x 512."""
    images = np.random.default_rng(0).choice([-1, 1], (20, 512, 512))
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        for index, image in enumerate(images):
            write_grid(image, directory / f"{index}.png")
        write_grid(damage(images[:1], 50_000, seed=0)[0], directory / "cue.png")
        write_grid(damage(letters("T"), 4, seed=0)[0], directory / "cue.grid")
        empty_cache = {"NUMBA_CACHE_DIR": directory_name}
        for label, arguments, environment, repeat_count in [
            ("letters", "cue.grid --letters TLX", {}, 3),
            ("letters, first run", "cue.grid --letters TLX", empty_cache, 1),
            ("images", "cue.png --patterns .", {}, 3),
        ]:
            seconds, output = time_fastest_call(
                run_recall_command, arguments, directory, environment, repeat_count=repeat_count
            )
            print(f"  {label:20}{seconds:6.2f} s  {output.splitlines()[-2]}")


PARTS = {
    "modern": benchmark_modern_recall,
    "classical": benchmark_classical_recall,
    "fit": benchmark_fit,
    "digits": benchmark_digit_completion,
    "rates": measure_recall_rates,
    "capacity": measure_capacity,
    "command": benchmark_command,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    warnings.simplefilter("ignore", UnstablePatternWarning)
    for part in parser.parse_args().parts or ["modern", "classical", "digits"]:
        print(f"\n{PARTS[part].__doc__}")
        PARTS[part]()
