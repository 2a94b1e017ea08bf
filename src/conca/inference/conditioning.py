"""The `given=` and `initial_state=` arguments."""

import numbers
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from conca.utils.exceptions import ParameterError


def parse_given(
    given: Any,
    shape: tuple[int, ...],
    variables: Sequence[Hashable] | None = None,
    parameter: str = "given",
) -> np.ndarray:
    """Return the fixed values as a new float64 array of `shape`, with NaN for free variables.

    The keys of a mapping are names from `variables`, or indices if that is None. The model checks
    that each value is in its variable's domain. Errors name `parameter`.
    """
    fixed_values = np.full(shape, np.nan)
    if isinstance(given, Mapping):
        indices = None if variables is None else {name: i for i, name in enumerate(variables)}
        for key, value in given.items():
            if not isinstance(value, numbers.Real | np.bool_):
                raise ParameterError(parameter, f"maps {key!r} to {value!r}, which is not a number")
            index = _parse_index(key, shape) if indices is None else indices.get(key)
            if index is None:
                raise ParameterError(parameter, f"names {key!r}, which is not a model variable")
            fixed_values[index] = value
    elif given is not None:
        try:
            array = np.asarray(given, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise ParameterError(
                parameter,
                f"must be a mapping, or numbers with NaN for free variables, got {given!r:.60}",
            ) from error
        if array.shape != shape:
            raise ParameterError(parameter, f"has shape {array.shape}, expected {shape}")
        fixed_values[...] = array
    if np.isinf(fixed_values).any():
        infinite_index = np.argwhere(np.isinf(fixed_values))[0].tolist()
        raise ParameterError(parameter, f"has an infinite value at index {infinite_index}")
    return fixed_values


def parse_initial_state(
    initial_state: Any, fixed_values: np.ndarray, variables: Sequence[Hashable] | None = None
) -> np.ndarray:
    """Return the float64 values of all variables, in the shape of `fixed_values`.

    `initial_state` has any form that `parse_given` accepts. It needs a value for each variable at
    which `fixed_values` is NaN, and may omit the others. The model checks the domains.
    """
    values = parse_given(initial_state, fixed_values.shape, variables, "initial_state")
    is_free = np.isnan(fixed_values)
    is_omitted = np.isnan(values)
    if (is_free & is_omitted).any():
        variable = _describe_first_variable(is_free & is_omitted, variables)
        raise ParameterError(
            "initial_state", f"has no value for {variable}: every free variable needs one"
        )
    is_conflicting = ~is_free & ~is_omitted & (values != fixed_values)
    if is_conflicting.any():
        variable = _describe_first_variable(is_conflicting, variables)
        raise ParameterError(
            "initial_state", f"differs from given at {variable}: use the given value, or omit it"
        )
    return np.where(is_free, values, fixed_values)


def check_binary_values(parameter: str, values: np.ndarray, low_value: int) -> None:
    """Raise a `ParameterError` for `parameter` unless all `values` are `low_value` or 1."""
    is_invalid = (values != low_value) & (values != 1)
    if is_invalid.any():
        raise ParameterError(
            parameter, f"contains {values[is_invalid][0]}, expected only {low_value} or 1"
        )


def _describe_first_variable(mask: np.ndarray, variables: Sequence[Hashable] | None) -> str:
    index = np.argwhere(mask)[0].tolist()
    return f"index {index}" if variables is None else f"variable {variables[index[0]]!r}"


def _parse_index(key: object, shape: tuple[int, ...]) -> tuple[int, ...] | None:
    """Return `key` as an index into an array of `shape`, or None if it is not a valid one."""
    index = key if isinstance(key, tuple) else (key,)
    is_valid = len(index) == len(shape) and all(
        isinstance(coordinate, int | np.integer) and 0 <= coordinate < size
        for coordinate, size in zip(index, shape, strict=True)
    )
    return tuple(map(int, index)) if is_valid else None
