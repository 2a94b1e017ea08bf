"""Detection, validation and encoding of class labels."""

import numpy as np
import torch
from torch import Tensor

from conca.neural.tensors import as_array
from conca.neural.training.layout import Data
from conca.utils.validation import check_integer

MAX_CLASS_COUNT = 10_000
#: With `target="auto"`, integer values are labels up to this many distinct ones. With an integer
#: dtype, they also are if they average `MIN_ROWS_PER_CLASS` rows each. These limits are heuristic.
SMALL_CLASS_COUNT = 20
MIN_ROWS_PER_CLASS = 20
MAX_DETECTED_CLASS_COUNT = 1000


def to_numpy(values: Data) -> np.ndarray:
    """Convert labels or numbers to a NumPy array of their own dtype."""
    return as_array(values) if isinstance(values, Tensor) else np.asarray(values)


def is_label_data(y: Data) -> bool:
    """Whether `y` is one column of text, booleans, categories or frequently repeated integers."""
    values = to_numpy(y)
    if values.size != len(values):
        return False
    if str(getattr(y, "dtype", "")) == "category":
        return True
    if values.dtype.kind == "O":  # Infer the dtype, since an object column may contain numbers.
        values = np.array(values.tolist())
    if values.dtype.kind not in "iuf":
        return True
    if not (values == values.round()).all():
        return False
    max_class_count = SMALL_CLASS_COUNT
    if values.dtype.kind != "f":
        max_class_count = max(SMALL_CLASS_COUNT, len(values) // MIN_ROWS_PER_CLASS)
    return len(np.unique(values)) <= min(max_class_count, MAX_DETECTED_CLASS_COUNT)


def find_classes(values: np.ndarray) -> np.ndarray:
    """Return the sorted distinct labels in `values`, the array of the argument `y`."""
    if values.size != len(values):
        raise ValueError(f"y has shape {values.shape}, expected one label per row")
    labels = values.ravel().tolist()
    for row_index, label in enumerate(labels):
        is_nan = isinstance(label, float) and np.isnan(label)
        if is_nan or not isinstance(label, str | int | float):
            raise ValueError(
                f"row {row_index} of y is {label!r}, which is not a label: drop or impute such rows"
            )
    text_count = sum(isinstance(label, str) for label in labels)
    if 0 < text_count < len(labels):
        raise ValueError(
            f"y mixes {text_count:,} strings with {len(labels) - text_count:,} numbers: "
            "convert all labels to one type"
        )
    classes = np.unique(np.array(labels) if values.dtype.kind == "O" else values)
    check_integer("the number of distinct labels", len(classes), 2, MAX_CLASS_COUNT)
    return classes


def encode_labels(name: str, values: Data, classes: Data) -> Tensor:
    """Return the index in `classes` of each label in the argument `name`, with the same shape."""
    labels = to_numpy(values)
    class_indices = {label: index for index, label in enumerate(to_numpy(classes).tolist())}
    try:
        indices = [class_indices[label] for label in labels.ravel().tolist()]
    except KeyError as error:
        raise ValueError(
            f"{name} contains {error.args[0]!r}, which is not among the labels "
            f"{list(class_indices)[:10]}"
        ) from None
    return torch.tensor(indices, dtype=torch.long, device="cpu").view(labels.shape)
