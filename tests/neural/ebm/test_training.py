"""Training of `EBM`: early stopping, recovery from divergence, and checkpoints."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from support.continuous_energies import QuadraticNetwork

import conca
from conca.neural import EBM
from conca.neural.training import checkpoints

DATA = np.random.default_rng(0).normal(size=(300, 2))


def test_validation_prevents_overfitting_on_few_rows():
    training_data, test_data = np.random.default_rng(0).normal(size=(2, 150, 8))
    model = EBM(n_steps=400, batch_size=64, random_state=0).fit(training_data)
    assert model.energy(test_data).mean() - model.energy(training_data).mean() < 1.5


@pytest.mark.parametrize("fault_factor", [torch.nan, 1e30])
def test_training_recovers_from_divergent_step(fault_factor):
    net = QuadraticNetwork(inject_fault=lambda energies: energies * fault_factor, fault_call=50)
    model = EBM("sm", net=net, n_steps=150, learning_rate=0.1, random_state=0).fit(DATA)
    assert model.n_recoveries_ == 1
    assert len(model.loss_curve_) == 150
    torch.testing.assert_close(model.net_.factor.detach(), torch.eye(2), atol=0.2, rtol=0)


def test_training_reduces_excessive_learning_rate():
    model = EBM("dsm", n_steps=150, batch_size=64, learning_rate=10, random_state=0).fit(DATA)
    assert model.n_recoveries_ > 0
    assert np.corrcoef(model.energy(DATA), (DATA**2).sum(1))[0, 1] > 0.8


def test_unrecoverable_divergence_raises_and_leaves_model_unfitted():
    net = QuadraticNetwork()
    net.factor.data[0, 0] = torch.nan
    model = EBM(net=net)
    with pytest.raises(ValueError, match="still diverges"):
        model.fit(DATA)
    assert not hasattr(model, "module_")


# Each `fault_call` falls after the checkpoint of step 100.
@pytest.mark.parametrize(("loss", "fault_call"), [("nce", 140), ("pcd", 13 * 105)])
def test_interrupted_training_resumes_exactly(loss, fault_call, tmp_path, monkeypatch):
    def raise_interrupt(energies):
        raise KeyboardInterrupt

    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", -1)
    path = tmp_path / "run.conca"
    options = {"n_steps": 120, "batch_size": 16, "random_state": 0}
    uninterrupted = EBM(loss, net=QuadraticNetwork(), **options).fit(DATA)
    interrupting_net = QuadraticNetwork(inject_fault=raise_interrupt, fault_call=fault_call)
    with pytest.raises(KeyboardInterrupt):
        EBM(loss, net=interrupting_net, checkpoint=path, **options).fit(DATA)
    assert np.isfinite(conca.load(path, net=QuadraticNetwork()).energy(DATA)).all()

    resumed = EBM(loss, net=QuadraticNetwork(), checkpoint=path, **options).fit(DATA)
    assert resumed.net_.call_count < uninterrupted.net_.call_count / 3
    np.testing.assert_array_equal(resumed.energy(DATA), uninterrupted.energy(DATA))
    with pytest.raises(ValueError, match="not a checkpoint of this data"):
        resumed.fit(DATA + 1)
