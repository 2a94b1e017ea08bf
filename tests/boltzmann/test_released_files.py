"""Models and a checkpoint in file format 1, with the answers of the release that saved them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import conca
from conca.boltzmann.training.optimizer import GradientOptimizer
from conca.io.model_file import read_model

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1" / "boltzmann"
CHECKPOINT_PATH = FIXTURE_DIRECTORY / "checkpoint.safetensors"
EXPECTED_SCORES = json.loads((FIXTURE_DIRECTORY / "answers.json").read_text())
MODEL_NAMES = ["couplings", "flip_clusters", "hidden_couplings"]


def load_rows(name):
    with np.load(FIXTURE_DIRECTORY / "rows.npz") as arrays:
        return arrays[name]


def assert_equal_files(actual_path, expected_path):
    actual_class_name, actual = read_model(actual_path)
    expected_class_name, expected = read_model(expected_path)
    assert actual_class_name == expected_class_name
    assert actual.settings == expected.settings
    np.testing.assert_equal(actual.arrays, expected.arrays)


@pytest.fixture
def resumable_model(tmp_path):
    """The estimator whose interrupted fit wrote the checkpoint, with a copy of that file."""
    return conca.RBM(
        4,
        units=["gaussian"] + ["binary"] * 5,
        visible_couplings=True,
        n_iter=600,
        random_state=0,
        checkpoint=shutil.copy(CHECKPOINT_PATH, tmp_path),
    )


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_loads_with_the_same_scores(name):
    model = conca.load(FIXTURE_DIRECTORY / f"{name}.safetensors")
    np.testing.assert_allclose(model.score_samples(load_rows(name)[:5]), EXPECTED_SCORES[name])


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_model_is_saved_again_with_the_same_content(name, tmp_path):
    path = FIXTURE_DIRECTORY / f"{name}.safetensors"
    conca.save(conca.load(path), tmp_path / "model")
    assert_equal_files(tmp_path / "model", path)


def test_checkpoint_resumes_with_its_history(resumable_model):
    rows = load_rows("checkpoint")
    saved_history = read_model(CHECKPOINT_PATH)[1].settings["position"]["history"]
    resumable_model.fit(rows)
    assert resumable_model.history_[:2] == saved_history
    # Float32 rounding differs between CPUs, so the remaining updates are not bit-identical.
    assert resumable_model.score(rows) == pytest.approx(EXPECTED_SCORES["checkpoint"], abs=0.05)


def test_checkpoint_is_saved_again_with_the_same_content(resumable_model, monkeypatch):
    def interrupt_updates(self, *arguments, **options):
        Path(resumable_model.checkpoint).unlink()
        raise KeyboardInterrupt

    monkeypatch.setattr(GradientOptimizer, "run_updates", interrupt_updates)
    with pytest.raises(KeyboardInterrupt):
        resumable_model.fit(load_rows("checkpoint"))
    assert_equal_files(resumable_model.checkpoint, CHECKPOINT_PATH)
