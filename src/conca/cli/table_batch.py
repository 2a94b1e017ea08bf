"""Commands that process many rows: `conca predict`, `fill`, `odd` and `sample`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import click
lazy import pandas as pd

import conca
from conca.cli.files import (
    check_output_path,
    check_table_overwrite,
    load_predictor,
    load_table_model,
    read_input_table,
)
from conca.cli.options import (
    PATH_TYPE,
    jobs_option,
    json_option,
    known_values_argument,
    missing_option,
    model_argument,
    output_option,
    overwrite_option,
    parse_assignments,
    parse_column_assignments,
    parse_missing_codes,
    predicted_column_option,
    reader_option,
    roles_option,
    seed_option,
    split_column_names,
    table_argument,
)
from conca.cli.output import format_count, format_table, print_result
from conca.cli.table_output import describe_fit, to_json_value
lazy from conca.tables.estimators.table_model import TableModel
lazy from conca.tables.estimators.table_neuron import TableNeuron
lazy from conca.tables.formats.dialect import Dialect, TableFile
lazy from conca.tables.schema.columns import (
    BinnedColumn,
    CategoryColumn,
    Column,
    MultiSelectColumn,
    NumberColumn,
)
lazy from conca.tables.schema.dtypes import find_changed_rows

_PROBABILITY_DECIMALS = 4
_MAX_PROBABILITY_CELL_COUNT = 2**23
_LOCKED_EXPLANATION = "a formula or a merged cell is never overwritten"

model_option = click.option(
    "--model",
    "model_path",
    type=PATH_TYPE,
    metavar="MODEL",
    help="A model file.  [default: fit to TABLE]",
)


# `NamedTuple` evaluates its annotations when the class is created, which would trigger the lazy
# imports in every command. A `type` alias is evaluated only on demand.
type _LazyTableFile = TableFile
type _LazyTableModel = TableModel


class _BatchInput(NamedTuple):
    """A table, and the model to apply to it."""

    table: _LazyTableFile
    model: _LazyTableModel
    #: The text that precedes the command's output: empty unless the model was fitted to `table`.
    fit_description: str


def _prepare_input(
    table_path: Path,
    model_path: Path | None,
    role_arguments: Sequence[str],
    missing_arguments: Sequence[str],
    reader_arguments: Sequence[str],
    seed: int | None,
    n_jobs: int | None,
) -> _BatchInput:
    """Read the table, and load the model from `model_path` or fit one to the table."""
    if model_path is None:
        table = read_input_table(table_path, reader_arguments)
        roles = parse_assignments(role_arguments) or None
        missing_values = parse_missing_codes(missing_arguments) or None
        model = TableModel(
            roles=roles, missing_values=missing_values, random_state=seed, n_jobs=n_jobs
        ).fit(table)
        fit_description = describe_fit(model, table_path, model.findings_["quality"])
        return _BatchInput(table, model, f"{fit_description}\n\n")
    for option, arguments in (("--role", role_arguments), ("--missing", missing_arguments)):
        if arguments:
            raise ValueError(
                f"{option} {arguments[0]} cannot change the saved model {model_path}: "
                f"pass {option} to conca fit"
            )
    model = load_table_model(model_path).set_params(n_jobs=n_jobs)
    table = read_input_table(table_path, reader_arguments, model.dialect_)
    return _BatchInput(table, model, fit_description="")


@click.command("predict")
@model_argument
@table_argument
@output_option
@predicted_column_option
@reader_option
@overwrite_option
@seed_option
@jobs_option
@json_option
def predict_column(
    *,
    model_path: Path,
    table_path: Path,
    output_path: Path,
    column_name: str | None,
    reader_arguments: Sequence[str],
    overwrite: bool,
    seed: int | None,
    n_jobs: int | None,
    as_json: bool,
) -> None:
    """Predict a column for every row of a table, with a probability or an interval."""
    check_output_path(output_path, model_path)
    check_table_overwrite(output_path, table_path, overwrite=overwrite)
    model = load_predictor(model_path)
    if "n_jobs" in model.get_params():
        model.set_params(n_jobs=n_jobs)
    table = read_input_table(table_path, reader_arguments, model.dialect_)
    column = model.resolve_target_column(column_name)

    predictions = _compute_predictions(model, table.frame, column)
    for name in predictions:
        if name in table.frame:
            raise ValueError(f"{table_path} already has a column {name}: rename or remove it")
    dialect = table.dialect
    if column.name in dialect.styles and not isinstance(column, CategoryColumn):
        added_formats = dict.fromkeys(predictions, dialect.styles[column.name])
        dialect = replace(dialect, styles=dialect.styles | added_formats)
    conca.rewrite_table(table, table.frame.assign(**predictions), output_path, dialect)

    row_count = len(table.frame)
    result = {"output": str(output_path), "rows": row_count, "columns": list(predictions)}
    text = f"Wrote {output_path}: {format_count(row_count, 'row')} with {', '.join(predictions)}."
    print_result(as_json, result, text, output_path)


def _compute_predictions(
    model: TableModel | TableNeuron, frame: pd.DataFrame, column: Column
) -> dict[str, pd.Series]:
    """Return the output columns by name: the prediction, and its interval or its probability."""
    if isinstance(column, BinnedColumn):
        assert isinstance(model, TableModel)  # a neuron predicts only a binary column
        outputs = _predict_numbers(model, frame, column)
    else:
        outputs = _predict_levels(model, frame, column)
        outputs["probability"] = outputs["probability"].round(_PROBABILITY_DECIMALS)
    return {f"{column.name}_{suffix}": cells for suffix, cells in outputs.items()}


def _predict_numbers(model: TableModel, frame: pd.DataFrame, column: BinnedColumn) -> pd.DataFrame:
    """Return the columns `predicted`, `low` and `high`."""
    outputs = model.predict_with_interval(frame, column.name)
    if isinstance(column, NumberColumn):
        # Round to one more digit than the training values have.
        finer_column = replace(column, step=column.step / 10)
        outputs["predicted"] = finer_column.round_values(outputs["predicted"])
    return outputs


def _predict_levels(
    model: TableModel | TableNeuron, frame: pd.DataFrame, column: Column
) -> pd.DataFrame:
    """Return the columns `predicted` and `probability`, without a matrix of all rows and levels."""
    level_count = len(column.levels) if isinstance(column, CategoryColumn) else 1
    chunk_size = _MAX_PROBABILITY_CELL_COUNT // level_count
    chunk_starts = range(0, max(1, len(frame)), chunk_size)
    chunks = (frame.iloc[start : start + chunk_size] for start in chunk_starts)
    return pd.concat(_predict_level_chunk(model, chunk, column) for chunk in chunks)


def _predict_level_chunk(
    model: TableModel | TableNeuron, chunk: pd.DataFrame, column: Column
) -> pd.DataFrame:
    probabilities = model.predict_proba(chunk, column.name)
    if isinstance(column, CategoryColumn):  # `predict` would evaluate the model a second time
        level_indices = probabilities.to_numpy().argmax(axis=1)
        predicted = column.to_predictions(level_indices).set_axis(chunk.index)
    else:
        predicted = model.predict(chunk, column.name)
    if isinstance(column, MultiSelectColumn):
        probability = probabilities.clip(lower=1 - probabilities).prod(axis=1)
    else:
        probability = probabilities.max(axis=1)
    return pd.DataFrame({"predicted": predicted, "probability": probability})


@click.command("fill")
@table_argument
@output_option
@model_option
@click.option(
    "--columns",
    "column_arguments",
    multiple=True,
    metavar="COLUMN,...",
    help="Impute only these columns, including the cells that are skipped by default.",
)
@click.option(
    "--details",
    "details_path",
    type=PATH_TYPE,
    metavar="FILE",
    help="Also write each imputed cell with its probability or interval.",
)
@click.option(
    "--imputations",
    "imputation_count",
    type=int,
    metavar="M",
    help="Write M randomly completed tables for Rubin's rules, as OUTPUT with -1 to -M before "
    "its extension.",
)
@roles_option
@missing_option
@reader_option
@overwrite_option
@seed_option
@jobs_option
@json_option
def impute_table(
    *,
    table_path: Path,
    output_path: Path,
    model_path: Path | None,
    column_arguments: Sequence[str],
    details_path: Path | None,
    imputation_count: int | None,
    role_arguments: Sequence[str],
    missing_arguments: Sequence[str],
    reader_arguments: Sequence[str],
    overwrite: bool,
    seed: int | None,
    n_jobs: int | None,
    as_json: bool,
) -> None:
    """Impute a table's missing values, and preserve all other cells."""
    check_output_path(output_path, model_path)
    check_table_overwrite(output_path, table_path, overwrite=overwrite)
    if details_path is not None and imputation_count is not None:
        raise ValueError("--details describes a single imputation: omit it or --imputations")
    if details_path is not None:
        check_output_path(details_path, table_path, model_path)
        if details_path.resolve() == output_path.resolve():
            raise ValueError(
                f"--details and --output name the same file, {output_path}: choose two paths"
            )
    table, model, fit_description = _prepare_input(
        table_path, model_path, role_arguments, missing_arguments, reader_arguments, seed, n_jobs
    )
    names = split_column_names(column_arguments, model.schema.names) if column_arguments else None
    output_paths = [output_path]
    if imputation_count is not None:
        imputations = model.fill_multiple(table.frame, imputation_count, seed, columns=names)
        output_paths = _number_output_paths(output_path, imputation_count)
        for path in output_paths:
            check_output_path(path, table_path, model_path)
    elif details_path is None:
        imputations = [model.fill(table.frame, names)]
    else:
        imputed, details = model.fill_with_details(table.frame.reset_index(drop=True), names)
        imputations = [imputed.set_axis(table.frame.index)]
    for imputed, path in zip(imputations, output_paths, strict=True):
        locked_rows = conca.rewrite_table(table, imputed, path)
    if details_path is not None:
        details = _drop_locked_cells(details, locked_rows)
        _write_imputation_details(model, details, details_path, table.dialect)

    skipped = model.report_skipped(imputed, names)
    imputed_counts = pd.Series(
        {name: len(find_changed_rows(table.frame[name], imputed[name])) for name in imputed}
    )
    for name, row_indices in locked_rows.items():
        imputed_counts[name] -= len(row_indices)
        skipped.loc[len(skipped)] = [name, "locked", len(row_indices), _LOCKED_EXPLANATION]
    result = {
        "output": str(output_paths[0]),
        "outputs": list(map(str, output_paths)),
        "filled": int(imputed_counts.sum()),
        "columns": {str(name): int(count) for name, count in imputed_counts.items() if count},
        "left_empty": int(skipped["count"].sum()),
        "skipped": skipped.to_dict("records"),
    }
    text = _describe_imputation(imputed_counts, skipped, output_paths)
    print_result(as_json, result, fit_description + text, output_path, details_path)


def _number_output_paths(output_path: Path, count: int) -> list[Path]:
    """Insert -1 to -`count` before the extension of `output_path`, as in filled-1.csv.gz."""
    if output_path.exists() and not output_path.is_file():
        raise ValueError(
            f"--imputations writes {count} files, so --output must name a file, got {output_path}"
        )
    suffix = output_path.suffix
    if suffix.lower() == ".gz":
        suffix = "".join(output_path.suffixes[-2:])
    stem = output_path.name.removesuffix(suffix)
    return [output_path.with_name(f"{stem}-{number}{suffix}") for number in range(1, count + 1)]


def _drop_locked_cells(details: pd.DataFrame, locked_rows: dict[str, list[int]]) -> pd.DataFrame:
    """Remove from `details` the cells that `rewrite_table` did not write."""
    for name, row_indices in locked_rows.items():
        details = details[(details["column"] != name) | ~details["row"].isin(row_indices)]
    return details


def _write_imputation_details(
    model: TableModel, details: pd.DataFrame, path: Path, dialect: Dialect
) -> None:
    """Write the details of `fill_with_details`, with 1-based rows and each column's format."""
    value_fields = ["value", "low", "high"]
    details = details.astype(dict.fromkeys(value_fields, object))
    details["row"] += 1
    details["probability"] = details["probability"].astype(float).round(_PROBABILITY_DECIMALS)
    for column_name, row_labels in details.groupby("column").groups.items():
        for field in value_fields:
            values = details.loc[row_labels, field]
            texts = {value: model.spell(column_name, value) for value in values.dropna().unique()}
            details.loc[row_labels, field] = values.map(texts)
    conca.write_table(details, path, replace(dialect, header=True, styles={}, blank=""))


def _describe_imputation(
    imputed_counts: pd.Series, skipped: pd.DataFrame, output_paths: list[Path]
) -> str:
    """Describe, by column name, how many cells were imputed, and why the others were `skipped`."""
    rows = [[name, f"{count:,}"] for name, count in imputed_counts.items() if count]
    rows += [
        [name, f"{count:,} skipped: {explanation}"]
        for name, _, count, explanation in skipped.itertuples(index=False, name=None)
    ]
    destination = " to ".join(map(str, dict.fromkeys([output_paths[0], output_paths[-1]])))
    heading = f"Filled {format_count(imputed_counts.sum(), 'cell')} and wrote {destination}."
    return f"{heading}\n{format_table(rows)}".rstrip()


@click.command("odd")
@table_argument
@model_option
@click.option(
    "-n",
    "--top",
    "n",
    type=int,
    default=20,
    show_default=True,
    metavar="N",
    help="Number of rows to list.",
)
@roles_option
@missing_option
@reader_option
@seed_option
@jobs_option
@json_option
def list_anomalies(
    *,
    table_path: Path,
    model_path: Path | None,
    n: int,
    role_arguments: Sequence[str],
    missing_arguments: Sequence[str],
    reader_arguments: Sequence[str],
    seed: int | None,
    n_jobs: int | None,
    as_json: bool,
) -> None:
    """List the most anomalous rows, with the anomalous cell and its expected value."""
    table, model, fit_description = _prepare_input(
        table_path, model_path, role_arguments, missing_arguments, reader_arguments, seed, n_jobs
    )
    anomalies = model.odd(table.frame.reset_index(drop=True), n).dropna(subset="column")
    position_key = "row" if table.lines is None else "line"
    entries = []
    rows = [[position_key, "column", "holds", "expected", "oddness"]]
    for row_index, score, column_name, value, expected in anomalies.itertuples(name=None):
        position = {"row": row_index + 1}
        if table.lines is not None:
            position["line"] = int(table.lines[row_index, 0])
        entries.append(
            {
                **position,
                "oddness": score,
                "column": column_name,
                "value": to_json_value(model, column_name, value),
                "expected": to_json_value(model, column_name, expected),
            }
        )
        texts = [model.spell(column_name, value), model.spell(column_name, expected)]
        rows.append([str(position[position_key]), column_name, *texts, f"{score:.1f}"])
    heading = f"The oddest of {format_count(len(table.frame), 'row')}:"
    print_result(as_json, {"rows": entries}, f"{fit_description}{heading}\n{format_table(rows)}")


@click.command("sample")
@model_argument
@output_option
@known_values_argument
@click.option(
    "-n", type=int, default=100, show_default=True, metavar="N", help="Number of rows to generate."
)
@seed_option
@jobs_option
@json_option
def sample_rows(
    *,
    model_path: Path,
    output_path: Path,
    known_arguments: Sequence[str],
    n: int,
    seed: int | None,
    n_jobs: int | None,
    as_json: bool,
) -> None:
    """Generate synthetic rows, optionally with fixed values. They are not anonymous."""
    check_output_path(output_path, model_path)
    model = load_table_model(model_path).set_params(n_jobs=n_jobs, random_state=seed)
    fixed_values = parse_column_assignments(known_arguments, model.schema.names)
    conca.write_table(model.sample(n, fixed_values), output_path, model.dialect_)
    text = f"Wrote {format_count(n, 'synthetic row')} to {output_path}."
    print_result(as_json, {"output": str(output_path), "rows": n}, text, output_path)
