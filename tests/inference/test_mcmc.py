import numpy as np
import pytest
from support.ising_oracles import create_torus

import conca
from conca.runtime.executor import ThreadExecutor


class FirstRoundStarted(Exception):
    """Carries the number of items in the first parallel round."""


def count_batches(monkeypatch, model, sample_count, **options):
    def abort_round(_executor, _create_task, items, *_arguments):
        raise FirstRoundStarted(len(items))

    monkeypatch.setattr(ThreadExecutor, "run_tasks", abort_round)
    with pytest.raises(FirstRoundStarted) as started:
        conca.sample(model, sample_count, seed=0, **options)
    return started.value.args[0]


def create_glass(side):
    return conca.Ising(create_torus(side, np.random.default_rng(0).normal(size=2 * side**2)))


def test_long_sampling_has_batches_for_64_workers(monkeypatch):
    assert count_batches(monkeypatch, create_glass(64), 50_000, temperature=3) >= 64


def test_cheap_sampling_has_one_batch(monkeypatch):
    assert count_batches(monkeypatch, create_glass(8), 1000, temperature=3) == 1


def test_tempering_adds_no_ladders_to_fill_batches(monkeypatch):
    assert count_batches(monkeypatch, create_glass(64), 100, method="tempering") == 16
