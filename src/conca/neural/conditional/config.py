"""The choices that, with the weights, define a `ConditionalEBM`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from conca.neural.losses.ranking import RANKING_LOSSES
from conca.neural.tensors import as_array, as_tensor
from conca.neural.training.labels import encode_labels
from conca.neural.training.layout import ArrayOrTensor, Data, DataLayout, match_container
from conca.utils.validation import check_choice


@dataclass(frozen=True, eq=False)
class LabelTargets:
    """Targets that are labels from `classes`, encoded as indices."""

    classes: np.ndarray

    @property
    def network_shape(self) -> tuple[int, ...]:
        """Shape of one target as a network receives it, which is one-hot."""
        return self.classes.shape

    def to_json(self) -> dict[str, Any]:
        """Return the entries for the "layout" of the model file."""
        return {"classes": self.classes.tolist(), "label_dtype": self.classes.dtype.str}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the targets described in the "layout" of a model file."""
        return cls(np.array(stored["classes"], stored["label_dtype"]))

    def encode_targets(self, y: Data, row_count: int) -> Tensor:
        """Return the indices, of shape (row_count, 1), of one label per row."""
        indices = encode_labels("y", y, self.classes)
        if indices.shape != (row_count, 1):
            _check_target_shape(indices, (row_count,))
        return indices.reshape(row_count, 1)

    def encode_candidates(self, candidates: Data, row_count: int) -> Tensor:
        """Return the indices, of shape (row_count, m), of m candidate labels."""
        indices = encode_labels("candidates", candidates, self.classes)
        return _broadcast_candidates(indices, row_count, ())

    def decode_targets(self, indices: Tensor, X: Data) -> ArrayOrTensor:
        """Return the labels at `indices`, as a tensor if `X` is one and they are not text."""
        labels = self.classes[as_array(indices)]
        if isinstance(X, Tensor) and labels.dtype.kind in "biuf":
            return torch.tensor(labels, device=X.device)
        return labels


@dataclass(frozen=True)
class NumericTargets:
    """Targets that are numbers of `layout`. With `is_flat`, `y` has no axis for its one column."""

    layout: DataLayout
    is_flat: bool

    @property
    def network_shape(self) -> tuple[int, ...]:
        """Shape of one target as a network receives it."""
        return self.layout.shape

    @property
    def _user_shape(self) -> tuple[int, ...]:
        return () if self.is_flat else self.layout.shape

    def to_json(self) -> dict[str, Any]:
        """Return the entries for the "layout" of the model file."""
        stored_layout = self.layout.to_json()
        dtype_name = stored_layout.pop("dtype")
        return {"answers": stored_layout | {"flat": self.is_flat}, "answer_dtype": dtype_name}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the targets described in the "layout" of a model file."""
        layout = DataLayout.from_json(stored["answers"] | {"dtype": stored["answer_dtype"]})
        return cls(layout, stored["answers"]["flat"])

    def encode_targets(self, y: Data, row_count: int) -> Tensor:
        """Return one target per row, with shape (row_count, 1, *network_shape)."""
        targets = self._to_finite_tensor("y", y)
        is_single_column = targets.shape in ((row_count,), (row_count, 1))
        if not (is_single_column and self.layout.shape == (1,)):
            _check_target_shape(targets, (row_count, *self._user_shape))
        return targets.reshape(row_count, 1, *self.network_shape)

    def encode_candidates(self, candidates: Data, row_count: int) -> Tensor:
        """Return m candidates per row, with shape (row_count, m, *network_shape)."""
        targets = self._to_finite_tensor("candidates", candidates)
        targets = _broadcast_candidates(targets, row_count, self._user_shape)
        return targets[..., None] if self.is_flat else targets

    def decode_targets(self, targets: Tensor, X: Data) -> ArrayOrTensor:
        """Return `targets` with the shape and dtype of `y` in `fit`, as a tensor if `X` is one."""
        if self.is_flat:
            targets = targets[..., 0]
        return match_container(X, targets.to(self.layout.dtype))

    def _to_finite_tensor(self, name: str, values: Data) -> Tensor:
        if hasattr(values, "columns") and not self.is_flat:
            self.layout.validate_rows(name, values)
        targets = as_tensor(name, values).detach().to(self.layout.compute_dtype)
        invalid_count = int((~targets.isfinite()).sum())
        if invalid_count > 0:
            raise ValueError(f"{name} contains NaN or infinity in {invalid_count:,} entries")
        return targets


def _check_target_shape(targets: Tensor, expected_shape: tuple[int, ...]) -> None:
    if targets.shape != expected_shape:
        raise ValueError(f"y has shape {tuple(targets.shape)}, expected {expected_shape}")


def _broadcast_candidates(candidates: Tensor, row_count: int, shape: tuple[int, ...]) -> Tensor:
    """Return shared (m, *shape) or per-row `candidates` with shape (row_count, m, *shape)."""
    is_shared = candidates.dim() == len(shape) + 1
    per_row = candidates.expand(row_count, *candidates.shape) if is_shared else candidates
    has_candidates = per_row.dim() >= 2 and per_row.shape[1] > 0
    if not has_candidates or len(per_row) != row_count or per_row.shape[2:] != shape:
        raise ValueError(
            f"candidates has shape {tuple(candidates.shape)}, "
            f"expected (m, *{shape}) or ({row_count}, m, *{shape})"
        )
    return per_row


@dataclass(frozen=True)
class ConditionalConfig:
    """The type of the targets, the loss, and how the network is called."""

    targets: LabelTargets | NumericTargets
    #: A key of `RANKING_LOSSES`.
    loss_name: str
    #: A key of `CALL_CONVENTIONS`. With "none", the network maps an input to logits.
    call_convention: str
    #: Whether the default network was replaced by a `LinearGaussianEnergy`.
    is_linear: bool = False

    def __post_init__(self) -> None:
        check_choice("loss", self.loss_name, RANKING_LOSSES)

    def to_json(self) -> dict[str, Any]:
        """Return the entries for the "layout" of the model file."""
        stored = self.targets.to_json() | {"loss": self.loss_name, "call": self.call_convention}
        if self.is_linear:
            stored["linear"] = True
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the configuration in the "layout" of a model file."""
        if "classes" in stored:
            return cls(LabelTargets.from_json(stored), stored["loss"], stored["call"])
        is_linear = stored.get("linear", False)
        return cls(NumericTargets.from_json(stored), stored["loss"], stored["call"], is_linear)
