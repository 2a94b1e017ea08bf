"""How `ConditionalEBM` detects its targets and its network, its file, and invalid arguments."""

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import conca
from conca.neural import ConditionalEBM

INPUTS = np.linspace(-1, 1, 100)[:, None]


class PairNetwork(nn.Module):
    def __init__(self, target_size):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1 + target_size, 16), nn.SiLU(), nn.Linear(16, 1))

    def forward(self, x, y):
        return self.layers(torch.cat([x, y], 1))


@pytest.mark.parametrize(
    ("y", "label_dtype_kind"),
    [
        (np.arange(60) % 3, "i"),
        (np.arange(60) % 2 == 0, "b"),
        (np.arange(60.0)[:, None] % 2, "f"),
        (pd.Categorical(np.arange(60) % 30), "i"),
        (np.arange(60), None),
        (np.arange(60) % 2 / 3, None),
    ],
)
def test_target_type_is_inferred_from_y_and_saved(y, label_dtype_kind, tmp_path):
    x = np.random.default_rng(0).random((60, 8, 8))
    model = ConditionalEBM(n_steps=1, batch_size=4).fit(x, y)
    assert (model.classes_.dtype.kind if hasattr(model, "classes_") else None) == label_dtype_kind
    conca.save(model, tmp_path / "model")
    loaded = conca.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.energy(x, y), model.energy(x, y))
    assert loaded.predict(x[:2]).dtype == model.predict(x[:2]).dtype


@pytest.mark.parametrize(
    ("create_net", "has_labels"),
    [
        (lambda: PairNetwork(1), False),
        (lambda: PairNetwork(1).layers.double(), False),
        (lambda: PairNetwork(2), True),
        (lambda: PairNetwork(2).layers, True),
        (lambda: nn.Linear(1, 2), True),
    ],
)
def test_custom_network_is_trained_and_loaded(create_net, has_labels, tmp_path):
    torch.manual_seed(0)
    x = torch.linspace(-1, 1, 300)[:, None]
    y = x[:, 0] > 0 if has_labels else 5 * x[:, 0]
    model = ConditionalEBM(
        net=create_net(), n_steps=50, batch_size=32, learning_rate=0.1, random_state=0
    )
    assert model.fit(x, y).score(x[::5], y[::5]) > 0.9
    conca.save(model, tmp_path / "model")
    loaded = conca.load(tmp_path / "model", net=create_net())
    assert torch.equal(loaded.predict(x[:3]), model.predict(x[:3]))


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({}, INPUTS, np.ones(3), "a target for each of 100 rows"),
        ({}, INPUTS[:3], [0.5, np.nan, 1], "row 1 of y"),
        ({}, INPUTS[:3], ["a", "b", None], "row 2 of y"),
        ({}, INPUTS[:3], ["a"] * 3, "distinct labels"),
        ({}, INPUTS[:3], np.array(["a", "b", 1], object), "mixes 2 strings with 1 numbers"),
        ({"loss": "mse"}, INPUTS, INPUTS, "loss must be one of"),
        ({"joint": True}, INPUTS, INPUTS, "joint=True requires labels"),
        ({"net": PairNetwork(3)}, INPUTS, INPUTS, "net must return one energy per pair"),
    ],
)
def test_fit_rejects_invalid_arguments(options, X, y, message):
    with pytest.raises(ValueError, match=message):
        ConditionalEBM(**options).fit(X, y)


def test_energy_rejects_an_unknown_label():
    model = ConditionalEBM(n_steps=1).fit(INPUTS, INPUTS > 0)
    with pytest.raises(ValueError, match="y contains 2, which is not among the labels"):
        model.energy([[0]], [2])


def test_predict_requires_a_fitted_model():
    with pytest.raises(ValueError, match="not fitted"):
        ConditionalEBM().predict(INPUTS)
