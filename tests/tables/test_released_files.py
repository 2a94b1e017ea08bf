"""Released model files that contain every column type and every kind of constraint."""

import json
from pathlib import Path

import numpy as np
import pytest

import conca
from conca.io.model_file import read_model
from conca.tables.schema.columns import COLUMN_TYPES

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format_1" / "tables"
EXPECTED = json.loads((FIXTURE_DIRECTORY / "answers.json").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def released_model():
    return conca.load(FIXTURE_DIRECTORY / "all_column_types.safetensors")


@pytest.fixture(scope="module")
def query_rows():
    return conca.read_table(FIXTURE_DIRECTORY / "rows.csv")


def test_fixture_contains_every_column_type_and_constraint(released_model):
    columns = released_model.schema.columns
    released_roles = set(COLUMN_TYPES) - {"ordinal", "multi_select", "time"}
    assert {column.role for column in columns.values()} == released_roles
    assert columns["customer_id"].integer_range == (1000, 1199)
    assert columns["code"].integer_range is None
    assert columns["rating"].has_missing_state
    assert columns["fee"].is_text_encoded
    assert not columns["town"].exact_state_mask.all()
    joint = released_model.condition_on().joint
    assert {equality.is_product for equality in joint.constraints.equalities} == {False, True}
    assert len(joint.constraints.orders) > 0
    assert len(joint.structural_zeros) > 0


def test_released_model_reproduces_its_results(released_model, query_rows):
    assert released_model.columns_["role"].to_dict() == EXPECTED["roles"]
    actual_results = {
        "energies": released_model.energy(query_rows),
        "anomaly_scores": released_model.oddness(query_rows),
        "target_probabilities": released_model.predict_proba(query_rows),
    }
    for key, actual in actual_results.items():
        np.testing.assert_allclose(actual, EXPECTED[key], rtol=1e-4, atol=1e-4)
    for name, expected_texts in EXPECTED["predictions"].items():
        predictions = released_model.predict(query_rows, name)
        assert [released_model.spell(name, value) for value in predictions] == expected_texts


def test_released_model_samples_every_column_type(released_model):
    rows = released_model.sample(100)
    assert rows["customer_id"].between(1000, 1199).all()
    assert rows["code"].is_unique
    assert (rows["country"] == "Italy").all()
    assert rows[["comment", "unused", "internal"]].isna().all(axis=None)
    assert rows["fee"].isin(["€0,5", "€1,5", "€3,5"]).all()
    assert (rows["joined"] <= rows["last_seen"]).all()
    assert ((rows["plan"] == "none") == (rows["streaming"] == "no plan")).all()
    np.testing.assert_allclose(rows["total"], rows["items"] * rows["price"])


def test_released_neuron_reproduces_its_results(query_rows):
    neuron = conca.load(FIXTURE_DIRECTORY / "classroom_neuron.safetensors")
    np.testing.assert_allclose(neuron.predict_proba(query_rows), EXPECTED["neuron_probabilities"])


@pytest.mark.parametrize(
    "path",
    sorted([*FIXTURE_DIRECTORY.glob("*.safetensors"), *FIXTURE_DIRECTORY.parent.glob("Table*")]),
    ids=lambda path: path.stem,
)
def test_saving_a_released_file_preserves_all_keys_and_values(path, tmp_path):
    conca.save(conca.load(path), tmp_path / "copy")
    _, original = read_model(path)
    _, copy = read_model(tmp_path / "copy")
    assert copy.settings == original.settings
    assert copy.arrays.keys() == original.arrays.keys()
    for key, array in original.arrays.items():
        np.testing.assert_array_equal(copy.arrays[key], array, strict=True)
