"""The `conca` command: argument parsing, library calls and terminal output.

The command modules import the library lazily, so each command loads only what it uses.
"""

import os
import sys
import warnings
from typing import NoReturn

from conca.cli import lab, potts, recall, solve, table_batch, table_fit, table_query
from conca.cli.errors import format_error
from conca.cli.group import CommandGroup
from conca.cli.output import print_diagnostic
from conca.cli.process import (
    SIGNAL_STATUS_OFFSET,
    Termination,
    discard_unwritable_output,
    escape_unencodable_output,
    reduce_garbage_collection,
    trap_termination_signals,
)
from conca.io.permissions import track_inputs
from conca.runtime.progress import force_compile_notice

app = CommandGroup(
    "conca",
    help="Energy-based models: query a table, solve an Ising or QUBO problem, recall a pattern.",
    commands=[
        table_fit.fit_table,
        table_fit.write_report,
        table_query.predict_cell,
        table_query.recommend_choice,
        table_query.compare_rows,
        table_batch.predict_column,
        table_batch.impute_table,
        table_batch.list_anomalies,
        table_batch.sample_rows,
        solve.solve_problem,
        recall.recall_pattern,
        potts.potts_commands,
        lab.start_lab,
    ],
)


def _print_warning(message: Warning | str, *_source_location: object) -> None:
    """Replace `warnings.showwarning`, omitting the category and the source location."""
    print_diagnostic(format_error(message))


def main() -> None:
    """Run the command in `sys.argv`. Invalid input exits with status 1 and a one-line message."""
    warnings.showwarning = _print_warning  # type: ignore[assignment]
    force_compile_notice()
    reduce_garbage_collection()
    # Arrow's default memory pool reserves 1 GB of address space, which counts against `ulimit -v`.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    escape_unencodable_output()
    try:
        with trap_termination_signals(), track_inputs():
            app(prog_name="conca")  # exits with status 1 and no message if a pipe is closed
    except ValueError as error:
        _exit_with_message(format_error(error))
    except MemoryError:
        _exit_with_message("there is not enough memory for this input: reduce its size")
    except OSError as error:
        _exit_with_message(f"cannot finish the command: {error}")
    except Termination as termination:
        exit_status = SIGNAL_STATUS_OFFSET + termination.signal
        _exit_with_message(f"terminated by {termination.signal.name}", exit_status)
    finally:
        discard_unwritable_output()


def _exit_with_message(message: str, exit_status: int = 1) -> NoReturn:
    print_diagnostic(message)
    sys.exit(exit_status)
