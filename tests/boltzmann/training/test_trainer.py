"""The stages, early stopping, mode weights and checkpoints of `fit`."""

import numpy as np
import pytest
from support.boltzmann_oracles import generate_clusters

import conca
from conca import RBM
from conca.boltzmann.training.optimizer import GradientOptimizer


@pytest.mark.parametrize("method", ["pcd", "cd", "tempered"])
def test_fit_approaches_the_true_log_likelihood(method):
    data = generate_clusters(3000, 12, seed=0, noise=0.15)
    model = RBM(8, method=method, n_iter=100, random_state=0).fit(data.rows[:2000])
    assert model.score(data.rows[2000:]) > data.log_likelihoods[2000:].mean() - 0.1


def test_early_stopping_prevents_overfitting_of_noise():
    training_rows, test_rows = np.random.default_rng(0).random((2, 200, 14)) < 0.5
    validated = RBM(32, n_iter=1500, random_state=0).fit(training_rows)
    unvalidated = RBM(32, n_iter=1500, validation_fraction=0, random_state=0).fit(training_rows)
    assert validated.n_iter_ < unvalidated.n_iter_
    true_log_likelihood = -14 * np.log(2)
    assert validated.score(test_rows) > true_log_likelihood - 0.2
    assert unvalidated.score(test_rows) < true_log_likelihood - 0.5


def test_scores_and_samples_reproduce_the_weights_of_separated_clusters():
    weights = (0.6, 0.3, 0.1)
    rows, labels, log_likelihoods = generate_clusters(3000, 100, 1, weights=weights, noise=0.05)
    model = RBM(40, n_iter=150, random_state=0).fit(rows[:2000])
    assert model.score(rows[2000:]) == pytest.approx(log_likelihoods[2000:].mean() - 0.15, abs=0.2)
    centers = np.array([rows[labels == label].mean(axis=0) for label in range(len(weights))])
    samples = conca.sample(model, 1000, seed=0)
    nearest_centers = ((samples.states[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)
    np.testing.assert_allclose(np.bincount(nearest_centers) / 1000, weights, atol=0.06)
    assert samples.ess > 300


def test_interrupted_fit_resumes_to_the_same_model(tmp_path, monkeypatch):
    rows = generate_clusters(600, 12, seed=0).rows
    settings = {"n_iter": 300, "visible_couplings": True, "random_state": 0}
    uninterrupted = RBM(6, **settings).fit(rows)
    run_updates = GradientOptimizer.run_updates
    update_counts = []

    def interrupt_60th_call(self, *arguments, **options):
        update_counts.append(self.update_count)
        if len(update_counts) == 60:
            raise KeyboardInterrupt
        run_updates(self, *arguments, **options)

    monkeypatch.setattr(GradientOptimizer, "run_updates", interrupt_60th_call)
    model = RBM(6, checkpoint=tmp_path / "checkpoint", **settings)
    with pytest.raises(KeyboardInterrupt):
        model.fit(rows)
    model.fit(rows)
    assert update_counts[60] == update_counts[59] > 0
    np.testing.assert_array_equal(model.components_, uninterrupted.components_)
    assert model.history_ == uninterrupted.history_
    with pytest.raises(ValueError, match="not a checkpoint of this fit"):
        model.fit(rows[1:])


@pytest.mark.parametrize(
    ("method", "interrupted_method"), [("pcd", "load_parameters"), ("tempered", "run_updates")]
)
def test_fit_interrupted_within_a_step_resumes_to_the_same_model(
    method, interrupted_method, tmp_path, monkeypatch
):
    rows = generate_clusters(128, 30, seed=0).rows
    settings = {"n_iter": 650, "batch_size": 116, "method": method, "random_state": 0}
    uninterrupted = RBM(30, **settings).fit(rows)
    original = getattr(GradientOptimizer, interrupted_method)

    def interrupt_after_call(self, *arguments, **options):
        original(self, *arguments, **options)
        if self.update_count > 150:
            raise KeyboardInterrupt

    model = RBM(30, checkpoint=tmp_path / "checkpoint", **settings)
    with monkeypatch.context() as patch:
        patch.setattr(GradientOptimizer, interrupted_method, interrupt_after_call)
        with pytest.raises(KeyboardInterrupt):
            model.fit(rows)
    np.testing.assert_array_equal(model.fit(rows).components_, uninterrupted.components_)
    assert model.history_ == uninterrupted.history_


def test_verbose_reports_every_kind_of_fit_without_changing_it(capsys):
    rows = generate_clusters(60, 6, seed=0).rows
    quiet = RBM(3, n_iter=20, random_state=0).fit(rows)
    assert not capsys.readouterr().err
    verbose = RBM(3, n_iter=20, random_state=0, verbose=1).fit(rows)
    assert "updates 20, reconstruction error" in capsys.readouterr().err
    np.testing.assert_array_equal(verbose.components_, quiet.components_)
    verbose.partial_fit(rows)
    assert "reconstruction error" in capsys.readouterr().err
    conca.BoltzmannMachine(verbose=1, random_state=0).fit(rows)
    output = capsys.readouterr().err
    assert "pseudo-likelihood" in output
    assert "correlation error" in output


def test_checkpoint_does_not_overwrite_a_model_file(tmp_path):
    path = tmp_path / "model"
    conca.save(RBM(2, n_iter=1).fit(np.eye(4)), path)
    original_bytes = path.read_bytes()
    with pytest.raises(ValueError, match="not a checkpoint"):
        RBM(2, n_iter=1, checkpoint=path).fit(np.eye(4))
    assert path.read_bytes() == original_bytes
