"""The user's overrides of column roles and missing-value codes, and their validation."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

import conca
from conca.lab.messages import format_exception_message


@dataclass(frozen=True)
class FitSettings:
    """The `roles` and the text of the `missing_codes`, by column name. The rest is automatic."""

    roles: Mapping[Hashable, str] = field(default_factory=dict)
    missing_codes: Mapping[Hashable, str] = field(default_factory=dict)

    def replace_role(self, name: Hashable, role: str | None) -> Self:
        """Return a copy with `role` for column `name`. None means automatic."""
        return replace(self, roles=_replace_entry(self.roles, name, role))

    def replace_missing_codes(self, name: Hashable, text: str | None) -> Self:
        """Return a copy with the codes in `text` for column `name`."""
        return replace(self, missing_codes=_replace_entry(self.missing_codes, name, text))

    def replace_column(self, name: Hashable, source: FitSettings) -> Self:
        """Return a copy with the role and the codes that `source` has for column `name`."""
        settings = self.replace_role(name, source.roles.get(name))
        return settings.replace_missing_codes(name, source.missing_codes.get(name))

    def fit_model(self, table: conca.TableFile, seed: int | None) -> conca.TableModel:
        """Fit a model of `table` with these settings."""
        missing_values = {
            name: _split_codes(text, table.dialect.decimal)
            for name, text in self.missing_codes.items()
        }
        model = conca.TableModel(
            roles=dict(self.roles) or None, missing_values=missing_values or None, random_state=seed
        )
        return model.fit(table)


def find_rejected_columns(
    table: conca.TableFile, settings: FitSettings, accepted_settings: FitSettings
) -> dict[Hashable, str]:
    """Return the error message of each column whose new `settings` fail in a fit of their own.

    A fit stops at its first error, which has no field for the column.
    """
    messages = {}
    for name in table.frame.columns:
        if accepted_settings.replace_column(name, settings) == accepted_settings:
            continue
        frame = table.frame[[name]].copy()
        # A table needs one modeled column, which `name` may not be.
        frame[f"{name} parity"] = np.arange(len(frame)) % 2
        column_settings = FitSettings().replace_column(name, settings)
        try:
            column_settings.fit_model(conca.TableFile(frame, table.dialect), seed=0)
        except ValueError as error:
            messages[name] = format_exception_message(error)
    return messages


def _replace_entry(
    entries: Mapping[Hashable, str], name: Hashable, value: str | None
) -> Mapping[Hashable, str]:
    """Copy `entries` with `value` for `name`, or without `name` if `value` is empty."""
    other_entries = {key: entry for key, entry in entries.items() if key != name}
    return {**other_entries, name: value} if value else other_entries


def _split_codes(text: str, decimal_mark: str) -> list[str]:
    """Split `text` at semicolons, and at commas that cannot be decimal marks."""
    separator = ", " if decimal_mark == "," else ","
    codes = (code.strip() for code in text.replace(separator, ";").split(";"))
    return [code for code in codes if code]
