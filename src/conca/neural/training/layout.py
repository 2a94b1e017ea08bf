"""The shape, dtype and container of the data that an estimator was fitted to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from conca.neural.tensors import as_array
from conca.neural.training.standardization import validate_examples

#: What `validate_examples` accepts. A pandas DataFrame is array-like.
type Data = ArrayLike | Tensor
type ArrayOrTensor = np.ndarray | Tensor

_DTYPES_BY_NAME = {
    str(dtype): dtype for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)
}


def match_container(X: object, values: Tensor) -> ArrayOrTensor:
    """Return `values` as a tensor if `X` is one, and otherwise as a NumPy array."""
    return values if isinstance(X, Tensor) else as_array(values)


def _get_column_names(X: object) -> tuple[str, ...] | None:
    return tuple(str(name) for name in X.columns) if hasattr(X, "columns") else None


@dataclass(frozen=True)
class DataLayout:
    """The form of one argument of `fit`.

    Attributes
    ----------
    shape : tuple of int
        Shape of one example.
    dtype : torch.dtype
        Floating-point dtype of the data, or float32 for integers and booleans.
    is_tensor : bool
        Whether the argument was a torch tensor.
    columns : tuple of str or None
        Column names, if the argument was a DataFrame.
    """

    shape: tuple[int, ...]
    dtype: torch.dtype
    is_tensor: bool
    columns: tuple[str, ...] | None

    @classmethod
    def from_data(cls, X: object, data: Tensor) -> Self:
        """Return the layout of the argument `X`, whose values are `data`."""
        return cls(
            shape=tuple(data.shape[1:]),
            dtype=data.dtype if data.is_floating_point() else torch.float32,
            is_tensor=isinstance(X, Tensor),
            columns=_get_column_names(X),
        )

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the layout that `to_json` stored."""
        return cls(
            shape=tuple(stored["shape"]),
            dtype=_DTYPES_BY_NAME[stored["dtype"]],
            is_tensor=stored["tensors"],
            columns=None if stored["columns"] is None else tuple(stored["columns"]),
        )

    def to_json(self) -> dict[str, Any]:
        """Return the layout under the keys of the model file."""
        return {
            "shape": list(self.shape),
            "dtype": str(self.dtype),
            "tensors": self.is_tensor,
            "columns": None if self.columns is None else list(self.columns),
        }

    @property
    def feature_count(self) -> int:
        """Number of variables in one example."""
        return math.prod(self.shape)

    @property
    def compute_dtype(self) -> torch.dtype:
        """The dtype in which such data is standardized, which is at least float32."""
        return torch.promote_types(self.dtype, torch.float32)

    def validate_rows(self, name: str, X: Data) -> Tensor:
        """Return the argument `name` as a tensor, if it has this shape and these columns."""
        columns = _get_column_names(X)
        if self.columns and columns is not None and columns != self.columns:
            raise ValueError(
                f"{name} has the columns {list(columns)}, expected {list(self.columns)} as in fit"
            )
        data = validate_examples(name, X)
        if data.shape[1:] != self.shape:
            raise ValueError(
                f"{name} has rows of shape {tuple(data.shape[1:])}, expected {self.shape} as in fit"
            )
        return data

    def restore_container(self, states: Tensor) -> ArrayOrTensor:
        """Return `states` in this dtype, as a tensor or an array like the data in `fit`."""
        states = states.to(self.dtype)
        return states if self.is_tensor else as_array(states)
