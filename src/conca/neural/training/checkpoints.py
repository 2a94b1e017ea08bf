"""Checkpoints: model files that also contain the state of the `Trainer`."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from conca.io.files import FilePath
from conca.io.model_file import SavedModel, read_model, write_model
from conca.neural.tensors import as_array
from conca.neural.training import distributed
from conca.neural.training.trainer import Trainer, select_prefix

CHECKPOINT_INTERVAL_SECONDS = 30.0


def compute_digest(data: Sequence[Tensor], *settings: object) -> str:
    """Return the SHA-256 digest of the bytes of `data` and the `repr` of `settings`."""
    digest = hashlib.sha256()
    for tensor in data:
        digest.update(as_array(tensor.contiguous()).data)
    digest.update(repr(settings).encode())
    return digest.hexdigest()


def extract_tensors(saved: SavedModel, prefix: str) -> dict[str, Tensor]:
    """Return the arrays of `saved` whose keys start with `prefix`, with the prefix removed."""
    return {key: torch.tensor(array) for key, array in select_prefix(saved.arrays, prefix).items()}


def read_checkpoint(path: FilePath) -> SavedModel | None:
    """Return the content of the file on every rank, or None if it does not exist."""
    saved = None
    # Other ranks may run on machines that do not share the file system.
    if distributed.get_rank() == 0 and os.path.exists(path):
        _, saved = read_model(path)
    return distributed.broadcast_value(saved)


def replace_model(path: FilePath, model: SavedModel) -> None:
    """Store `model` in an existing checkpoint, beside its unchanged trainer state."""
    if distributed.get_rank() > 0:
        return
    class_name, saved = read_model(path)
    arrays = {key: array for key, array in saved.arrays.items() if key.startswith("training.")}
    settings = model.settings | {"run": saved.settings["run"]}
    write_model(path, class_name, SavedModel(model.arrays | arrays, settings))


class Checkpointer:
    """Reads and writes the checkpoint of one training run. Only rank 0 accesses the file.

    Parameters
    ----------
    path : path-like
        The checkpoint file.
    trainer : Trainer
        The trainer whose state is stored.
    run_digest : str
        Identifies the data and the settings. A checkpoint with another digest is rejected.
    class_name : str
        Name of the estimator class, for `conca.load`.
    export_model : callable
        Returns the estimator's model file content, for the current weights of its module.
    """

    def __init__(
        self,
        path: FilePath,
        trainer: Trainer,
        run_digest: str,
        class_name: str,
        export_model: Callable[[], SavedModel],
    ) -> None:
        self._path = path
        self._trainer = trainer
        self._run_digest = run_digest
        self._class_name = class_name
        self._export_model = export_model
        self._next_write_time = 0.0

    def resume_training(self) -> None:
        """Load the state of the trainer from the file, if the file exists."""
        saved = read_checkpoint(self._path)
        if saved is None:
            return
        if saved.settings.get("run") != self._run_digest:
            raise ValueError(
                f"checkpoint={str(self._path)!r} is not a checkpoint of this data and these "
                "settings: delete the file, or pass another path"
            )
        self._trainer.load_state(extract_tensors(saved, "training."))

    def write_if_due(self) -> None:
        """Write the file if the interval has elapsed, or if training is complete."""
        is_due = self._trainer.is_complete or time.monotonic() > self._next_write_time
        if is_due and distributed.get_rank() == 0:
            self._write_checkpoint()
            self._next_write_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS

    def _write_checkpoint(self) -> None:
        state = self._trainer.get_state()
        arrays = {f"training.{key}": as_array(value) for key, value in state.items()}
        with self._trainer.use_averaged_weights():
            model = self._export_model()
        saved = SavedModel(model.arrays | arrays, model.settings | {"run": self._run_digest})
        write_model(self._path, self._class_name, saved)
