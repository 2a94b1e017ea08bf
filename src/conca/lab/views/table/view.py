"""The layout of the table view, and its card for selecting a file."""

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
from conca.lab.components.widgets import (
    add_card,
    add_expansion,
    add_introduction,
    add_row,
    add_text_input,
)
from conca.lab.page import Page
from conca.lab.views.table.columns_panel import ColumnsPanel
from conca.lab.views.table.diagnostics_panel import DiagnosticsPanel
from conca.lab.views.table.downloads_panel import DownloadsPanel
from conca.lab.views.table.query_panel import QueryPanel
from conca.lab.views.table.state import FitResult, TableState

_READER_OPTIONS = (
    ReaderOption("header", "First row", {True: "column names", False: "data"}),
    ReaderOption(
        "separator", "Separator", {",": "comma", ";": "semicolon", "\t": "tab", " ": "space"}
    ),
    ReaderOption("decimal", "Decimal mark", {".": "point", ",": "comma"}),
    ReaderOption("dayfirst", "Dates", {True: "day first", False: "month first"}),
    ReaderOption(
        "encoding",
        "Encoding",
        {name: name for name in ("cp1250", "cp1251", "mac_roman", "shift_jis", "gb18030", "cp949")},
    ),
)
_EXAMPLES = (
    ExampleFile("Made-up customers", "customers.csv", datasets.write_customers),
    ExampleFile("Seven evenings", "evenings.csv", datasets.write_evenings),
)


class TableView:
    """A file picker, the columns of the last table, and the cards of the last fit."""

    def __init__(self, page: Page) -> None:
        self._page = page
        state = page.workspace.get_state(TableState)
        self._state = state
        add_introduction(
            "Ask a table anything",
            "conca learns which cells go together. It can then predict any column from any "
            "others, fill the gaps and make up new rows. Your file stays on this computer.",
        )
        with add_card("Your table"):
            prompt = "Drop a CSV, Excel or Parquet file here"
            add_file_picker(page, state.file_input, prompt, _EXAMPLES)
            add_restore_button(
                page,
                state.file_input,
                lambda: None if state.result is None else state.result.source,
                state.restore_result_source,
            )
            add_previous_file_button(
                page,
                lambda: None if state.previous_result is None else state.previous_result.source,
                state.restore_previous_result,
            )
            self._build_reader_options()
        page.add_section(lambda: state.table, partial(ColumnsPanel, page, state))
        page.add_section(lambda: state.result, self._build_result_cards)

    def _build_reader_options(self) -> None:
        file_input = self._state.file_input
        with add_expansion("Reading options"), add_row("fields"):
            for option in _READER_OPTIONS:
                add_reader_option(self._page, file_input, option)
            self._page.bind_control(
                add_text_input("Sheet").props("debounce=600"),
                lambda: file_input.options.get("sheet", ""),
                partial(file_input.set_option, "sheet"),
            )

    def _build_result_cards(self, result: FitResult) -> None:
        QueryPanel(self._page, result.query)
        DiagnosticsPanel(self._page, result)
        DownloadsPanel(self._page, self._state, result)
