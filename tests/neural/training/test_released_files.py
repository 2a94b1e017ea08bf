"""Files that commit 3703b81 wrote for `Diffusion`, `ConditionalEBM` and `JEPA` keep their meaning.

The default networks take megabytes, so for each of `MODEL_CASES` the manifest holds the settings,
the key, shape and dtype of every array, and the outputs of that commit for arrays that are
generated from their keys. `CHECKPOINT_CASES` have small networks, and are stored as files.
"""

import json
import shutil
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

pytest.importorskip("torch")

import torch
from torch import nn

import conca
from conca.io.model_file import SavedModel, read_model
from conca.neural import (
    JEPA,
    ClassifierEnergy,
    ConditionalEBM,
    Diffusion,
    HopfieldAssociation,
    HopfieldLookup,
    HopfieldPooling,
    ImageEncoder,
    ImageEnergy,
    VectorEnergy,
)
from conca.neural.conditional import linear_baseline

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "format_1" / "neural_models"
POSITIVE_KEY_SUFFIXES = ("running_var", "scale", "variances", "rest", "high", "shares", "radius")


def create_values(seed, *shape):
    """Return multiples of 1/64 in [-2, 2), which are the same on every platform."""
    indices = np.arange(np.prod(shape, dtype=int))
    return ((indices**2 * 31 + indices * seed + seed) % 251 / 64 - 2).reshape(shape)


VECTORS = create_values(1, 60, 2)
ACTIONS = create_values(2, 60, 2)
LONG_VECTORS = create_values(3, 24, 130)
IMAGES = create_values(4, 24, 8, 8)
COLOR_IMAGES = create_values(5, 24, 18, 18, 3)
LABELS = np.where(VECTORS[:, 0] > 0, "plus", "minus")
TABLE = pd.DataFrame(VECTORS, columns=["a", "b"])
TARGET_TABLE = pd.DataFrame(ACTIONS, columns=["u", "v"])


class Case(NamedTuple):
    create_estimator: Callable
    data: dict
    compute_outputs: Callable
    create_net: Callable = lambda: None


class CollidingNames(nn.Module):
    """A user's network whose attribute names are also renamed attributes of conca's modules."""

    def __init__(self):
        super().__init__()
        self.standardizer = nn.Linear(2, 4)
        self.output_layer = nn.Linear(4, 1)

    def forward(self, states):
        return self.output_layer(self.standardizer(states).tanh())


def create_world_networks():
    class LinearPredictor(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)

        def forward(self, embeddings, actions):
            return embeddings + self.layer(actions)

    return nn.ModuleDict({"encoder": nn.Linear(2, 4), "predictor": LinearPredictor()})


def create_diffusion_case(X, output="auto", create_net=lambda: None):
    def compute_outputs(model):
        return np.ravel(model.denoise(X[:2], 0.5))[:16]

    return Case(partial(Diffusion, output, n_components=1), {"X": X}, compute_outputs, create_net)


def create_conditional_case(X, y, create_net=lambda: None, **options):
    def compute_outputs(model):
        energies = model.energy(X[:4], y[:4])
        if hasattr(model, "classes_"):
            return energies
        # The first start states are the means of the proposal network.
        return np.append(energies, model.as_energy(np.asarray(X)[0]).start[:2])

    return Case(partial(ConditionalEBM, **options), {"X": X, "y": y}, compute_outputs, create_net)


def create_image_jepa_case(X):
    def compute_outputs(model):
        return np.append(model.transform(X[:2])[:, ::100], model.energy(X[:2]))

    return Case(JEPA, {"X": X}, compute_outputs)


def create_world_jepa_case(X, actions, create_net=lambda: None, **options):
    next_states = np.roll(X, 1, axis=0)

    def compute_outputs(model):
        energies = model.energy(X[:4], next_states[:4], actions=actions[:4])
        return np.append(energies, model.route(X[0], X[1], 3).energy(actions[:3]))

    data = {"X": X, "actions": actions, "next_states": next_states}
    return Case(partial(JEPA, **options), data, compute_outputs, create_net)


MODEL_CASES = {
    "diffusion_table": create_diffusion_case(TABLE),
    "diffusion_long_vectors": create_diffusion_case(LONG_VECTORS),
    "diffusion_images": create_diffusion_case(IMAGES),
    "diffusion_color_images": create_diffusion_case(COLOR_IMAGES, "energy"),
    "conditional_labels": create_conditional_case(VECTORS, LABELS),
    "conditional_joint_labels": create_conditional_case(VECTORS, LABELS, joint=True),
    "conditional_image_labels": create_conditional_case(IMAGES, np.arange(24) % 3, joint="pcd"),
    "conditional_wrapped_classifier": create_conditional_case(
        VECTORS, LABELS, lambda: ClassifierEnergy(nn.Linear(2, 2))
    ),
    "conditional_flat_numbers": create_conditional_case(VECTORS, ACTIONS[:, 0]),
    "conditional_table_numbers": create_conditional_case(TABLE, TARGET_TABLE),
    "jepa_images": create_image_jepa_case(IMAGES),
    "jepa_color_images": create_image_jepa_case(COLOR_IMAGES),
    "jepa_continuous_actions": create_world_jepa_case(VECTORS, ACTIONS),
    "jepa_integer_actions": create_world_jepa_case(VECTORS, (64 * ACTIONS).astype(int)),
    "jepa_discrete_actions": create_world_jepa_case(IMAGES, np.arange(24) % 3),
}
CHECKPOINT_CASES = {
    "diffusion": create_diffusion_case(VECTORS, create_net=CollidingNames),
    "conditional": create_conditional_case(VECTORS, LABELS, lambda: nn.Linear(2, 2), joint=True),
    "jepa": create_world_jepa_case(
        VECTORS, np.arange(60) % 2, create_world_networks, embedding_size=2
    ),
}
PUBLIC_MODULES = {
    "HopfieldAssociation": partial(HopfieldAssociation, 4),
    "HopfieldLookup": partial(HopfieldLookup, 4, 3),
    "HopfieldPooling": partial(HopfieldPooling, 4),
    "ImageEncoder": partial(ImageEncoder, (8, 8)),
    "ImageEnergy": partial(ImageEnergy, (8, 8)),
    "VectorEnergy": partial(VectorEnergy, 2),
}


def fit_case(case, step_count, checkpoint):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = case.create_net()
    model = case.create_estimator(
        net=net, n_steps=step_count, batch_size=8, checkpoint=checkpoint, random_state=0
    )
    return model.fit(**case.data)


def describe_saved(saved):
    """Return the settings and the array types of `saved`, as they are in the manifest."""
    arrays = {key: f"{array.dtype} {array.shape}" for key, array in saved.arrays.items()}
    return json.loads(json.dumps({"settings": saved.settings, "arrays": arrays}))


def generate_array(key, template):
    """Return an array with the shape and dtype of `template`, and values that depend on `key`."""
    if key == "model.actions.rows":  # The actions that the cases pass must remain valid.
        return template
    values = create_values(zlib.crc32(key.encode()) % 251, *template.shape)
    if key.endswith(POSITIVE_KEY_SUFFIXES):
        values = 2 + values / 4
    elif key.endswith("low"):
        values = -2 + values / 4
    elif key.endswith("covariance"):
        values = values @ values.T
    elif template.ndim > 1:
        values = values / np.sqrt(max(1, template[0].size))
    return np.asarray(values, template.dtype)


def load_generated_model(case, model, settings):
    """Return a model of the same class as `model`, with `settings` and generated arrays."""
    arrays = {key: generate_array(key, array) for key, array in model.to_saved().arrays.items()}
    return type(model).from_saved(SavedModel(arrays, settings), net=case.create_net())


@pytest.fixture(scope="module")
def manifest():
    return json.loads((FIXTURE_DIRECTORY / "manifest.json").read_text())


@pytest.mark.parametrize("name", MODEL_CASES)
def test_stored_keys_settings_and_outputs_match_the_released_ones(
    name, manifest, tmp_path, monkeypatch
):
    # After one step, ridge regression would replace the network whose keys are compared.
    monkeypatch.setattr(linear_baseline, "supports_linear_baseline", lambda module: False)
    case = MODEL_CASES[name]
    expected = manifest["models"][name]
    model = fit_case(case, 1, tmp_path / "run.conca")

    checkpoint = describe_saved(read_model(tmp_path / "run.conca")[1])
    assert checkpoint["settings"] == expected["settings"]  # This includes the digest of the run.
    assert describe_saved(model.to_saved())["arrays"] == expected["arrays"]
    assert zlib.crc32(repr(sorted(checkpoint["arrays"].items())).encode()) == expected["crc32"]

    loaded = load_generated_model(case, model, expected["settings"])
    np.testing.assert_allclose(case.compute_outputs(loaded), expected["outputs"], 1e-3, 1e-4)
    assert describe_saved(loaded.to_saved()) == describe_saved(model.to_saved())


@pytest.mark.parametrize("name", CHECKPOINT_CASES)
def test_released_checkpoint_loads_and_resumes(name, manifest, tmp_path):
    case = CHECKPOINT_CASES[name]
    expected = manifest["checkpoints"][name]
    released_path = FIXTURE_DIRECTORY / f"{name}_checkpoint.safetensors"
    loaded = conca.load(released_path, net=case.create_net())
    np.testing.assert_allclose(case.compute_outputs(loaded), expected["loaded"], 1e-4, 1e-5)

    path = shutil.copy(released_path, tmp_path / "run.conca")
    fractions = []
    with conca.watching(lambda stage, fraction: fractions.append(fraction)):
        resumed = fit_case(case, 110, path)
    assert fractions[1] > 0.9
    np.testing.assert_allclose(case.compute_outputs(resumed), expected["resumed"], 1e-3, 1e-4)
    assert read_model(path)[1].arrays.keys() == read_model(released_path)[1].arrays.keys()


def test_released_diffusion_checkpoint_resumes_with_the_labels_that_it_ignored(manifest, tmp_path):
    case = CHECKPOINT_CASES["diffusion"]._replace(data={"X": VECTORS, "y": LABELS})
    path = shutil.copy(FIXTURE_DIRECTORY / "diffusion_checkpoint.safetensors", tmp_path / "run")
    expected = manifest["checkpoints"]["diffusion"]["resumed"]
    for _ in range(2):  # The second run reads the file that the first has rewritten.
        with pytest.warns(UserWarning, match="y is ignored, since checkpoint="):
            resumed = fit_case(case, 110, path)
        np.testing.assert_allclose(case.compute_outputs(resumed), expected, 1e-3, 1e-4)


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_public_modules_keep_their_state_dict_keys(name, manifest):
    assert list(PUBLIC_MODULES[name]().state_dict()) == manifest["state_dict_keys"][name]
