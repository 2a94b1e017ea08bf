"""One released file of each model class, and a query whose answers were recorded with it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
MODEL_PATHS = sorted(FIXTURE_DIRECTORY.glob("format_*/*.safetensors"))
NEURAL_CLASS_NAMES = {"ConditionalEBM", "Diffusion", "EBM", "JEPA"}

ROWS = np.array([[0, 1, 0, 1], [1, 0, 1, 1], [1, 1, 0, 0]])
TABLE = pd.DataFrame({"colour": ["red", None, "blue"], "size": [2.5, 7.0, np.nan]})
QUERIES = {
    "Ising": lambda model: model.energy(ROWS),
    "Potts": lambda model: model.energy(ROWS),
    "PottsMachine": lambda model: model.energy(["ACGU", "-CGA", "UUUU"]),
    "RBM": lambda model: model.score_samples(ROWS),
    "BoltzmannMachine": lambda model: model.score_samples(ROWS),
    "DeepBoltzmannMachine": lambda model: model.transform(ROWS),
    "Neuron": lambda model: model.predict_proba(ROWS),
    "Hopfield": lambda model: model.energy(ROWS),
    "DenseHopfield": lambda model: model.energy(ROWS),
    "ModernHopfield": lambda model: model.energy(ROWS),
    "TableModel": lambda model: model.predict_proba(TABLE, "sold"),
    "TableNeuron": lambda model: model.predict_proba(TABLE),
    "TableClassifier": lambda model: model.predict_proba(TABLE),
    "TableRegressor": lambda model: model.predict(TABLE),
    "TableImputer": lambda model: np.asarray(model.transform(TABLE))[:, 1],
    "ConditionalEBM": lambda model: model.energy(ROWS[:, :2], [0.5, -1.0, 2.0]),
    "Diffusion": lambda model: [model.energy(ROWS[:, :2]), model.log_likelihood(ROWS[:, :2])],
    "EBM": lambda model: model.energy(ROWS[:, :2].astype(np.float32)),
    "JEPA": lambda model: model.route([1, 1], [8, 2], 2).energy(ROWS.reshape(3, 2, 2) - 0.5),
}

parametrize_model_paths = pytest.mark.parametrize(
    "path", MODEL_PATHS, ids=lambda path: f"{path.parent.name}-{path.stem}"
)


def skip_if_unavailable(path):
    if path.stem in NEURAL_CLASS_NAMES:
        pytest.importorskip("torch")


def compute_answers(model):
    return np.asarray(QUERIES[type(model).__name__](model), float)


def read_recorded_answers(path):
    return np.array(json.loads((path.parent / "answers.json").read_text())[path.stem])
