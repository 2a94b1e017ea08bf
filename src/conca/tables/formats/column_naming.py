"""Unique names for the columns of a table file."""

import itertools
from collections.abc import Callable

from conca.tables.formats.read_log import ReadLog


def assign_column_names(
    header: list[str], has_values: Callable[[int], bool], log: ReadLog
) -> dict[str, int]:
    """Map a unique name to the index of each field that has a name in `header` or has values."""
    field_indices: dict[str, int] = {}
    for field_index, name in enumerate(header):
        if not name and not has_values(field_index):
            continue
        name = name or f"column_{field_index + 1}"
        unique_name = name
        if name in field_indices:
            candidates = (f"{name}_{number}" for number in itertools.count(2))
            unique_name = next(itertools.filterfalse(field_indices.__contains__, candidates))
            log.add_note(f"renamed the duplicate column {name} to {unique_name}")
        field_indices[unique_name] = field_index
    return field_indices
