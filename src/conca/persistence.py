"""`save` and `load`, for every class with `to_saved()` and the class method `from_saved(saved)`."""

import importlib
from typing import Any, Protocol, runtime_checkable

lazy import torch

from conca.io.files import FilePath
from conca.io.model_file import SavedModel, read_model, write_model

# The only classes that a file may name. `load` imports just the module that it needs.
_MODULES = {
    "Neuron": "conca.neuron.estimator",
    "TableClassifier": "conca.tables.estimators.sklearn_wrappers",
    "TableImputer": "conca.tables.estimators.sklearn_wrappers",
    "TableRegressor": "conca.tables.estimators.sklearn_wrappers",
    "TableModel": "conca.tables.estimators.table_model",
    "TableNeuron": "conca.tables.estimators.table_neuron",
    "BoltzmannMachine": "conca.boltzmann.estimators.general",
    "DeepBoltzmannMachine": "conca.boltzmann.estimators.deep",
    "RBM": "conca.boltzmann.estimators.rbm",
    "ConditionalEBM": "conca.neural.conditional.estimator",
    "Diffusion": "conca.neural.diffusion.estimator",
    "EBM": "conca.neural.ebm.estimator",
    "JEPA": "conca.neural.jepa.estimator",
    "DenseHopfield": "conca.hopfield.dense",
    "Hopfield": "conca.hopfield.classical",
    "ModernHopfield": "conca.hopfield.modern",
    "Ising": "conca.ising.model",
    "Potts": "conca.potts.model",
    "PottsMachine": "conca.sequences.estimator",
}


@runtime_checkable
class SupportsSaving(Protocol):
    """A model that converts itself to the content of a model file."""

    def to_saved(self) -> SavedModel: ...


def save(model: SupportsSaving, path: FilePath) -> None:
    """Write a model to one file.

    Parameters
    ----------
    model : model
        A fitted conca model.
    path : str or path-like
        The output file. An existing file is replaced only once the new one is complete.
    """
    class_name = type(model).__name__
    if class_name not in _MODULES or not isinstance(model, SupportsSaving):
        raise ValueError(f"cannot save a {class_name}: model must be one of {', '.join(_MODULES)}")
    write_model(path, class_name, model.to_saved())


def load(path: FilePath, net: torch.nn.Module | None = None) -> Any:
    """Read a model written by `save`. Loading runs no code from the file.

    Parameters
    ----------
    path : str or path-like
        The model file.
    net : torch.nn.Module, optional
        For a neural model that was trained with its own network: a network of the same
        architecture, which receives the weights.

    Returns
    -------
    model
        An instance of the class that was saved.
    """
    class_name, saved = read_model(path)
    if class_name not in _MODULES:
        raise ValueError(f"{path} contains the unknown model class {class_name}: upgrade conca")
    module_name = _MODULES[class_name]
    if net is not None and not module_name.startswith("conca.neural."):
        raise ValueError(f"{path} contains a {class_name}, which has no network: omit net=")
    options = {} if net is None else {"net": net}
    model_class = getattr(importlib.import_module(module_name), class_name)
    try:
        return model_class.from_saved(saved, **options)
    except (LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise ValueError(f"{path} does not contain a valid {class_name}: {error!r}") from error
