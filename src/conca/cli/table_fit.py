"""`conca fit` and `conca report`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

import conca
from conca.cli.files import check_output_path, load_table_model, read_input_table
from conca.cli.options import (
    PATH_TYPE,
    jobs_option,
    json_option,
    missing_option,
    model_argument,
    output_option,
    parse_assignments,
    parse_missing_codes,
    reader_option,
    roles_option,
    seed_option,
    table_argument,
)
from conca.cli.output import format_table, print_result, sanitize_text
from conca.cli.table_output import describe_fit
lazy from conca.io.files import write_bytes
lazy from conca.tables.estimators.base import BaseTableEstimator
lazy from conca.tables.estimators.table_model import TableModel
lazy from conca.tables.estimators.table_neuron import TableNeuron

_MAX_PRINTED_CONSTRAINTS = 5
_MAX_PRINTED_WEIGHTS = 20
_EXAMPLE_VALUE_COUNT = 2


@click.command("fit")
@table_argument
@click.option(
    "--output",
    "-o",
    "model_path",
    type=PATH_TYPE,
    required=True,
    metavar="MODEL",
    help="The model file to write.",
)
@click.option(
    "--target",
    metavar="COLUMN",
    help="The column to prioritize in training.  [default for a neuron: the last]",
)
@click.option("--weights", "weight_name", metavar="COLUMN", help="The column of row weights.")
@click.option(
    "--groups",
    "group_name",
    metavar="COLUMN",
    help="The column whose rows belong together.  [default: a repeated identifier]",
)
@click.option("--neuron", "is_neuron", is_flag=True, help="Fit one neuron to a binary column.")
@click.option("--rule", help="The neuron's learning rule: log_loss or classroom.")
@roles_option
@missing_option
@reader_option
@seed_option
@jobs_option
@json_option
def fit_table(
    *,
    table_path: Path,
    model_path: Path,
    target: str | None,
    weight_name: str | None,
    group_name: str | None,
    is_neuron: bool,
    rule: str | None,
    role_arguments: Sequence[str],
    missing_arguments: Sequence[str],
    reader_arguments: Sequence[str],
    seed: int | None,
    n_jobs: int | None,
    as_json: bool,
) -> None:
    """Fit a model to a table, and save it."""
    if rule and not is_neuron:
        raise ValueError(f"--rule {rule} applies only to a neuron: add --neuron")
    if is_neuron and (weight_name or group_name):
        raise ValueError("--weights and --groups do not apply to a neuron: omit them or --neuron")
    check_output_path(model_path, table_path)
    roles = parse_assignments(role_arguments) or None
    missing_values = parse_missing_codes(missing_arguments) or None
    table = read_input_table(table_path, reader_arguments)

    model: TableModel | TableNeuron
    if is_neuron:
        model = TableNeuron(
            rule=rule or "log_loss", roles=roles, missing_values=missing_values, random_state=seed
        )
        model.fit(table, target)
        details = {"notes": table.notes, **_summarize_weights(model)}
        paragraphs = [describe_fit(model, table_path, qualities=[]), _describe_weights(model)]
    else:
        model = TableModel(
            roles=roles, missing_values=missing_values, random_state=seed, n_jobs=n_jobs
        )
        model.fit(table, target, weight_name, group_name)
        details = {**model.findings_, "notes": table.notes}
        paragraphs = [describe_fit(model, table_path, model.findings_["quality"])]
        if model.findings_["rules"]:
            paragraphs.append(_describe_constraints(model))
    conca.save(model, model_path)

    paragraphs.append(f"Saved {model_path}. Try:\n  {_build_example_command(model, model_path)}")
    result = {"model": str(model_path), **_summarize_table(model), **details}
    print_result(as_json, result, "\n\n".join(paragraphs), model_path)


@click.command("report")
@model_argument
@output_option
@seed_option
@json_option
def write_report(*, model_path: Path, output_path: Path, seed: int | None, as_json: bool) -> None:
    """Write an HTML report on a model's training table."""
    check_output_path(output_path, model_path)
    model = load_table_model(model_path)
    page = model.report(f"What conca found in {model_path.stem}")
    write_bytes(output_path, page.encode())
    result = {"output": str(output_path), **_summarize_table(model), **model.findings_}
    print_result(as_json, result, f"Wrote {output_path}. Open it in a browser.", output_path)


def _summarize_table(model: BaseTableEstimator) -> dict[str, object]:
    """Return the JSON entries that describe the training table."""
    columns = {str(name): dict(row) for name, row in model.columns_.iterrows()}
    return {"rows": model.n_rows_, "target": model.target_, "columns": columns}


def _summarize_weights(neuron: TableNeuron) -> dict[str, object]:
    """Return the JSON entries that describe the weights of `neuron`."""
    weights = neuron.weights_
    return {
        "weights": weights["weight"].to_dict(),
        "bias": neuron.intercept_[0],
        "words": weights["words"].tolist(),
    }


def _describe_weights(neuron: TableNeuron) -> str:
    """Describe the weights with the largest effects."""
    weights = neuron.weights_
    printed_weights = weights.to_numpy()[:_MAX_PRINTED_WEIGHTS]
    rows = [[f"{weight:+.3g}", description] for weight, description in printed_weights]
    omitted_count = len(weights) - len(rows)
    if omitted_count:
        rows.append(["", f"and {omitted_count} weaker ones"])
    return f"The neuron's weights for {sanitize_text(neuron.target_)}:\n{format_table(rows)}"


def _describe_constraints(model: TableModel) -> str:
    """List the first exact constraints of the fit summary."""
    constraints = model.findings_["rules"][:_MAX_PRINTED_CONSTRAINTS]
    return "Rules that no row breaks:\n" + format_table([constraint] for constraint in constraints)


def _build_example_command(model: BaseTableEstimator, model_path: Path) -> str:
    """Build a `conca ask` command line that conditions on typical values of the first columns."""
    columns = [column for column in model.schema.modeled_columns if column.derivation is None]
    predicted_name = columns[-1].name if model.target_ is None else model.target_
    input_columns = [column for column in columns if column.name != predicted_name]
    assignments = []
    for column in input_columns[:_EXAMPLE_VALUE_COUNT]:
        middle_state = column.value_state_count // 2
        assignments.append(f"{column.name}={column.format_state(middle_state)}")
    arguments = ["conca", "ask", str(model_path), *assignments, "--for", str(predicted_name)]
    return sanitize_text(shlex.join(arguments))
