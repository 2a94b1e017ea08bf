"""Memories saved by release 0.1.0, with that release's results in answers.json."""

import json
from pathlib import Path

import numpy as np
import pytest

import conca
from conca.io.model_file import read_model

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1" / "hopfield"
ANSWERS = json.loads((FIXTURE_DIRECTORY / "answers.json").read_text())
CUES = np.array(ANSWERS.pop("cues"), np.int8)


@pytest.mark.parametrize("name", ANSWERS)
def test_released_file_gives_released_results(name):
    memory = conca.load(FIXTURE_DIRECTORY / f"{name}.safetensors")
    expected = ANSWERS[name]
    assert repr(memory) == expected["repr"]
    assert memory.patterns_.dtype == expected["dtype"]
    np.testing.assert_allclose(memory.energy(CUES), expected["energies"], rtol=1e-9)
    np.testing.assert_allclose(memory.recall(CUES), expected["recalled"], atol=1e-4)


@pytest.mark.parametrize("name", ANSWERS)
def test_released_file_is_saved_again_unchanged(name, tmp_path):
    path = FIXTURE_DIRECTORY / f"{name}.safetensors"
    conca.save(conca.load(path), tmp_path / "copy.conca")
    _, expected = read_model(path)
    _, actual = read_model(tmp_path / "copy.conca")
    assert actual.settings == expected.settings
    np.testing.assert_equal(actual.arrays, expected.arrays)
