"""Queries about one row: `conca ask`, `conca advise` and `conca compare`."""

import re
import shlex
import warnings
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import NamedTuple

import click
lazy import pandas as pd

from conca.cli.files import load_predictor, load_table_model
from conca.cli.options import (
    json_option,
    known_values_argument,
    model_argument,
    parse_column_assignments,
    predicted_column_option,
    seed_option,
    split_column_names,
)
from conca.cli.output import format_table, print_result, sanitize_text
from conca.cli.table_output import to_json_value
from conca.utils.formatting import format_percentage
lazy from conca.tables.estimators.base import BaseTableEstimator
lazy from conca.tables.estimators.table_model import TableModel
lazy from conca.tables.estimators.table_neuron import TableNeuron
lazy from conca.tables.queries.prediction import DEFAULT_COVERAGE
lazy from conca.tables.schema.column_names import ColumnNames
lazy from conca.tables.schema.columns import BinnedColumn, CategoryColumn, Column, ModeledColumn
lazy from conca.tables.schema.value_format import format_value

_MAX_PRINTED_ROWS = 10
_MAX_JSON_OPTIONS = 1000
_BAR_WIDTH = 20
_MIN_PRINTED_DIGITS = 4
# Probabilities are clipped by this margin, so that a prediction is never printed as certain.
_PROBABILITY_MARGIN = 1e-9


class _CommandOutput(NamedTuple):
    """A command's result as a JSON object and as text."""

    result: dict[str, object]
    text: str


@click.command("ask")
@model_argument
@known_values_argument
@predicted_column_option
@seed_option
@json_option
def predict_cell(
    *,
    model_path: Path,
    known_arguments: Sequence[str],
    column_name: str | None,
    seed: int | None,
    as_json: bool,
) -> None:
    """Predict one column from the values of any other columns."""
    model = load_predictor(model_path)
    known_values = _parse_known_values(model, known_arguments)
    column = model.resolve_target_column(column_name)
    prediction = model.predict(known_values, column.name).iloc[0]
    if isinstance(column, BinnedColumn):
        assert isinstance(model, TableModel)  # a neuron predicts only a binary column
        output = _describe_number_prediction(model, known_values, column, prediction)
    else:
        output = _describe_level_prediction(model, known_values, column, prediction)
    print_result(as_json, output.result, output.text)


def _describe_number_prediction(
    model: TableModel, known_values: dict[Hashable, str], column: BinnedColumn, prediction: object
) -> _CommandOutput:
    """Describe the `prediction` of a number or date, with its prediction interval."""
    low, high = model.predict_interval(known_values, column.name).iloc[0]
    is_discrete = column.exact_state_mask.all()
    result = {
        "column": column.name,
        "answer": to_json_value(model, column.name, prediction),
        "probabilities": _predict_levels(model, known_values, column) if is_discrete else {},
        "interval": [to_json_value(model, column.name, bound) for bound in (low, high)],
        "coverage": DEFAULT_COVERAGE,
    }
    integer_digit_count = len(format_value(high).partition(".")[0])
    digits = max(_MIN_PRINTED_DIGITS, integer_digit_count)
    estimate = column.value_format.format_values(column.parse_cells([prediction]), digits=digits)[0]
    text = (
        f"{column.name}: about {estimate}, with a {DEFAULT_COVERAGE:.0%} chance of "
        f"{model.spell(column.name, low)} to {model.spell(column.name, high)}"
    )
    return _CommandOutput(result, sanitize_text(text))


def _describe_level_prediction(
    model: TableModel | TableNeuron,
    known_values: dict[Hashable, str],
    column: Column,
    prediction: object,
) -> _CommandOutput:
    """Describe the `prediction` of a category or constant, with the most probable levels."""
    probabilities = _predict_levels(model, known_values, column)
    level = model.spell(column.name, prediction)
    result = {"column": column.name, "answer": level, "probabilities": probabilities}
    heading = f"{column.name}: {level}"
    if isinstance(column, CategoryColumn) and column.levels == [0, 1]:
        heading += " (yes)" if prediction else " (no)"
    ranked_levels = sorted(probabilities, key=probabilities.__getitem__, reverse=True)
    table = format_table(
        [level, *_format_probability(probabilities[level])]
        for level in ranked_levels[:_MAX_PRINTED_ROWS]
    )
    return _CommandOutput(result, f"{sanitize_text(heading)}\n{table}")


def _predict_levels(
    model: TableModel | TableNeuron, known_values: dict[Hashable, str], column: Column
) -> dict[str, float]:
    """Return the probability of each value of `column`, keyed by its text in the table."""
    probabilities = model.predict_proba(known_values, column.name).iloc[0]
    return {
        model.spell(column.name, level): probability for level, probability in probabilities.items()
    }


@click.command("advise")
@model_argument
@click.option(
    "--choose",
    "choice_arguments",
    multiple=True,
    required=True,
    metavar="COLUMN,...",
    help="The columns to choose values for.",
)
@click.option(
    "--want",
    "outcome_arguments",
    multiple=True,
    required=True,
    metavar="COLUMN=VALUE",
    help="The desired outcome; for a number also 'COLUMN>=VALUE'.",
)
@known_values_argument
@seed_option
@json_option
def recommend_choice(
    *,
    model_path: Path,
    choice_arguments: Sequence[str],
    outcome_arguments: Sequence[str],
    known_arguments: Sequence[str],
    seed: int | None,
    as_json: bool,
) -> None:
    """Rank choices by the probability of a desired outcome."""
    model = load_table_model(model_path)
    column_names = model.schema.names
    desired_outcome = parse_column_assignments(
        [_rewrite_comparison(argument, column_names) for argument in outcome_arguments],
        column_names,
    )
    ranking = model.advise(
        _parse_known_values(model, known_arguments),
        choose=split_column_names(choice_arguments, column_names),
        want=desired_outcome,
    )
    options = _summarize_options(model, ranking)
    text = _describe_options(model, ranking, " and ".join(outcome_arguments))
    print_result(as_json, {**options[0], "options": options}, text)


def _rewrite_comparison(argument: str, column_names: ColumnNames) -> str:
    """Rewrite "grade>=15" as the assignment "grade=>=15", whose value is the comparison."""
    match = re.fullmatch(r"(?P<name>[^=]+?)(?P<comparison>[<>].+)", argument)
    if match is None or column_names.find_name(match["name"]) is None:
        return argument
    return f"{match['name']}={match['comparison']}"


def _summarize_options(model: TableModel, ranking: pd.DataFrame) -> list[dict[str, object]]:
    """Convert the first rows of `ranking`, the result of `TableModel.advise`, to JSON objects."""
    names = ranking.columns[:-2].tolist()
    options: list[dict[str, object]] = []
    for *values, probability, support in ranking[:_MAX_JSON_OPTIONS].itertuples(
        index=False, name=None
    ):
        choice = {
            name: to_json_value(model, name, value)
            for name, value in zip(names, values, strict=True)
        }
        options.append({"choice": choice, "probability": probability, "support": support})
    return options


def _describe_options(model: TableModel, ranking: pd.DataFrame, outcome: str) -> str:
    """Describe the best choice of `ranking`, followed by a table of its first rows."""
    names = ranking.columns[:-2].tolist()
    rows = []
    for *values, probability, support in ranking[:_MAX_PRINTED_ROWS].itertuples(
        index=False, name=None
    ):
        texts = [model.spell(name, value) for name, value in zip(names, values, strict=True)]
        rows.append([*texts, f"{support:,}", *_format_probability(probability)])
    best_choice = ", ".join(f"{name}={text}" for name, text in zip(names, rows[0], strict=False))
    lines = [
        sanitize_text(f"Best for {outcome}: {best_choice}"),
        format_table([[*names, "rows", "chance", ""], *rows]),
        "This is what went together in the table, which need not be the cause.",
    ]
    return "\n".join(lines)


@click.command("compare")
@model_argument
@click.option(
    "-a",
    "arguments_a",
    multiple=True,
    required=True,
    metavar="COLUMN=VALUE",
    help="A cell of the first row. Repeatable.",
)
@click.option(
    "-b",
    "arguments_b",
    multiple=True,
    required=True,
    metavar="COLUMN=VALUE",
    help="A cell of the second row. Repeatable.",
)
@known_values_argument
@seed_option
@json_option
def compare_rows(
    *,
    model_path: Path,
    arguments_a: Sequence[str],
    arguments_b: Sequence[str],
    known_arguments: Sequence[str],
    seed: int | None,
    as_json: bool,
) -> None:
    """Compare the probabilities of two complete or partial rows."""
    model = load_table_model(model_path)
    shared_values = _parse_known_values(model, known_arguments)
    comparison = model.compare(
        shared_values | _parse_known_values(model, arguments_a),
        shared_values | _parse_known_values(model, arguments_b),
    )
    result = {
        "energy_a": comparison.energy_a,
        "energy_b": comparison.energy_b,
        "likelier": comparison.likelier,
        "probability_a": comparison.probability_a,
    }
    label_a = shlex.join(arguments_a)
    label_b = shlex.join(arguments_b)
    probability_a = comparison.probability_a
    rows = [
        [label_a, f"energy {comparison.energy_a:.2f}", *_format_probability(probability_a)],
        [label_b, f"energy {comparison.energy_b:.2f}", *_format_probability(1 - probability_a)],
    ]
    likelier_label = label_b if comparison.likelier == "b" else label_a
    text = f"Likelier: {sanitize_text(likelier_label)}\n{format_table(rows)}"
    print_result(as_json, result, text)


def _parse_known_values(model: BaseTableEstimator, arguments: Sequence[str]) -> dict[Hashable, str]:
    """Parse COLUMN=VALUE `arguments`, with a warning for each column that is not modeled."""
    known_values = parse_column_assignments(arguments, model.schema.names)
    for name, value in known_values.items():
        column = model.schema.get_column(name)
        if not isinstance(column, ModeledColumn):
            warnings.warn(
                f"{name}={value} has no effect: the column has the role {column.role}, "
                "which is not modeled",
                stacklevel=1,
            )
    return known_values


def _format_probability(probability: float) -> list[str]:
    """Return two table cells: `probability` as a percentage and as a bar."""
    clipped = min(max(probability, _PROBABILITY_MARGIN), 1 - _PROBABILITY_MARGIN)
    return [format_percentage(clipped).rjust(4), "#" * round(_BAR_WIDTH * probability)]
