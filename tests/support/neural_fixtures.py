"""One small case for each mode of each neural estimator."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from conca.neural import EBM, JEPA, ConditionalEBM, Diffusion

_rng = np.random.default_rng(0)
X, DISPLACEMENTS = _rng.normal(size=(2, 60, 2)).astype(np.float32)
IMAGES = _rng.integers(256, size=(24, 8, 8), dtype=np.uint8)
LABELS = np.where(X[:, 0] > 0, "plus", "minus")
TARGETS = DISPLACEMENTS[:, 0]


class ModelCase(NamedTuple):
    #: Takes further constructor arguments, and returns a seeded, unfitted estimator.
    create_model: Callable
    fit_arguments: dict
    #: Returns an array of deterministic results of the fitted estimator.
    query_model: Callable


def _create_case(estimator_type, fit_arguments, query_model, **parameters):
    create_model = partial(estimator_type, random_state=0, **parameters)
    return ModelCase(create_model, fit_arguments, query_model)


def _create_transition_arguments(actions):
    return {"X": X, "actions": actions, "next_states": X + DISPLACEMENTS}


def _query_vector_energies(model):
    return model.energy(X)


def _query_image_energies(model):
    return model.energy(IMAGES)


def _query_energies_and_samples(model):
    return np.append(model.energy(X), model.sample(2))


def _query_energies_and_predictions(model):
    return np.append(model.energy(X, TARGETS), model.predict(X[:2]))


def _query_embeddings_and_plan(model):
    return np.append(model.transform(X), model.plan(X[0], X[1], 2))


MODELS = {
    "EBM": _create_case(EBM, {"X": X}, _query_vector_energies),
    **{
        f"EBM by {loss}": _create_case(EBM, {"X": X}, _query_vector_energies, loss=loss)
        for loss in ("pcd", "cd", "sm", "ssm", "dsm")
    },
    "EBM of images": _create_case(EBM, {"X": IMAGES}, _query_image_energies),
    "Diffusion": _create_case(Diffusion, {"X": X}, _query_energies_and_samples),
    "Diffusion of images": _create_case(Diffusion, {"X": IMAGES}, lambda model: model.sample(1)),
    "ConditionalEBM of numbers": _create_case(
        ConditionalEBM, {"X": X, "y": TARGETS}, _query_energies_and_predictions
    ),
    "ConditionalEBM of labels": _create_case(
        ConditionalEBM, {"X": X, "y": LABELS}, lambda model: model.energy(X, LABELS)
    ),
    "ConditionalEBM with joint density": _create_case(
        ConditionalEBM, {"X": X, "y": LABELS}, lambda model: model.predict_proba(X), joint=True
    ),
    "JEPA of images": _create_case(JEPA, {"X": IMAGES}, _query_image_energies),
    "JEPA of transitions": _create_case(
        JEPA, _create_transition_arguments(DISPLACEMENTS), _query_embeddings_and_plan
    ),
    "JEPA of discrete actions": _create_case(
        JEPA, _create_transition_arguments(DISPLACEMENTS.argmax(1)), _query_embeddings_and_plan
    ),
}
