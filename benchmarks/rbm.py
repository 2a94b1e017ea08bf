"""The RBM against scikit-learn, plain torch and the rbms package, on one core in float32.

    PYTHONPATH=.venv-peers python benchmarks/rbm.py [PART ...]
    PYTHONPATH=.venv-peers python benchmarks/rbm.py update --device cuda

The default is gibbs and update. With --device, conca and rbms both update on that device.
"""

import argparse
import itertools
import resource
import sys
import time
import warnings
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
from density import load_density_set, load_mnist
from sklearn.neural_network import BernoulliRBM
from threadpoolctl import threadpool_limits
from timing import time_call, time_fastest_call
lazy import torch
lazy from rbms.bernoulli_bernoulli.classes import BBRBM
lazy from rbms.sampler.pcd import PCD

import conca
from conca.boltzmann.inference.chains import BlockGibbsChains
from conca.boltzmann.training.config import UpdateConfig
from conca.boltzmann.training.dataset import compress_rows
from conca.boltzmann.training.optimizer import GradientOptimizer
from conca.runtime.devices import resolve_device

RACE_SETS = ("nltcs", "plants", "dna", "tmovie", "mnist", "jester", "accidents", "kosarek", "cr52")
STEPS_PER_TIMING = 10
UPDATES_PER_TIMING = 20
LEARNING_RATE = 1e-3


class PeerResult(NamedTuple):
    validation_score: float
    test_score: float
    seconds: float


def load_splits(name):
    return load_mnist() if name == "mnist" else load_density_set(name)


def copy_weights(source, target, dtype=np.float64):
    target.components_ = source.components_.astype(dtype)
    target.intercept_visible_ = source.intercept_visible_.astype(dtype)
    target.intercept_hidden_ = source.intercept_hidden_.astype(dtype)
    return target


def create_tensors(model, device="cpu"):
    """Return the components, visible biases and hidden biases of `model` as float32 tensors."""
    arrays = (model.components_, model.intercept_visible_, model.intercept_hidden_)
    return [torch.tensor(array, dtype=torch.float32, device=device) for array in arrays]


def measure_fit_seconds(model, X):
    return time_call(model.fit, X, clock=time.process_time).seconds


def measure_step_seconds(run_step, state):
    """Time `state = run_step(state)` along one continuing chain."""

    def run_steps():
        nonlocal state
        for _ in range(STEPS_PER_TIMING):
            state = run_step(state)

    return time_fastest_call(run_steps, repeat_count=10).seconds / STEPS_PER_TIMING


def benchmark_gibbs_step(options):
    torch.set_num_threads(1)
    X = load_mnist().training
    model = conca.RBM(512, n_iter=2, n_steps=1, random_state=0, n_jobs=1).fit(X)
    rows = X[:256].astype(np.float32)
    peer = copy_weights(model, BernoulliRBM(random_state=0), np.float32)
    components, visible_bias, hidden_bias = create_tensors(model)

    def run_torch_step(visible):
        hidden_means = torch.addmm(hidden_bias, visible, components.T).sigmoid_()
        hidden = (torch.rand(hidden_means.shape) < hidden_means).float()
        visible_means = torch.addmm(visible_bias, hidden, components).sigmoid_()
        return (torch.rand(visible_means.shape) < visible_means).float()

    chains = BlockGibbsChains(model.condition_on().parameters, len(rows), np.random.default_rng(0))
    chains.set_states(rows)

    peer_seconds = {
        "scikit-learn": measure_step_seconds(lambda v: peer.gibbs(v).astype(np.float32), rows),
        "torch": measure_step_seconds(run_torch_step, torch.from_numpy(rows)),
    }
    conca_seconds = {
        "conca.sample": measure_step_seconds(lambda _: chains.run_target_steps(1), None),
        "RBM.gibbs": measure_step_seconds(model.gibbs, rows),
        "on new rows": measure_step_seconds(lambda _: model.gibbs(rows), None),
    }
    print("One Gibbs step, 784 × 512, 256 chains")
    for name, seconds in (peer_seconds | conca_seconds).items():
        print(f"  {name:13} {seconds * 1e3:6.2f} ms  {min(peer_seconds.values()) / seconds:4.1f}x")


def benchmark_inference(options):
    """Time `transform` and `energy` against scikit-learn with the same weights and dtype."""
    binary_rows = load_mnist().training[:5000]
    model = conca.RBM(256, n_iter=2, random_state=0, n_jobs=1).fit(binary_rows)
    inputs = {
        "binary, float64": binary_rows.astype(np.float64),
        "binary, float32": binary_rows.astype(np.float32),
        "no zeros, float64": np.random.default_rng(0).random(binary_rows.shape),
    }
    print("5,000 rows, 784 × 256")
    for label, rows in inputs.items():
        peer = copy_weights(model, BernoulliRBM(), rows.dtype)
        for method, peer_method in (
            (model.transform, peer.transform),
            (model.energy, peer._free_energy),
        ):
            seconds = time_fastest_call(method, rows, repeat_count=5).seconds
            ratio = time_fastest_call(peer_method, rows, repeat_count=5).seconds / seconds
            print(f"  {method.__name__:10}{label:18}{seconds * 1e3:6.1f} ms  {ratio:4.1f}x")


def create_conca_updater(model, X, batch_indices, step_count, device):
    config = UpdateConfig("pcd", batch_indices.shape[1], step_count, device=device)
    optimizer = GradientOptimizer(model.condition_on().parameters, config, np.random.default_rng(0))
    rows = compress_rows([X], X.shape[1])
    learning_rates = np.full(len(batch_indices), LEARNING_RATE)
    return partial(optimizer.run_updates, rows, batch_indices, learning_rates, has_missing=False)


def create_sklearn_updater(model, batches):
    batch_size = batches.shape[1]
    peer = BernoulliRBM(model.n_components, learning_rate=LEARNING_RATE, batch_size=batch_size)
    copy_weights(model, peer, np.float32)
    peer.h_samples_ = np.zeros((batch_size, model.n_components), np.float32)
    random_state = np.random.RandomState(0)

    def run_updates():
        for batch in batches:
            peer._fit(batch, random_state)

    return run_updates


def create_rbms_updater(model, batches, step_count, device):
    # rbms imports h5py for its files, and TorchScript. Neither exists for this Python and torch.
    sys.modules.setdefault("h5py", mock.MagicMock())
    vars(torch.jit).setdefault("script", lambda function: function)

    batch_size = batches.shape[1]
    components, visible_bias, hidden_bias = create_tensors(model, device)
    peer = BBRBM(components.T.contiguous(), visible_bias, hidden_bias, device=device)
    for parameter in peer.parameters():
        parameter.grad = torch.zeros_like(parameter)
    optimizer = torch.optim.SGD(peer.parameters(), lr=LEARNING_RATE, maximize=True)
    sampler = PCD(peer, peer.init_chains(batch_size), step_count)
    row_weights = torch.ones(batch_size, device=device)
    device_batches = torch.from_numpy(batches).to(device)

    @torch.no_grad()
    def run_updates():
        """Run the body of the rbms training loop, without its checkpoints."""
        for batch in device_batches:
            optimizer.zero_grad(set_to_none=False)
            positive = peer.init_chains(batch_size, row_weights, batch)
            peer.compute_gradient(positive, sampler.get_conf_grad(batch))
            optimizer.step()
        visible_bias.cpu()  # synchronizes with the device

    return run_updates


def measure_update_seconds(X, hidden_count, batch_size, step_count, device):
    """Time one update of conca and then of each peer, from the same partly trained weights."""
    model = conca.RBM(hidden_count, n_iter=5, n_steps=1, random_state=0, n_jobs=1).fit(X)
    batch_indices = np.random.default_rng(0).integers(len(X), size=(UPDATES_PER_TIMING, batch_size))
    batches = X[batch_indices].astype(np.float32)
    updaters = [create_conca_updater(model, X, batch_indices, step_count, device)]
    if device is None:
        updaters.append(create_sklearn_updater(model, batches))
    updaters.append(create_rbms_updater(model, batches, step_count, device or "cpu"))
    timings = [time_fastest_call(updater, repeat_count=6) for updater in updaters]
    return [timing.seconds / UPDATES_PER_TIMING for timing in timings]


def benchmark_update(options):
    torch.set_num_threads(1)
    device = resolve_device(options.device)
    # Each model is (data set, hidden count), and each setting is (batch size, Gibbs steps).
    models = [("mnist", 512), ("c20ng", 256)]
    settings = [(256, 1), (256, 10), (2000, 10)]
    if device is None:
        models = [("nltcs", 16), ("plants", 64), ("mnist", 16), *models]
        settings = [(10, 1), (64, 1), (256, 1)]
    print(f"One update{'conca':>38}{'' if device else '   scikit-learn'}           rbms")
    for name, hidden_count in models:
        X = load_splits(name).training[:10_000]
        for batch_size, step_count in settings:
            seconds, *peer_seconds = measure_update_seconds(
                X, hidden_count, batch_size, step_count, device
            )
            ratios = "".join(f"{peer * 1e6:8.0f} {peer / seconds:5.1f}x" for peer in peer_seconds)
            label = f"{name} {X.shape[1]} × {hidden_count}, batch {batch_size}, PCD-{step_count}"
            print(f"  {label:36}{seconds * 1e6:7.0f} µs{ratios}", flush=True)


def tune_sklearn(X, splits):
    """Return the `BernoulliRBM` result with the best validation score on a small grid."""
    results = []
    for learning_rate, batch_size in itertools.product((0.1, 0.01), (10, 100)):
        peer = BernoulliRBM(16, learning_rate=learning_rate, batch_size=batch_size, random_state=0)
        seconds = measure_fit_seconds(peer, X)
        scorer = copy_weights(peer, conca.RBM(16))
        validation_score = scorer.score(splits.validation)
        results.append(PeerResult(validation_score, scorer.score(splits.test), seconds))
    return max(results)


def benchmark_time_to_quality(options):
    """Compare exact log-likelihoods: select on the validation split, and report the test split."""
    print("16 hidden units   scikit-learn's best      conca's defaults   time to the peer's figure")
    for name in options.sets:
        splits = load_splits(name)
        X = splits.training.astype(np.float32)
        peer = tune_sklearn(X, splits)
        default_score = conca.RBM(16, random_state=0, n_jobs=1).fit(X).score(splits.test)
        speedup = "not reached"
        for pass_count in 1, 2, 3, 4, 6, 8, 12, 20, 30, 50:
            model = conca.RBM(16, n_iter=pass_count, random_state=0, n_jobs=1)
            seconds = measure_fit_seconds(model, X)
            if model.score(splits.validation) >= peer.validation_score:
                speedup = f"{seconds:.3f} s, {peer.seconds / seconds:.1f}x"
                break
        print(
            f"  {name:9} {peer.test_score:13.2f} in {peer.seconds:5.2f} s {default_score:19.2f}"
            f"   {speedup} (n_iter={pass_count})",
            flush=True,
        )


def benchmark_streaming(options):
    """Compare `partial_fit` on float64 chunks of MNIST, created on demand, with `fit`."""
    training, _, test = load_mnist()
    model = conca.RBM(16, random_state=0, n_jobs=1)
    pass_count = 20
    chunk_size = 2500

    def run_passes():
        for pass_number in range(1, pass_count + 1):
            for start in range(0, len(training), chunk_size):
                model.partial_fit(training[start : start + chunk_size].astype(float))
            if pass_number in (1, pass_count):
                streamed_gb = pass_number * training.size * 8 / 1e9
                peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
                print(f"After {streamed_gb:.1f} GB of rows: peak memory {peak_mb:.0f} MB")

    seconds = time_call(run_passes, clock=time.process_time).seconds
    print(f"partial_fit {model.score(test):.2f} in {seconds:.0f} s")
    seconds = measure_fit_seconds(model.set_params(n_iter=pass_count), training)
    print(f"fit         {model.score(test):.2f} in {seconds:.0f} s")


def benchmark_coverage(options):
    """Count how often the 95% interval of AIS contains the exact log Z."""
    errors = []
    estimates = []
    for name in "nltcs", "plants", "dna", "baudio", "accidents":
        X = load_splits(name).training
        pass_count = round(400 * 128 / len(X))
        for seed in range(20):
            model = conca.RBM(8 + seed % 10, n_iter=pass_count, random_state=seed, n_jobs=1).fit(X)
            with warnings.catch_warnings(action="ignore"):
                estimate = conca.log_partition(model, method="ais", seed=seed, n_jobs=1)
            estimates.append(estimate)
            errors.append(estimate.value - conca.log_partition(model, method="exact").value)
    stderrs = np.array([estimate.stderr for estimate in estimates])
    covered_count = np.sum(np.abs(errors) <= 1.96 * stderrs)
    print(f"The 95% interval covers log Z for {covered_count} of {len(errors)} models")
    print(f"Standard errors: median {np.median(stderrs):.3f}, largest {stderrs.max():.3f}")
    print(f"Flagged as unreliable: {sum(not estimate.reliable for estimate in estimates)}")


BENCHMARKS = {
    "gibbs": benchmark_gibbs_step,
    "inference": benchmark_inference,
    "update": benchmark_update,
    "race": benchmark_time_to_quality,
    "coverage": benchmark_coverage,
    "stream": benchmark_streaming,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("benchmarks", nargs="*", choices=BENCHMARKS)
    parser.add_argument("--device")
    parser.add_argument("--sets", nargs="+", default=RACE_SETS, metavar="SET")
    options = parser.parse_args()
    with threadpool_limits(1):
        for name in options.benchmarks or ["gibbs", "update"]:
            BENCHMARKS[name](options)


if __name__ == "__main__":
    main()
