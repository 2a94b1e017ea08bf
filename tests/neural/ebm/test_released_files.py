"""`EBM` files and checkpoints written by release 0.1.0 load, resume and keep their keys.

The large weight matrices in the two model files are periodic, so that the files compress.
Each checkpoint was interrupted at step 100 of 105.
"""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

pytest.importorskip("torch")

from support.continuous_energies import QuadraticNetwork

import conca
from conca.neural import EBM

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "format_1" / "ebm"
EXPECTED_RESULTS = json.loads((FIXTURE_DIRECTORY / "answers.json").read_text())


def create_data(*shape):
    """Return integer multiples of 1/64. A checkpoint hashes them, so they must be exact."""
    indices = np.arange(np.prod(shape), dtype=np.int64)
    return ((indices**3 % 127 - 63) / 64).reshape(shape).astype(np.float32)


def read_structure(path):
    """Return the shape of each array in a model file, and its settings."""
    with safe_open(path, "numpy") as file:
        keys = file.keys()
        shapes = {key: file.get_slice(key).get_shape() for key in keys}
        return shapes, json.loads(file.metadata()["conca"])["settings"]


def assert_matches_release(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("name", "shape"), [("image", (8, 8)), ("long_vector", (130,))])
def test_released_model_gives_same_energies_and_is_saved_with_same_keys(name, shape, tmp_path):
    released_path = tmp_path / "released.conca"
    compressed = (FIXTURE_DIRECTORY / f"{name}.safetensors.xz").read_bytes()
    released_path.write_bytes(lzma.decompress(compressed))
    model = conca.load(released_path)
    assert_matches_release(model.energy(create_data(12, *shape)), EXPECTED_RESULTS[name])
    conca.save(model, tmp_path / "saved.conca")
    assert read_structure(tmp_path / "saved.conca") == read_structure(released_path)


@pytest.mark.parametrize("name", ["nce", "pcd", "cd", "multiscale", "default_network"])
def test_released_checkpoint_loads_and_resumes(name, tmp_path):
    expected = EXPECTED_RESULTS[f"checkpoint_{name}"]
    released_path = FIXTURE_DIRECTORY / f"checkpoint_{name}.safetensors"
    path = shutil.copy(released_path, tmp_path)
    data = create_data(60, 2)
    has_custom_net = name != "default_network"

    def create_net():
        return QuadraticNetwork() if has_custom_net else None

    interrupted = conca.load(path, net=create_net())
    assert_matches_release(interrupted.energy(data[:6]), expected["interrupted"])

    loss = name if has_custom_net else "nce"
    resumed = EBM(
        loss, net=create_net(), n_steps=105, batch_size=8, checkpoint=path, random_state=0
    )
    resumed.fit(data)
    assert_matches_release(resumed.energy(data[:6]), expected["resumed"])
    assert resumed.loss_curve_[:3] == expected["losses"]
    if has_custom_net:
        # Training from the start would call the network at least once per step.
        assert resumed.net_.call_count < 105
    written_shapes, _ = read_structure(path)
    released_shapes, _ = read_structure(released_path)
    assert written_shapes.keys() == released_shapes.keys()
