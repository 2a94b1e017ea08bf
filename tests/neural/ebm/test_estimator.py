"""`EBM`: fitting, inference, saving and invalid arguments."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import parametrize_with_checks

pytest.importorskip("torch")

import torch
from support.continuous_energies import QuadraticNetwork

import conca
from conca.neural import EBM, DenoisingScoreMatching, Energy

RING_WEIGHTS = np.arange(1, 9) / 36
GAUSSIAN_DATA = np.random.default_rng(0).normal(size=(300, 2))
DATA_WITH_NAN_ROW = np.where(np.arange(300)[:, None] == 17, np.nan, GAUSSIAN_DATA)


@pytest.fixture(scope="module")
def ring_data():
    """Eight Gaussians with `RING_WEIGHTS`, on a circle of radius 2."""
    rng = np.random.default_rng(0)
    angles = rng.choice(8, 4000, p=RING_WEIGHTS) * np.pi / 4
    return 2 * np.stack([np.cos(angles), np.sin(angles)], 1) + 0.15 * rng.normal(size=(4000, 2))


@pytest.fixture(scope="module")
def ring_model(ring_data):
    return EBM(n_steps=800, batch_size=128, random_state=0).fit(ring_data)


@parametrize_with_checks([EBM(n_steps=2, batch_size=8)])
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_default_loss_learns_weights_of_separated_modes(ring_model):
    samples = ring_model.sample(4000)
    assert (type(samples), samples.dtype) == (np.ndarray, np.float64)
    angles = np.arctan2(samples[:, 1], samples[:, 0])
    mode_indices = np.round(angles / (np.pi / 4)).astype(int) % 8
    np.testing.assert_allclose(np.bincount(mode_indices) / 4000, RING_WEIGHTS, atol=0.03)
    assert np.mean(np.abs(np.hypot(*samples.T) - 2) < 0.45) > 0.97


def test_energy_ranks_anomalies_and_increases_beyond_data_range(ring_data, ring_model):
    anomalies = np.random.default_rng(1).uniform(-4, 4, (1000, 2))
    energies = ring_model.energy(np.concatenate([ring_data[:1000], anomalies]))
    assert roc_auc_score(np.repeat([0, 1], 1000), energies) > 0.95
    distant_points = np.concatenate([ring_data[:50] * 10, ring_data[:50] * 1e4])
    assert (ring_model.energy(distant_points) > energies[:1000].max()).all()
    np.testing.assert_array_equal(
        ring_model.score_samples(anomalies), -ring_model.energy(anomalies)
    )


def test_fitted_model_supports_conditioning_and_composition(ring_model):
    conditional_samples = ring_model.sample(1000, given={0: 0.0})
    assert np.mean(conditional_samples[:, 1] < 0) == pytest.approx(0.7, abs=0.1)
    constraint = Energy(lambda states: 20 * torch.relu(1.8 - states[:, 1]) ** 2, 2)
    constrained_samples = conca.sample(ring_model.as_energy() + constraint, 200, seed=0)
    assert (constrained_samples.states[:, 1] > 1).all()


def test_loaded_model_gives_identical_results(ring_data, ring_model, tmp_path):
    path = tmp_path / "ring.conca"
    conca.save(ring_model, path)
    loaded = conca.load(path)
    np.testing.assert_array_equal(loaded.energy(ring_data), ring_model.energy(ring_data))
    np.testing.assert_array_equal(loaded.sample(5), ring_model.sample(5))
    with pytest.raises(ValueError, match="without net="):
        conca.load(path, net=QuadraticNetwork())


@pytest.mark.parametrize(
    "loss", ["nce", "pcd", "cd", "sm", "ssm", "dsm", DenoisingScoreMatching(0.1)]
)
def test_each_loss_trains_copy_of_custom_network_on_unscaled_columns(loss):
    standardized = np.random.default_rng(0).normal(size=(3000, 2)) @ [[1, 0.8], [0, 0.6]]
    scales = [5, 1e-3]
    means = [1000, 0]
    net = QuadraticNetwork()
    model = EBM(loss, net=net, n_steps=120, learning_rate=0.08, random_state=0)
    samples = model.fit(standardized * scales + means).sample(4000)
    covariance = np.cov(((samples - means) / scales).T)
    np.testing.assert_allclose(covariance, [[1, 0.8], [0.8, 1]], atol=0.15)
    assert torch.equal(net.factor, QuadraticNetwork().factor)


def test_loading_requires_matching_custom_network(tmp_path):
    path = tmp_path / "custom.conca"
    model = EBM(net=QuadraticNetwork(), n_steps=5, random_state=np.random.default_rng(0))
    conca.save(model.fit(GAUSSIAN_DATA), path)
    net = QuadraticNetwork()
    loaded = conca.load(path, net=net)
    np.testing.assert_array_equal(loaded.energy(GAUSSIAN_DATA), model.energy(GAUSSIAN_DATA))
    assert torch.equal(net.factor, model.net_.factor)
    with pytest.raises(ValueError, match="trained with a custom network"):
        conca.load(path)
    with pytest.raises(ValueError, match="do not match net"):
        conca.load(path, net=QuadraticNetwork(3))


def test_image_model_generates_and_inpaints():
    templates = np.zeros((2, 8, 9), np.uint8)
    templates[0, :, 1:3] = 255
    templates[1, :, 6:8] = 255
    labels = np.random.default_rng(0).integers(2, size=200)
    model = EBM(n_steps=150, batch_size=32, random_state=0).fit(templates[labels])

    def classify_images(images):
        distances = np.abs(images[:, None] - templates).mean((2, 3))
        assert np.median(distances.min(1)) < 8
        return distances.argmin(1)

    assert 0.15 < classify_images(model.sample(60)).mean() < 0.85
    masked_image = templates[1].astype(float)
    masked_image[4:] = np.nan
    inpainted = model.sample(20, given=masked_image)
    assert (inpainted[:, :4] == templates[1, :4]).all()
    assert (classify_images(inpainted) == 1).all()


@pytest.mark.parametrize("shape", [(1, 8, 8), (9, 10, 3), (2, 3), (130,)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_results_preserve_tensor_shape_and_dtype(shape, dtype):
    data = torch.randn(40, *shape, dtype=dtype, generator=torch.Generator().manual_seed(0))
    model = EBM(n_steps=2, batch_size=8, random_state=0).fit(data)
    samples = model.sample(2)
    energies = model.energy(data)
    assert (samples.shape, samples.dtype) == ((2, *shape), dtype)
    assert (energies.shape, energies.dtype) == ((40,), dtype)


def test_dataframe_column_names_and_constant_columns_are_preserved():
    table = pd.DataFrame({"a": GAUSSIAN_DATA[:, 0], "b": GAUSSIAN_DATA[:, 1], "c": 7.0})
    model = EBM(n_steps=20, random_state=0).fit(table)
    samples = model.sample(50, given={"b": 0.5})
    np.testing.assert_allclose(samples[:, 1:], [[0.5, 7]] * 50, atol=0.01)
    with pytest.raises(ValueError, match="columns"):
        model.energy(table[["b", "a", "c"]])


def test_random_state_determines_model_without_using_global_generator():
    global_state = torch.get_rng_state()
    model = EBM("pcd", n_steps=3, random_state=1).fit(GAUSSIAN_DATA)
    refitted = clone(model).fit(GAUSSIAN_DATA)
    np.testing.assert_array_equal(model.energy(GAUSSIAN_DATA), refitted.energy(GAUSSIAN_DATA))
    assert torch.equal(global_state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (DATA_WITH_NAN_ROW, "row 17 of X"),
        (GAUSSIAN_DATA[:, 0], "reshape"),
        (GAUSSIAN_DATA[:1], "at least 2"),
        (np.ones((9, 2)), "all 9 examples are identical"),
        ([["a", "b"]], "numbers"),
        (np.zeros((2, 200, 200)), "net="),
    ],
)
def test_fit_rejects_invalid_data(data, message):
    with pytest.raises(ValueError, match=message):
        EBM().fit(data)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"loss": "hinge"}, "loss must be one of.*'hinge'"),
        ({"n_steps": 0}, "n_steps"),
        ({"net": len}, "Module"),
        ({"net": torch.nn.Linear(2, 3)}, "one energy per state"),
        ({"net": QuadraticNetwork(3)}, "fails on a batch"),
    ],
)
def test_fit_rejects_invalid_parameter(parameters, message):
    with pytest.raises(ValueError, match=message):
        EBM(**parameters).fit(GAUSSIAN_DATA)


def test_sample_requires_fitted_model():
    with pytest.raises(ValueError, match="not fitted"):
        EBM().sample(1)


def test_energy_rejects_mismatched_shape(ring_model):
    with pytest.raises(ValueError, match=r"shape \(3,\), expected \(2,\)"):
        ring_model.energy(np.zeros((2, 3)))
