"""`JEPA`'s image features, collapse detection, custom networks, files and invalid arguments."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

pytest.importorskip("torch")

import torch
from support.room_environment import draw_transitions
from torch import nn

import conca
from conca.neural import JEPA, CollapseWarning
from conca.neural.training import checkpoints

RANDOM_IMAGES = np.random.default_rng(0).integers(256, size=(60, 8, 8), dtype=np.uint8)
TRANSITIONS = draw_transitions(50)


def create_small_encoder(input_count=64):
    torch.manual_seed(0)
    return nn.Sequential(nn.Flatten(), nn.Linear(input_count, 12), nn.Tanh())


def draw_shape_images(count):
    """Return noisy images of a vertical line, a horizontal line or a ring, and their classes."""
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=count)
    row_indices, column_indices = np.mgrid[:12, :12]
    y = row_indices - rng.uniform(4, 7, (count, 1, 1))
    x = column_indices - rng.uniform(4, 7, (count, 1, 1))
    distances = np.choose(labels[:, None, None], [x, y, np.hypot(x, y) - 2.5])
    return np.exp(-(distances**2)) + 0.2 * rng.normal(size=distances.shape), labels


def test_image_features_halve_the_linear_probe_error():
    images, labels = draw_shape_images(1000)

    def compute_probe_error(features):
        probe = make_pipeline(StandardScaler(), LogisticRegression())
        return 1 - probe.fit(features[:30], labels[:30]).score(features[30:], labels[30:])

    untrained = JEPA(n_steps=0, batch_size=32, random_state=0).fit(images)
    trained = JEPA(n_steps=120, batch_size=32, random_state=0).fit(images)
    pixel_error = compute_probe_error(images.reshape(1000, -1))
    untrained_error = compute_probe_error(untrained.transform(images))
    assert compute_probe_error(trained.transform(images)) < min(pixel_error, untrained_error) / 2
    assert not trained.collapsed_
    assert trained.rank_ > 3

    matched_energies = trained.energy(images[:200])
    mismatched_energies = trained.energy(images[:200], images[200:400])
    assert np.mean(matched_energies < mismatched_energies) > 0.9


@pytest.mark.parametrize(
    "data", [{"X": RANDOM_IMAGES}, draw_transitions(200)], ids=["images", "transitions"]
)
def test_training_without_the_regularizer_warns_of_collapse(data):
    net = create_small_encoder(data["X"][0].size)
    model = JEPA(net=net, n_steps=150, batch_size=16, learning_rate=0.02, random_state=0)
    assert not clone(model).fit(**data).collapsed_
    with pytest.warns(CollapseWarning, match="set guard=True"):
        model.set_params(guard=False).fit(**data)
    assert model.collapsed_
    assert len(model.spread_curve_) == 150
    assert model.spread_curve_[-1] < model.spread_curve_[0] / 5


def test_loaded_image_model_gives_identical_features(tmp_path):
    model = JEPA(n_steps=3, batch_size=8, random_state=0).fit(RANDOM_IMAGES)
    conca.save(model, tmp_path / "model.conca")
    loaded = conca.load(tmp_path / "model.conca")
    np.testing.assert_array_equal(loaded.transform(RANDOM_IMAGES), model.transform(RANDOM_IMAGES))
    assert (loaded.spread_, loaded.rank_) == (model.spread_, model.rank_)


def test_custom_networks_are_copied_trained_and_loaded(tmp_path):
    class LinearPredictor(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 5)

        def forward(self, embeddings, actions):
            return embeddings + self.layer(actions)

    def create_networks():
        return nn.ModuleDict({"encoder": create_small_encoder(2), "predictor": LinearPredictor()})

    net = create_networks()
    data = draw_transitions(100)
    model = JEPA(net=net, embedding_size=5, n_steps=5, random_state=0).fit(**data)
    assert torch.equal(net["encoder"][1].weight, create_small_encoder(2)[1].weight)
    assert not torch.equal(net["encoder"][1].weight, model.encoder_[1].weight)

    conca.save(model, tmp_path / "model.conca")
    loaded = conca.load(tmp_path / "model.conca", net=create_networks())
    np.testing.assert_array_equal(loaded.plan([1, 1], [2, 2]), model.plan([1, 1], [2, 2]))
    with pytest.raises(ValueError, match="predictor fails on a batch of shape"):
        JEPA(net=net).fit(**data)


def test_image_size_limit_applies_only_to_the_default_encoder():
    images = RANDOM_IMAGES[:4].repeat(17, 1).repeat(17, 2)
    with pytest.raises(ValueError, match=r"136 × 136 pixels.*net="):
        JEPA().fit(images)
    model = JEPA(net=nn.AdaptiveAvgPool2d(3), n_steps=1, batch_size=4).fit(images)
    assert model.transform(images).shape == (4, 9)


def test_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "CHECKPOINT_INTERVAL_SECONDS", 0.0)
    model = JEPA(net=create_small_encoder(), n_steps=110, batch_size=4, random_state=0)
    expected = clone(model).fit(RANDOM_IMAGES)

    model.set_params(checkpoint=tmp_path / "run.conca")
    with pytest.raises(KeyboardInterrupt), conca.watching(lambda stage, fraction: fraction > 0.95):
        model.fit(RANDOM_IMAGES)
    fractions = []
    with conca.watching(lambda stage, fraction: fractions.append(fraction)):
        model.fit(RANDOM_IMAGES)

    assert fractions[1] > 0.9
    np.testing.assert_array_equal(model.transform(RANDOM_IMAGES), expected.transform(RANDOM_IMAGES))
    assert model.spread_curve_ == expected.spread_curve_


@pytest.mark.parametrize(
    ("shape", "dtype"), [((1, 8, 8), torch.float64), ((9, 20, 3), torch.float32)]
)
def test_tensor_inputs_keep_their_dtype_and_features_are_scale_invariant(shape, dtype):
    data = torch.rand(20, *shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    original_data = data.clone()
    model = JEPA(n_steps=1, batch_size=8, random_state=0)
    features = model.fit_transform(data)
    assert (features.shape, features.dtype) == ((20, len(model.get_feature_names_out())), dtype)
    assert torch.equal(data, original_data)
    torch.testing.assert_close(model.transform(data[:1]), features[:1], atol=1e-5, rtol=0)
    torch.testing.assert_close(model.fit_transform(255 * data - 9), features, atol=5e-3, rtol=0)

    actions = data[1:].flatten(1)[:, :4].view(-1, 2, 2)
    model.fit(data[:-1], actions=actions, next_states=data[1:])
    plan = model.plan(data[0], data[1], 3)
    assert (plan.shape, plan.dtype) == ((3, 2, 2), dtype)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guard": "off"}, "guard must be True or False"),
        ({"warp": -1}, "warp must be from 0 to 5"),
        ({"batch_size": 1}, "batch_size"),
        ({"net": nn.Linear(3, 3)}, r"encoder fails .* \(2, 8, 8\)"),
        ({"net": nn.ModuleDict({"head": nn.Tanh()})}, "head"),
    ],
)
def test_fit_rejects_invalid_hyperparameters(options, message):
    with pytest.raises(ValueError, match=message):
        JEPA(**options).fit(RANDOM_IMAGES)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"X": RANDOM_IMAGES.reshape(60, 64)}, r"reshape\(-1, 8, 8\)"),
        ({"X": np.zeros_like(RANDOM_IMAGES)}, "all 60 examples are identical"),
        (TRANSITIONS | {"next_states": None}, "next_states is None"),
        (TRANSITIONS | {"actions": TRANSITIONS["actions"][1:]}, r"actions has 49.*states\[:-1\]"),
        (TRANSITIONS | {"actions": np.zeros(50)}, "at least 2 distinct actions"),
        (TRANSITIONS | {"actions": np.full(50, np.nan)}, "row 0 of actions"),
        (TRANSITIONS | {"next_states": RANDOM_IMAGES[:50]}, "next_states has rows of shape"),
    ],
)
def test_fit_rejects_invalid_data(data, message):
    with pytest.raises(ValueError, match=message):
        JEPA().fit(**data)


def test_image_model_rejects_actions_and_planning():
    model = JEPA(n_steps=0).fit(RANDOM_IMAGES)
    with pytest.raises(ValueError, match="planning requires a model fitted with actions="):
        model.plan(RANDOM_IMAGES[0], RANDOM_IMAGES[1])
    with pytest.raises(ValueError, match="actions must be None"):
        model.energy(RANDOM_IMAGES, actions=np.zeros(60))


def test_transform_requires_a_fitted_model():
    with pytest.raises(ValueError, match="not fitted"):
        JEPA().transform(RANDOM_IMAGES)
