"""Arguments and options that several commands share, and the parsing of NAME=VALUE arguments."""

from collections.abc import Hashable, Iterable
from pathlib import Path

import click

lazy from conca.tables.schema.column_names import ColumnNames

PATH_TYPE = click.Path(path_type=Path)

seed_option = click.option("--seed", type=int, help="Random seed, for a reproducible result.")
jobs_option = click.option(
    "--jobs", "n_jobs", type=int, help="Number of threads.  [default: all cores]"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

table_argument = click.argument(
    "table_path",
    type=PATH_TYPE,
    metavar="TABLE",
    help="CSV, TSV, text, xlsx or Parquet, gzipped or not; - for standard input.",
)
model_argument = click.argument(
    "model_path", type=PATH_TYPE, metavar="MODEL", help="A model file written by conca fit."
)
known_values_argument = click.argument(
    "known_arguments", nargs=-1, metavar="[COLUMN=VALUE]...", help="The values to condition on."
)
predicted_column_option = click.option(
    "--for", "column_name", metavar="COLUMN", help="The column to predict.  [default: the target]"
)
roles_option = click.option(
    "--role",
    "role_arguments",
    multiple=True,
    metavar="COLUMN=ROLE",
    help="Override a role: category, ordinal, multi_select, number, date, time, identifier, "
    "text or ignore.",
)
missing_option = click.option(
    "--missing",
    "missing_arguments",
    multiple=True,
    metavar="COLUMN=CODE",
    help="Declare a missing-value code. COLUMN= disables the detection of codes.",
)
reader_option = click.option(
    "--read",
    "reader_arguments",
    multiple=True,
    metavar="NAME=VALUE",
    help="A reader setting: header=no, separator=tab, decimal=, dayfirst=yes, sheet=NAME or "
    "encoding=NAME.",
)
output_option = click.option(
    "--output",
    "-o",
    "output_path",
    type=PATH_TYPE,
    required=True,
    metavar="OUT",
    help="The file to write, or - for standard output.",
)
overwrite_option = click.option("--overwrite", is_flag=True, help="Allow OUT to be TABLE itself.")


def parse_assignments(arguments: Iterable[str]) -> dict[str, str]:
    """Parse NAME=VALUE `arguments`, splitting each at its first "="."""
    assignments: dict[str, str] = {}
    for argument in arguments:
        index = _find_equals_signs(argument)[0]
        _add_assignment(assignments, argument[:index].strip(), argument[index + 1 :])
    return assignments


def parse_missing_codes(arguments: Iterable[str]) -> dict[str, list[str]]:
    """Parse COLUMN=CODE `arguments`, in which a column may repeat and a code may be empty."""
    codes_by_name: dict[str, list[str]] = {}
    for argument in arguments:
        [(name, code)] = parse_assignments([argument]).items()
        codes = codes_by_name.setdefault(name, [])
        if code:
            codes.append(code)
    return codes_by_name


def parse_column_assignments(
    arguments: Iterable[str], column_names: ColumnNames
) -> dict[Hashable, str]:
    """Parse COLUMN=VALUE `arguments` to a mapping whose keys are the model's column names.

    A column name can contain "=", so the split is at the first "=" that follows a column name.
    """
    assignments: dict[Hashable, str] = {}
    for argument in arguments:
        indices = _find_equals_signs(argument)
        index = next(
            (index for index in indices if column_names.find_name(argument[:index]) is not None),
            indices[0],
        )
        _add_assignment(
            assignments, column_names.resolve_name(argument[:index]), argument[index + 1 :]
        )
    return assignments


def split_column_names(arguments: Iterable[str], column_names: ColumnNames) -> list[str]:
    """Split each of `arguments` at commas, unless the whole argument is a column name."""
    names = []
    for argument in arguments:
        is_column_name = column_names.find_name(argument) is not None
        names += [argument] if is_column_name else argument.split(",")
    return names


def _find_equals_signs(argument: str) -> list[int]:
    """Return the indices of "=" in `argument`, raising `ValueError` if there is none."""
    indices = [index for index, character in enumerate(argument) if character == "="]
    if not indices:
        raise ValueError(
            f"expected NAME=VALUE, got {argument!r}: quote a name or value that contains spaces"
        )
    return indices


def _add_assignment[Name](assignments: dict[Name, str], name: Name, value: str) -> None:
    """Add `name` to `assignments`, raising `ValueError` if it is a duplicate."""
    if name in assignments:
        raise ValueError(
            f"{name} is given twice, as {assignments[name]!r} and {value!r}: remove one of them"
        )
    assignments[name] = value
