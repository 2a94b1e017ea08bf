"""Input and output files of the table commands."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import conca
from conca.cli.options import parse_assignments
from conca.cli.output import print_diagnostic, sanitize_text
from conca.io.streams import find_output_descriptor, get_regular_file_status
lazy from conca.io.files import get_input_status
lazy from conca.tables.estimators.table_model import TableModel
lazy from conca.tables.estimators.table_neuron import TableNeuron
lazy from conca.tables.formats.dialect import Dialect, TableFile
lazy from conca.tables.schema.value_format import BOOLEAN_TOKENS
lazy from conca.utils.validation import check_choice

#: The parameters of `open_table` that `--read NAME=VALUE` sets.
READER_PARAMETERS = ("header", "separator", "decimal", "dayfirst", "sheet", "encoding")


def read_input_table(
    path: Path, reader_arguments: Sequence[str], training_dialect: Dialect | None = None
) -> TableFile:
    """Read `path` with the `--read` arguments, and print the reader's notes on standard error.

    Ambiguous columns are read as in `training_dialect`.
    """
    reader_options = {
        name: _parse_reader_option(name, text)
        for name, text in parse_assignments(reader_arguments).items()
    }
    table = conca.open_table(path, like=training_dialect, **reader_options)
    for note in table.notes:
        print_diagnostic(f"{path.name}: {sanitize_text(note)}")
    return table


def _parse_reader_option(name: str, text: str) -> Any:
    """Convert the `text` of `--read name=text` to the argument of `open_table`."""
    check_choice("--read setting", name, READER_PARAMETERS)
    if name in ("header", "dayfirst"):
        if BOOLEAN_TOKENS.get(text.lower()):
            return True
        if text.lower() in ("no", "false", "0"):
            return False
        raise ValueError(f"--read {name} must be yes or no, got {text!r}")
    if name == "separator" and text in ("tab", r"\t"):
        return "\t"
    return text


def load_predictor(path: Path) -> TableModel | TableNeuron:
    """Load a table model or a table neuron, unwrapping a scikit-learn estimator."""
    loaded = conca.load(path)
    model: Any = getattr(loaded, "model_", loaded)
    # `isinstance` would import the modules of both classes, which increases start-up time.
    class_name = type(model).__name__
    if class_name not in ("TableModel", "TableNeuron"):
        raise ValueError(
            f"{path} contains a {class_name}, expected a table model: create one with conca fit"
        )
    return model


def load_table_model(path: Path) -> TableModel:
    """Load a table model, rejecting a table neuron."""
    model = load_predictor(path)
    if not isinstance(model, TableModel):
        raise ValueError(
            f"{path} contains a neuron, which supports only conca ask and conca predict: "
            "fit again without --neuron"
        )
    return model


def check_output_path(output_path: Path, *input_paths: Path | None) -> None:
    """Raise `ValueError` if the directory of `output_path` is missing, or if it is an input."""
    directory = output_path.resolve().parent
    if not directory.is_dir():
        raise ValueError(
            f"cannot write {output_path}: the directory {output_path.parent} does not exist"
        )
    for input_path in input_paths:
        if input_path is not None and _is_same_file(output_path, input_path):
            raise ValueError(f"the output {output_path} is an input file: choose another path")


def check_table_overwrite(output_path: Path, table_path: Path, *, overwrite: bool) -> None:
    """Raise `ValueError` if `output_path` is `table_path`, unless `overwrite` allows it.

    A workbook is never overwritten, so that one with unrecognized content keeps its original.
    """
    if table_path.suffix.lower().startswith(".xls"):
        check_output_path(output_path, table_path)
    elif not overwrite and _is_same_file(output_path, table_path):
        raise ValueError(
            f"the output {output_path} is an input file: choose another path, or pass --overwrite"
        )


def _is_same_file(output_path: Path, input_path: Path) -> bool:
    """Return whether both paths lead to one regular file, directly or through a redirection."""
    output_status = get_regular_file_status(find_output_descriptor(output_path) or output_path)
    input_status = get_input_status(input_path)
    return bool(output_status and input_status and os.path.samestat(output_status, input_status))
