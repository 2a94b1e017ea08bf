"""`Diffusion.fit(X, y)`: samples and likelihoods of each class, and of all classes together."""

import numpy as np
import pytest
from scipy import stats

pytest.importorskip("torch")

import torch
from support.diffusion_oracles import has_moments
from support.fake_gpu import use_any_gpu
from torch import nn

import conca
from conca.neural import Diffusion

CLASS_MEANS = {"left": (-1, 0), "right": (1, 0.5)}
LABELS = np.where(np.arange(3000) % 4 == 0, "left", "right")
MEANS = np.array([CLASS_MEANS[label] for label in LABELS])
ROWS = MEANS + np.random.default_rng(0).normal(size=MEANS.shape)


class LabeledNetwork(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(3, 2)

    def forward(self, states, log_noise, labels):
        return self.embedding(labels) * states


@pytest.fixture(scope="module")
def model():
    return Diffusion(n_steps=10, random_state=0).fit(ROWS, LABELS)


def test_samples_of_overlapping_classes_have_their_moments(model):
    for label, mean in CLASS_MEANS.items():
        assert has_moments(model.sample(1000, y=label), mean, np.eye(2), tolerance=0.08)
    unconditional = model.sample(1000)
    assert has_moments(unconditional, ROWS.mean(0), np.cov(ROWS.T), tolerance=0.05)
    assert not has_moments(unconditional, CLASS_MEANS["right"], np.eye(2), tolerance=0.08)


def test_labels_can_be_per_row(model):
    samples = model.sample(1000, y=LABELS[:1000])
    assert has_moments(samples - MEANS[:1000], 0, np.eye(2), tolerance=0.05)
    expected = stats.norm.logpdf(ROWS[:200], MEANS[:200]).sum(1)
    assert np.abs(model.log_likelihood(ROWS[:200], LABELS[:200]) - expected).mean() < 0.1
    assert np.abs(model.log_likelihood(ROWS[:200]) - expected).mean() > 0.2


def test_network_learns_the_class_of_images():
    labels = (np.arange(400) % 4 == 0).astype(int)
    templates = np.zeros((2, 8, 8))
    templates[0, :4] = 1
    templates[1, 4:] = 1
    model = Diffusion(n_steps=80, batch_size=16, random_state=0).fit(templates[labels], labels)

    def classify_images(images):
        return np.abs(images[:, None] - templates).mean((2, 3)).argmin(1)

    assert (classify_images(model.sample(20, y=labels[:20], n_levels=12)) == labels[:20]).all()
    assert classify_images(model.sample(80, n_levels=12)).mean() == pytest.approx(0.25, abs=0.15)


@pytest.mark.parametrize("create_net", [lambda: None, LabeledNetwork, lambda: nn.Linear(3, 1)])
def test_model_with_a_single_row_class_is_saved_and_loaded(create_net, tmp_path):
    labels = (np.arange(50) == 7).astype(int)
    with use_any_gpu() as device:
        model = Diffusion(net=create_net(), n_steps=2, device=device, random_state=0)
        conca.save(model.fit(ROWS[:50], labels), tmp_path / "model")
        loaded = conca.load(tmp_path / "model", net=create_net()).to(device)
        assert loaded.classes_.tolist() == [0, 1]
        expected = model.sample(3, y=1, n_levels=4)
        np.testing.assert_array_equal(loaded.sample(3, y=1, n_levels=4), expected)


def test_invalid_labels_are_rejected(model):
    with pytest.raises(ValueError, match="y contains 'up', which is not among the labels"):
        model.sample(y="up")
    with pytest.raises(ValueError, match=r"y has shape \(2,\), expected one label or shape \(3,\)"):
        model.sample(3, y=["left", "right"])
    with pytest.raises(ValueError, match="a label for each of 3000 rows"):
        Diffusion().fit(ROWS, LABELS[:5])
    with pytest.raises(ValueError, match="takes no labels"):
        Diffusion(net=nn.Linear(130, 1)).fit(torch.rand(8, 130), LABELS[:8])


def test_regression_target_is_ignored_with_a_warning():
    with pytest.warns(UserWarning, match="is ignored"):
        model = Diffusion(n_steps=1).fit(ROWS[:30], ROWS[:30, 0])
    with pytest.raises(ValueError, match="requires a class-conditional model"):
        model.sample(y=0)
