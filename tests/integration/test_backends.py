"""Results on joblib's backends equal those of one process."""

import logging
import os
import signal
import time

import dimod
import joblib
import numpy as np
import pytest
from support.ising_oracles import create_spin_glass, create_torus, plant_ground_state

import conca
from conca.runtime.cancellation import CancellationToken
from conca.runtime.executor import create_executor

distributed = pytest.importorskip("distributed")

DENSE = conca.Ising(*create_spin_glass(90, 0))
LATTICE = conca.Ising(create_torus(14, np.random.default_rng(0).choice([-1.0, 1.0], 392)))
SMALL = conca.Ising(*create_spin_glass(12, 1))


def fit_rbm():
    rows = np.random.default_rng(0).random((200, 40)) < np.linspace(0.1, 0.9, 40)
    return conca.RBM(30, n_iter=2, random_state=0).fit(rows)


def run_minimize(model, **options):
    result = conca.minimize(model, seed=0, **options)
    return result.states, result.energies, result.hits, result.restarts, result.optimal


def run_sample(model, **options):
    result = conca.sample(model, 20000, seed=0, **options)
    return result.states, result.energies, result.ess, result.r_hat


def run_log_partition(model, **options):
    result = conca.log_partition(model, method="ais", seed=0, **options)
    return result.value, result.stderr


def run_dimod_sampler():
    bqm = dimod.generators.ran_r(1, 60, seed=0)
    return [conca.DimodSampler().sample(bqm, num_reads=300, seed=0).record.sample]


JOBS = {
    "dense search": lambda: run_minimize(DENSE),
    "lattice search": lambda: run_minimize(LATTICE),
    "search with proven optimum": lambda: run_minimize(conca.Ising(*create_spin_glass(25, 0))),
    "chains": lambda: run_sample(LATTICE, temperature=3),
    "tempering": lambda: run_sample(SMALL, method="tempering"),
    "log Z": lambda: run_log_partition(SMALL, temperature=3),
    "dimod reads": run_dimod_sampler,
    "RBM chains": lambda: run_sample(fit_rbm(), method="chains"),
    "RBM log Z": lambda: run_log_partition(fit_rbm()),
}


@pytest.fixture(scope="module")
def client():
    options = {
        "host": "127.0.0.1",
        # With None, the scheduler's HTTP server takes port 8787, which parallel tests contend for.
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def count_executed_tasks(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def test_dask_results_equal_local_results(client):
    for name, run_job in JOBS.items():
        expected = run_job()
        previous_task_count = sum(count_executed_tasks(client).values())
        with joblib.parallel_config(backend="dask"):
            np.testing.assert_equal(run_job(), expected, name)
        assert sum(count_executed_tasks(client).values()) > previous_task_count, name
    assert all(count_executed_tasks(client).values())

    # With a time limit, the result may differ, but the limit and the target apply.
    couplings, min_energy = plant_ground_state(create_torus(30), 0)
    with joblib.parallel_config(backend="dask"):
        result = conca.minimize(conca.Ising(couplings), time_limit=600, stop_at=min_energy)
        assert result.energy == min_energy
        assert conca.minimize(DENSE, time_limit=0.5).energy == run_minimize(DENSE)[1][0]
        stopped = conca.minimize(DENSE, time_limit=600, callback=lambda seconds, _: seconds > 0.2)
        assert stopped.seconds < 300


@pytest.mark.parametrize("name", ["lattice search", "chains", "log Z"])
def test_losing_a_worker_does_not_change_the_result(client, name):
    class WorkerKiller(distributed.WorkerPlugin):
        """Kills its worker when that starts its second task."""

        started_count = 0

        def transition(self, key, start, finish, **details):
            if finish == "executing":
                self.started_count += 1
            if self.started_count == 2:
                os.kill(os.getpid(), signal.SIGKILL)

    client.wait_for_workers(2)
    killed_address = min(count_executed_tasks(client))
    client.run(
        lambda dask_worker: dask_worker.plugins.update(killer=WorkerKiller()),
        workers=[killed_address],
    )
    with joblib.parallel_config(backend="dask"):
        remote_result = JOBS[name]()
    assert killed_address not in client.nthreads()
    np.testing.assert_equal(remote_result, JOBS[name]())


def test_loky_result_equals_local_result():
    with joblib.parallel_config(backend="loky", n_jobs=2):
        remote_result = JOBS["log Z"]()
    assert remote_result == JOBS["log Z"]()


@pytest.mark.parametrize("backend", ["dask", "loky"])
def test_cancellation_reaches_running_items(client, backend, tmp_path):
    def wait_for_cancellation(item):
        marker_path, token = item
        marker_path.touch()
        deadline = time.monotonic() + 120
        while not token.is_cancelled and time.monotonic() < deadline:
            time.sleep(0.01)
        return token.is_cancelled

    def cancel_once_started():
        if marker_path.exists():
            token.cancel()

    token = CancellationToken()
    marker_path = tmp_path / "started"
    results = {}
    with joblib.parallel_config(backend=backend):
        create_executor(2).run_items(
            wait_for_cancellation,
            [(marker_path, token)],
            [token],
            results.__setitem__,
            cancel_once_started,
        )
    assert results == {0: True}
