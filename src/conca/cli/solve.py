"""The `conca solve` command."""

import json
from pathlib import Path
from typing import Any

import click

import conca
from conca.cli.group import INTERRUPTED_EXIT_STATUS
from conca.cli.options import PATH_TYPE, jobs_option, json_option, seed_option
from conca.cli.output import format_count, format_table, print_result, sanitize_text
lazy from conca.formats.state_file import read_state
lazy from conca.io.files import write_bytes

_MAX_PRINTED_VARIABLES = 100
_MAX_PRINTED_VIOLATIONS = 10
_INFEASIBLE_EXIT_STATUS = 3  # 1 is invalid input, and 2 is an invalid command line


@click.command("solve")
@click.argument("path", type=PATH_TYPE, metavar="PROBLEM", help="The problem file, or its .gz.")
@click.option(
    "--time", "time_limit", type=float, metavar="SECONDS", help="The time limit of the search."
)
@click.option(
    "--stop-at", type=float, metavar="VALUE", help="Stop at this objective value or better."
)
@click.option(
    "--initial",
    type=PATH_TYPE,
    metavar="FILE",
    help="A warm start: an earlier --output, or the values.",
)
@click.option(
    "--maximize/--minimize", default=None, help="[default: the file's sense; maximize a cut]"
)
@click.option(
    "--format",
    help="gset, dimacs, biqmac, qs, qbsolv, mtx, csv, dimod, cqm, lp, mps, opb, cnf or wcnf.  "
    "[default: detect]",
)
@click.option("--as", "problem", help="The meaning of a matrix file: qubo, maxcut or ising.")
@click.option(
    "--method",
    default="auto",
    show_default=True,
    help="annealing, population_annealing, tempering, tabu, hill_climbing, exact.",
)
@click.option("--output", "-o", type=PATH_TYPE, help="Also write the result to this JSON file.")
@click.option("--device", help="A torch device, such as cuda, for a large problem.")
@seed_option
@jobs_option
@json_option
def solve_problem(
    *,
    path: Path,
    time_limit: float | None,
    stop_at: float | None,
    initial: Path | None,
    maximize: bool | None,
    format: str | None,
    problem: str | None,
    method: str,
    output: Path | None,
    device: str | None,
    seed: int | None,
    n_jobs: int | None,
    as_json: bool,
) -> None:
    """Solve a QUBO, MaxCut, MaxSAT or constrained problem. Ctrl-C prints the best so far.

    The exit status is 3 if the result violates a hard constraint.
    """
    if output:
        _check_output_path(output, path)
    model = conca.read_problem(path, format=format, problem=problem, maximize=maximize)
    initial_state = None
    if initial is not None:
        initial_state = read_state(initial, getattr(model, "variables", None))
    target_energy = None if stop_at is None else model.source.value(stop_at)
    is_interrupted = False
    try:
        solution = conca.minimize(
            model,
            method=method,
            time_limit=time_limit,
            stop_at=target_energy,
            initial_state=initial_state,
            seed=seed,
            n_jobs=n_jobs,
            device=device,
        )
    except conca.Interrupted as interruption:
        solution = interruption.solution
        is_interrupted = True
    result = model.answer(solution) | {"interrupted": is_interrupted}
    if output:
        write_bytes(output, f"{json.dumps(result)}\n".encode())
    print_result(as_json, result, _format_result(path, model, result), output)
    if is_interrupted:
        raise SystemExit(INTERRUPTED_EXIT_STATUS)
    if not solution.feasible:
        raise SystemExit(_INFEASIBLE_EXIT_STATUS)


def _check_output_path(output: Path, problem_path: Path) -> None:
    if output.exists() and problem_path.exists() and output.samefile(problem_path):
        raise ValueError(f"--output {output} is the problem file: choose a different path")


def _format_result(path: Path, model: Any, result: dict[str, Any]) -> str:
    sense = "Maximised" if result["sense"] == "maximize" else "Minimised"
    if not result["feasible"]:
        status = "INFEASIBLE: no state that satisfies all hard constraints was found"
    elif result["optimal"]:
        status = "proved optimal"
    else:
        status = f"reached by {result['hits']} of {result['restarts']} restarts"
    if result["interrupted"]:
        status += ", interrupted"
    lines = [
        f"Read {path.name} as {model.source.description}: {_format_size(model)}",
        f"{sense} {result['objective']}: {result['value']} ({result['seconds']:.3g} s, {status})",
        f"State: {_format_state(result)}",
    ]
    if result["violations"]:
        lines.append(_format_violations(result["violations"]))
    return "\n".join(lines)


def _format_size(model: Any) -> str:
    if isinstance(model, conca.Ising):
        size = format_count(model.coefficients.coupling_count, "coupling")
    elif isinstance(model, conca.MaxSat):
        size = format_count(model.n_clauses, "clause")
    elif hasattr(model, "constraints"):
        size = format_count(len(model.constraints), "constraint")
    else:
        size = format_count(len(model), "term")
    return f"{format_count(model.n_variables, 'variable')}, {size}"


def _format_state(result: dict[str, Any]) -> str:
    tokens = [str(value) for value in result["state"][:_MAX_PRINTED_VARIABLES]]
    if "variables" in result:
        pairs = zip(result["variables"], tokens, strict=False)
        tokens = [f"{sanitize_text(label)}={token}" for label, token in pairs]
    if len(result["state"]) > _MAX_PRINTED_VARIABLES:
        tokens.append("... (--json or -o gives all)")
    return " ".join(tokens)


def _format_violations(violations: dict[str, float]) -> str:
    largest = sorted(violations.items(), key=lambda item: -item[1])[:_MAX_PRINTED_VIOLATIONS]
    heading = f"Violates {format_count(len(violations), 'constraint')}"
    if len(violations) > len(largest):
        heading += " (--json or -o gives all)"
    rows = [(label, f"by {amount:g}") for label, amount in largest]
    return f"{heading}:\n{format_table(rows)}"
