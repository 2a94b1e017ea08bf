"""A neuron saved by release 0.1.0, with feature names and string classes."""

from pathlib import Path

import numpy as np
import pandas as pd

import conca
from conca.io.model_file import read_model

MODEL_PATH = Path(__file__).parents[1] / "fixtures/format_1/neuron/named_features.safetensors"


def test_released_file_gives_released_predictions():
    neuron = conca.load(MODEL_PATH)
    X = pd.DataFrame({"rain": [0, 1, 1, 0], "wind": [0.5, np.nan, 2, 1]})
    expected = [0.881188111, 0.002002222, 0.053558011, 0.982145069]
    np.testing.assert_allclose(neuron.predict_proba(X)[:, 1], expected, atol=1e-9)
    assert neuron.predict(X).tolist() == ["yes", "no", "no", "yes"]
    assert neuron.feature_names_in_.tolist() == ["rain", "wind"]


def test_released_file_is_saved_again_unchanged(tmp_path):
    conca.save(conca.load(MODEL_PATH), tmp_path / "copy.conca")
    _, expected = read_model(MODEL_PATH)
    _, actual = read_model(tmp_path / "copy.conca")
    assert actual.settings == expected.settings
    np.testing.assert_equal(actual.arrays, expected.arrays)
