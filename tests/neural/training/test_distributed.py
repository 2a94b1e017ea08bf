"""Two processes under torchrun, connected by gloo on the loopback address. Each runs this file."""

import os
import pickle
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support.forked_python import run_forked_python
from support.neural_fixtures import MODELS

import conca
from conca.neural import EBM
from conca.neural.training import distributed

COVARIANCE_FACTOR = np.triu(np.ones((4, 4)))
DATA = np.random.default_rng(0).normal(size=(4000, 4)) @ COVARIANCE_FACTOR


class QuadraticEnergy(torch.nn.Module):
    """A Gaussian energy that records its last training batch, and is infinite in one call."""

    def __init__(self, failing_call=0):
        super().__init__()
        self.whitener = torch.nn.Parameter(torch.eye(4))
        self.failing_call = failing_call
        self.call_count = 0

    def forward(self, states):
        self.call_count += 1
        if self.training:
            self.last_batch = states.detach()
        divisor = 0 if self.call_count == self.failing_call else 2
        return (states @ self.whitener).square().sum(1) / divisor


def create_gaussian_model(net=None, n_steps=150, **options):
    return EBM(
        "sm",
        net=net or QuadraticEnergy(),
        n_steps=n_steps,
        batch_size=64,
        learning_rate=0.1,
        random_state=0,
        **options,
    )


def compute_kl_divergence(model):
    """Return the Kullback-Leibler divergence of the learned Gaussian from that of the data."""
    whitened_factor = COVARIANCE_FACTOR / DATA.std(0) @ model.net_.whitener.detach().numpy()
    return (np.sum(whitened_factor**2) - 4) / 2 - np.linalg.slogdet(whitened_factor)[1]


def flatten_weights(model):
    return np.concatenate([array.ravel() for array in model.to_saved().arrays.values()])


def run_rank(output_directory):
    """Fit the models of all tests in this process, and write the results to a file."""
    rank = int(os.environ["RANK"])
    results = {}

    model = create_gaussian_model().fit(DATA)
    results["weights"] = flatten_weights(model)
    results["kl_divergence"] = compute_kl_divergence(model)
    results["last_batch"] = model.net_.last_batch.numpy()
    with mock.patch.object(distributed, "distribute_objective", lambda _, objective: objective):
        model = create_gaussian_model(n_steps=5).fit(DATA)
    results["unsynchronized_weights"] = flatten_weights(model)

    model = create_gaussian_model(QuadraticEnergy(failing_call=4 * rank), n_steps=9).fit(DATA)
    results["rollback"] = {"weights": flatten_weights(model), "count": model.n_recoveries_}

    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always")
        model = create_gaussian_model(n_steps=2).fit(DATA[:100] + 10 * rank)
    results["shards"] = {
        "weights": flatten_weights(model),
        "mean": model.module_.standardizer.mean.numpy(),
        "warning": str(caught_warnings[0].message),
    }

    path = output_directory / "run.conca"
    original = create_gaussian_model(n_steps=3, checkpoint=path).fit(DATA)
    resumed = create_gaussian_model(n_steps=3, checkpoint=path).fit(DATA)
    results["checkpoint"] = {
        "weights": flatten_weights(original),
        "resumed_weights": flatten_weights(resumed),
        "has_skipped_steps": resumed.net_.call_count < original.net_.call_count,
    }

    for name, case in MODELS.items():
        model = case.create_model(n_steps=3, batch_size=8, random_state=None)
        results[name] = flatten_weights(model.fit(**case.fit_arguments))
    (output_directory / f"{rank}.pickle").write_bytes(pickle.dumps(results))


def launch_two_ranks(output_directory):
    """Run this file under torchrun, and return the results of each rank."""
    options = ["--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    options += ["--local-addr=127.0.0.1"]
    if sys.platform == "linux":
        options += ["--start-method=fork", "--run-path"]  # the ranks share the launcher's imports
    environment = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[2]), *sys.path]),
    }
    with mock.patch.dict(os.environ, environment):
        run_forked_python(
            output_directory, "-m", "torch.distributed.run", *options, __file__, output_directory
        )
    return [pickle.loads((output_directory / f"{rank}.pickle").read_bytes()) for rank in (0, 1)]


# One test makes all assertions, so that parallel test workers do not each launch the processes.
def test_two_ranks_stay_synchronized_and_train_as_well_as_one(tmp_path):
    first, second = launch_two_ranks(tmp_path)

    for name in "weights", "rollback", "shards", "checkpoint", *MODELS:
        np.testing.assert_equal(first[name], second[name], name)
    assert not np.array_equal(first["unsynchronized_weights"], second["unsynchronized_weights"])
    assert not np.array_equal(first["last_batch"], second["last_batch"])

    single_rank_divergence = compute_kl_divergence(create_gaussian_model().fit(DATA))
    untrained_divergence = compute_kl_divergence(create_gaussian_model(n_steps=1).fit(DATA))
    assert first["kl_divergence"] < single_rank_divergence + 0.01 < untrained_divergence / 10

    assert first["rollback"]["count"] == 1
    np.testing.assert_allclose(first["shards"]["mean"], DATA[:100].mean(0) + 5)
    assert "different examples" in first["shards"]["warning"]

    checkpoint = first["checkpoint"]
    loaded = conca.load(tmp_path / "run.conca", net=QuadraticEnergy())
    np.testing.assert_array_equal(checkpoint["resumed_weights"], checkpoint["weights"])
    np.testing.assert_array_equal(flatten_weights(loaded), checkpoint["weights"])
    assert checkpoint["has_skipped_steps"]


if __name__ == "__main__":
    warnings.simplefilter("error")
    torch.set_num_threads(1)  # a preloaded torch has already read OMP_NUM_THREADS
    run_rank(Path(sys.argv[1]))
