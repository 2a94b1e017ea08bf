"""The layout of the solve view, and its card for selecting a problem file."""

from functools import partial

from conca.lab import datasets
from conca.lab.components.file_picker import (
    ExampleFile,
    ReaderOption,
    add_file_picker,
    add_previous_file_button,
    add_reader_option,
    add_restore_button,
)
from conca.lab.components.widgets import add_card, add_introduction, add_row, add_select
from conca.lab.page import Page
from conca.lab.views.solve.search_panel import SearchPanel
from conca.lab.views.solve.state import SolveState

_EXAMPLES = (
    ExampleFile("Split a network", "network.txt", datasets.write_random_graph),
    ExampleFile("Spin glass", "glass.txt", datasets.write_spin_glass),
    ExampleFile("Pack a knapsack", "knapsack.lp", datasets.write_knapsack),
)
_READER_OPTIONS = (
    ReaderOption("maximize", "Goal", {True: "maximise", False: "minimise"}),
    ReaderOption(
        "problem", "A bare matrix is", {"qubo": "QUBO", "maxcut": "MaxCut", "ising": "Ising"}
    ),
)
_TIME_LIMIT_LABELS = {1: "1 second", 10: "10 seconds", 60: "1 minute", 600: "10 minutes"}


class SolveView:
    """A file picker with reader options, and the search of the last problem that was read."""

    def __init__(self, page: Page) -> None:
        state = page.workspace.get_state(SolveState)
        add_introduction(
            "Find the best of very many choices",
            "A problem scores a list of decisions, and may constrain them. conca takes the score "
            "for an energy, and searches for the deepest valley.",
        )
        hint = (
            "G-set, Biq Mac, qbsolv, Matrix Market, CSV and dimod files work. So do LP, MPS, OPB "
            "and MaxSAT files with constraints."
        )
        with add_card("Your problem", hint):
            add_file_picker(page, state.file_input, "Drop a problem file here", _EXAMPLES)
            add_restore_button(
                page,
                state.file_input,
                lambda: None if state.search is None else state.search.problem,
                state.restore_problem,
            )
            add_previous_file_button(
                page,
                lambda: None if state.previous_search is None else state.previous_search.problem,
                state.restore_previous_search,
            )
            with add_row("fields"):
                time_limit_select = add_select("Search for", _TIME_LIMIT_LABELS)
                page.bind_attribute(time_limit_select, state, "time_limit")
                for option in _READER_OPTIONS:
                    add_reader_option(page, state.file_input, option)
        page.add_section(lambda: state.search, partial(SearchPanel, page, state))
