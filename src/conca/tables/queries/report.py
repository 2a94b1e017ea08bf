"""The HTML report of a fitted table model: one page without scripts or external resources."""

from collections.abc import Hashable, Iterable, Sequence
from html import escape

from conca.tables.queries.fit_summary import FitSummary, compute_error_reduction
from conca.tables.schema.derivations import count_table_columns
from conca.tables.schema.table_schema import TableSchema
from conca.utils.formatting import format_percentage

_STYLESHEET = """
:root { color-scheme: light dark; --text: #1d2430; --muted-text: #5d6878; --border: #dfe3ea;
  --background: #fff; --track: #e9edf3; --accent: #2563a8; }
@media (prefers-color-scheme: dark) { :root { --text: #e6e9ef; --muted-text: #a0aab9;
  --border: #343b47; --background: #171b22; --track: #2a313c; --accent: #6ea8e8; } }
body { font: 16px/1.5 system-ui, sans-serif; color: var(--text); background: var(--background);
  max-width: 60rem; margin: 0 auto; padding: 2rem 1rem 4rem; }
h1 { margin: 0; font-size: 1.8rem; overflow-wrap: anywhere; }
h2 { margin: 2.5rem 0 0; font-size: 1.2rem; }
p { color: var(--muted-text); margin: .25rem 0 .75rem; }
div { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-size: .94rem;
  font-variant-numeric: tabular-nums; }
th { color: var(--muted-text); font-size: .82rem; font-weight: 600; }
th, td { text-align: left; padding: .35rem 1rem .35rem 0; border-bottom: 1px solid var(--border); }
td:first-child { font-weight: 600; }
td:has(.bar) { white-space: nowrap; }
.bar { display: inline-block; width: 8rem; height: .55rem; margin-right: .6rem;
  border-radius: .3rem; background: var(--track); overflow: hidden; }
.bar i { display: block; height: 100%; background: var(--accent); }
li { margin: .25rem 0; }
"""


def render_report(
    title: str,
    schema: TableSchema,
    summary: FitSummary,
    target_name: Hashable | None,
    row_count: int,
) -> str:
    """Render the report as an HTML document, in which all text from the table is escaped.

    Parameters
    ----------
    title : str
        The page's title and heading.
    schema
        The model's columns.
    summary : FitSummary
        The model's `findings_`.
    target_name : hashable or None
        The name of the target column, if the model has one.
    row_count : int
        The number of training rows.

    Returns
    -------
    str
    """
    sections = [
        _render_columns_section(schema, target_name),
        _render_quality_section(schema, summary),
        _render_dependencies_section(summary),
        _render_constraints_section(summary),
        _render_anomalies_section(summary),
    ]
    table_size = (
        f"{row_count:,} rows and {len(schema.columns):,} columns, "
        f"of which {count_table_columns(schema.modeled_columns):,} are modelled"
    )
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLESHEET}</style>\n"
        f"<h1>{escape(title)}</h1>\n<p>{table_size}.</p>\n{''.join(sections)}</html>\n"
    )


def _render_columns_section(schema: TableSchema, target_name: Hashable | None) -> str:
    rows = []
    for name, column in schema.columns.items():
        role = f"{column.role}, target" if name == target_name else column.role
        rows.append([name, role, format_percentage(column.missing_rate), column.note])
    return _render_section(
        "Columns",
        description="The inferred role of each column. Identifiers, free text and constants are "
        "not modelled.",
        content=_render_table(["Column", "Role", "Empty", "Details"], rows),
    )


def _render_quality_section(schema: TableSchema, summary: FitSummary) -> str:
    rows = []
    for quality in sorted(summary["quality"], key=compute_error_reduction, reverse=True):
        column = schema.get_modeled_column(quality["column"])
        model_error = column.format_prediction_error(quality["error"])
        baseline_error = column.format_prediction_error(quality["baseline"])
        rows.append([column.name, model_error, baseline_error, compute_error_reduction(quality)])
    return _render_section(
        "How well each column follows from the others",
        description="Measured on held-out rows. The baseline guesses the commonest level or the "
        "mean. A number's error is the root of the mean squared error, in its own unit.",
        content=_render_table(["Column", "Model", "Baseline", "Error removed"], rows),
        empty_message="There were too few rows to hold any out.",
    )


def _render_dependencies_section(summary: FitSummary) -> str:
    return _render_section(
        "Strongest dependencies",
        description="Mutual information on the scale of a correlation. "
        "Going together is not causing.",
        content=_render_table(["Column", "Goes with", "Strength"], summary["dependencies"]),
        empty_message="No two columns go together more than chance explains.",
    )


def _render_constraints_section(summary: FitSummary) -> str:
    items = "".join(f"<li>{escape(constraint)}</li>\n" for constraint in summary["rules"])
    return _render_section(
        "Exact rules",
        description="No row breaks these, and no synthetic row will.",
        content=f"<ul>{items}</ul>" if items else "",
        empty_message="None was found.",
    )


def _render_anomalies_section(summary: FitSummary) -> str:
    rows = [
        [
            f"{anomaly['row']:,}",
            anomaly["column"],
            anomaly["value"],
            anomaly["expected"],
            f"{anomaly['oddness']:.1f}",
        ]
        for anomaly in summary["oddest"]
    ]
    return _render_section(
        "Oddest rows",
        description=f"Among the first {summary['screened']:,} rows learned from. "
        "Rows count from 1. One point more of oddness is 2.7 times the odds of a mistake.",
        content=_render_table(["Row", "Column at fault", "Holds", "Expected", "Oddness"], rows),
        empty_message="No row stands out.",
    )


def _render_section(heading: str, description: str, content: str, empty_message: str = "") -> str:
    """Render a section. If `content` is empty, `empty_message` replaces `description`."""
    return f"<h2>{heading}</h2>\n<p>{description if content else empty_message}</p>\n{content}\n"


def _render_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Render a table, or an empty string if there are no `rows`."""
    header_cells = "".join(f"<th>{name}</th>" for name in header)
    body = "".join(f"<tr>{''.join(map(_render_cell, row))}</tr>\n" for row in rows)
    return f"<div><table><tr>{header_cells}</tr>\n{body}</table></div>" if body else ""


def _render_cell(value: object) -> str:
    """Render a float as a percentage with a bar, and any other value as escaped text."""
    if not isinstance(value, float):
        return f"<td>{escape(str(value))}</td>"
    percentage = f"{max(value, 0):.0%}"
    return f'<td><span class="bar"><i style="width:{percentage}"></i></span>{percentage}</td>'
