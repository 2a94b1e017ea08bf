"""Held-out likelihood of `EBM` and `Diffusion` on tables whose density is known."""

import functools

import numpy as np
import pytest
from scipy import stats

pytest.importorskip("torch")

import torch
from support.fake_gpu import use_any_gpu

import conca
from conca.neural import EBM, Diffusion
from conca.neural.density import ensemble
from conca.neural.training import base_estimator

SCALES = np.array([1, 2, 5, 0.1, 30])
CORRELATIONS = 0.7 + 0.3 * np.eye(5)
STUDENT = stats.multivariate_t(np.arange(5), CORRELATIONS * np.outer(SCALES, SCALES), df=5)
TRAINING_ROWS = STUDENT.rvs(600, random_state=0)
TEST_ROWS = STUDENT.rvs(2000, random_state=1)


@functools.cache
def fit_student_model(estimator_type):
    return estimator_type(n_steps=10, random_state=0).fit(TRAINING_ROWS)


def compute_log_likelihood(model, rows):
    return -model.energy(rows).mean() - conca.log_partition(model, seed=0).value


@pytest.mark.parametrize("estimator_type", [EBM, Diffusion])
def test_heavy_tailed_table_is_fitted_better_than_by_a_gaussian(estimator_type):
    expected = STUDENT.logpdf(TEST_ROWS).mean()
    gaussian = stats.multivariate_normal(TRAINING_ROWS.mean(0), np.cov(TRAINING_ROWS.T))
    assert gaussian.logpdf(TEST_ROWS).mean() < expected - 0.25
    actual = compute_log_likelihood(fit_student_model(estimator_type), TEST_ROWS)
    assert expected - 0.15 < actual < expected + 0.02


def test_marginal_transform_fits_lognormal_columns():
    gaussian = stats.multivariate_normal(cov=CORRELATIONS)
    logs = gaussian.rvs(2000, random_state=0)
    model = EBM(n_steps=1, random_state=0).fit(np.exp(logs[:600]))
    expected = np.mean(gaussian.logpdf(logs[600:]) - logs[600:].sum(1))
    assert expected - 0.25 < compute_log_likelihood(model, np.exp(logs[600:])) < expected + 0.02


@pytest.mark.parametrize("estimator_type", [EBM, Diffusion])
def test_conditional_inference_matches_quadrature(estimator_type):
    model = fit_student_model(estimator_type)
    given = {0: 0.5, 1: 2.0, 3: 3.05, 4: 20.0}
    grid, spacing = np.linspace(-60, 60, 2000, retstep=True)
    rows = np.tile([0.5, 2.0, np.nan, 3.05, 20.0], (len(grid), 1))
    rows[:, 2] = grid
    masses = np.exp(-model.energy(rows)) * spacing

    log_z = conca.log_partition(model, given=given, seed=0)
    assert log_z.value == pytest.approx(np.log(masses.sum()), abs=4 * log_z.stderr + 1e-3)
    samples = conca.sample(model, 2000, given=given, seed=0)
    assert samples.method == "rejection"
    assert (samples.states[:, 3] == 3.05).all()
    probabilities = np.interp(samples.states[:, 2], grid + spacing / 2, masses.cumsum())
    assert stats.kstest(probabilities / masses.sum(), "uniform").pvalue > 1e-3


@pytest.mark.parametrize(
    ("create_model", "feature_count"),
    [
        (EBM, 2),
        (EBM, 5),
        (functools.partial(EBM, "cd"), 2),
        (functools.partial(EBM, "dsm"), 5),
        (Diffusion, 2),
        (Diffusion, 5),
    ],
)
def test_harmful_training_does_not_lower_the_likelihood(create_model, feature_count):
    rows = np.random.default_rng(0).normal(size=(1200, feature_count))
    model = create_model(n_steps=30, batch_size=4, learning_rate=0.5, random_state=0)
    actual = compute_log_likelihood(model.fit(rows[:200]), rows[200:])
    assert actual > stats.norm.logpdf(rows[200:]).sum(1).mean() - 0.05 * feature_count


def test_default_training_stops_once_validation_stalls():
    rows = np.random.default_rng(0).normal(size=(100, 5))
    assert len(EBM(batch_size=16, random_state=0).fit(rows).loss_curve_) <= 500


@pytest.mark.parametrize("estimator_type", [EBM, Diffusion])
def test_ensemble_model_resumes_and_loads_on_a_device(estimator_type, tmp_path):
    rows = TRAINING_ROWS[:60].astype(np.float32)
    with use_any_gpu() as device:
        model = estimator_type(n_steps=2, device=device, checkpoint=tmp_path / "run")
        expected = model.fit(rows).energy(rows)
        assert model.config_.ensemble_size is not None
        conca.save(model, tmp_path / "model")
        loaded = conca.load(tmp_path / "model").to(device)
        np.testing.assert_array_equal(loaded.energy(rows), expected)
        assert (loaded.sample(3, given={0: 1.0})[:, 0] == 1).all()
        np.testing.assert_array_equal(model.fit(rows).energy(rows), expected)


@pytest.mark.parametrize("estimator_type", [EBM, Diffusion])
def test_checkpoint_without_an_ensemble_resumes(estimator_type, tmp_path, monkeypatch):
    rows = TRAINING_ROWS[:60]
    model = estimator_type(n_steps=2, checkpoint=tmp_path / "run")
    with monkeypatch.context() as patch:
        patch.setattr(base_estimator, "MIN_ENSEMBLE_FEATURES", 6)
        expected = model.fit(rows).loss_curve_
    assert model.fit(rows).loss_curve_ == expected
    assert model.config_.ensemble_size is None


def test_annealed_samples_of_an_ensemble_have_its_energy_distribution():
    model = fit_student_model(Diffusion)
    energies = model.energy(model.sample(500))
    assert stats.ks_2samp(energies, model.energy(TEST_ROWS)).pvalue > 1e-3
    gaussian = stats.multivariate_normal(TRAINING_ROWS.mean(0), np.cov(TRAINING_ROWS.T))
    assert stats.ks_2samp(energies, model.energy(gaussian.rvs(2000, random_state=0))).pvalue < 1e-3


@pytest.mark.parametrize("estimator_type", [EBM, Diffusion])
def test_repeated_values_do_not_shrink_the_other_variables(estimator_type):
    rows = np.random.default_rng(0).normal(size=(400, 5))
    rows[:, 2:] = rows[:, 2:] > 0.5
    samples = estimator_type(n_steps=1, random_state=0).fit(rows).sample(400)
    np.testing.assert_allclose(samples[:, :2].std(0), rows[:, :2].std(0), rtol=0.15)


def test_class_labels_raise_the_likelihood_of_a_heavy_tailed_table(tmp_path):
    labels = np.arange(600) % 2
    offsets = 3 * SCALES * labels[:, None] * [1, -1, 0, 0, 0]
    model = Diffusion(n_steps=1, random_state=0).fit(TRAINING_ROWS + offsets, labels)
    conca.save(model, tmp_path / "model")
    actual = conca.load(tmp_path / "model").log_likelihood(TEST_ROWS[:600] + offsets, labels)
    assert actual.mean() > STUDENT.logpdf(TEST_ROWS[:600]).mean() - 0.15


def test_ensemble_of_few_gaussian_rows_has_their_variance():
    rows = torch.randn(200, 5, generator=torch.Generator().manual_seed(0))
    mixture = ensemble.fit_ensemble(rows[:160], rows[160:]).to_mixture()
    samples = mixture.draw_samples(100_000, torch.Generator().manual_seed(0))
    torch.testing.assert_close(samples.var(0).mean().float(), rows.var(0).mean(), rtol=0.2, atol=0)
