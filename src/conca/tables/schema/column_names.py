"""Lookup of column names, tolerant of letter case and spacing."""

import difflib
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from conca.tables.schema.value_format import format_value, normalize_text

_MAX_SUGGESTION_COUNT = 6


def format_closest_matches(query: object, options: Iterable[object]) -> str:
    """List a few of `options` for an error message, in order of similarity to `query`."""
    text_by_key = {normalize_text(option): format_value(option) for option in options}
    closest_keys = difflib.get_close_matches(
        normalize_text(query), text_by_key, n=_MAX_SUGGESTION_COUNT, cutoff=0
    )
    suggestions = [text_by_key[key] for key in closest_keys]
    if len(text_by_key) > _MAX_SUGGESTION_COUNT:
        suggestions.append("...")
    return ", ".join(suggestions)


def _normalize_name(name: object) -> str:
    """Remove letter case, whitespace and underscores from `name`."""
    return re.sub(r"[\s_]", "", normalize_text(name))


class ColumnNames:
    """An index of `names` that matches exactly, or else by a unique normalized name."""

    def __init__(self, names: Sequence[Hashable]) -> None:
        self.names = list(names)
        self._exact_names = {name: name for name in names}
        keys = [_normalize_name(name) for name in names]
        key_counts = Counter(keys)
        self._name_by_key = {
            key: name for key, name in zip(keys, names, strict=True) if key_counts[key] == 1
        }

    def find_name(self, query: object) -> Hashable | None:
        """Return the name that matches `query`, or None."""
        name = self._exact_names.get(query) if isinstance(query, Hashable) else None
        return self._name_by_key.get(_normalize_name(query)) if name is None else name

    def resolve_name(self, query: object) -> Hashable:
        """Return the name that matches `query`, or raise a ValueError with the closest names."""
        name = self.find_name(query)
        if name is None:
            closest_names = format_closest_matches(query, self.names)
            raise ValueError(f"there is no column {query!r}: expected one of {closest_names}")
        return name
