"""The canonical order and the JSON encoding of variable labels."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np


def compute_canonical_order(labels: Sequence[Any] | None) -> np.ndarray | None:
    """Return the permutation that sorts `labels`, or None if it is the identity.

    Algorithms process variables in this order, so the order of declaration cannot change a seeded
    result. Labels that cannot be compared are sorted by `repr`.
    """
    if labels is None:
        return None
    indices = list(range(len(labels)))
    try:
        order = sorted(indices, key=labels.__getitem__)
    except TypeError, ValueError:
        order = sorted(indices, key=lambda index: repr(labels[index]))
    return None if order == indices else np.array(order)


def encode_label(label: Hashable) -> Any:
    """Return `label` as a JSON value, with tuples as lists."""
    if isinstance(label, tuple):
        return [encode_label(item) for item in label]
    if label is None or isinstance(label, str | int | float | np.number):
        return label
    raise ValueError(
        f"cannot save the variable label {label!r} of type {type(label).__name__}: "
        "labels must be strings, numbers or tuples of them"
    )


def decode_label(value: Any) -> Hashable:
    """Return the label that `encode_label` encoded as `value`."""
    return tuple(map(decode_label, value)) if isinstance(value, list) else value
