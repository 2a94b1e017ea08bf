"""Ising models that release 3703b81 saved, in the variants with labels and with file metadata."""

import json
from pathlib import Path

import numpy as np
import pytest
from support.ising_oracles import enumerate_states

import conca
from conca.io.model_file import read_model

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1" / "ising"
EXPECTED_ENERGIES = json.loads((FIXTURE_DIRECTORY / "energies.json").read_text())


def get_fixture_path(name):
    return FIXTURE_DIRECTORY / f"{name}.safetensors"


@pytest.mark.parametrize("name", EXPECTED_ENERGIES)
def test_released_model_has_the_same_energies(name):
    model = conca.load(get_fixture_path(name))
    states = enumerate_states(model.n_variables, model.values)
    assert model.energy(states).tolist() == EXPECTED_ENERGIES[name]


def test_released_model_keeps_its_labels():
    assert conca.load(get_fixture_path("qubo_with_labels")).variables == (("x", 1), 3, "y")


def test_released_model_keeps_its_file_metadata():
    source = conca.load(get_fixture_path("maxcut_with_source")).source
    assert (source.format, source.objective, source.maximize) == ("gset", "cut weight", True)


@pytest.mark.parametrize("name", EXPECTED_ENERGIES)
def test_released_model_is_saved_again_with_the_same_content(name, tmp_path):
    conca.save(conca.load(get_fixture_path(name)), tmp_path / "model")
    _, expected = read_model(get_fixture_path(name))
    _, actual = read_model(tmp_path / "model")
    assert actual.settings == expected.settings
    assert actual.arrays.keys() == expected.arrays.keys()
    for key, array in expected.arrays.items():
        np.testing.assert_array_equal(actual.arrays[key], array, strict=True)
