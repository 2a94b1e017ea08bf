"""The card that shows each column's role, and edits its role and its missing-value codes."""

from markupsafe import Markup
lazy import pandas as pd

from conca.lab.components.job_panel import JobPanel
from conca.lab.components.markup import (
    format_count,
    format_percent,
    render_list,
    render_table,
    truncate_text,
)
from conca.lab.components.widgets import (
    MarkupView,
    add_button,
    add_card,
    add_expansion,
    add_row,
    add_select,
    add_text_input,
)
from conca.lab.page import Page
from conca.lab.views.table.state import LoadedTable, TableState
from conca.lab.views.table.view_model import MODELED_ROLES

_ROLE_LABELS = {None: "automatic"} | {
    role: role for role in (*MODELED_ROLES, "identifier", "text", "ignore")
}
_PREVIEW_ROW_COUNT = 8
_PREVIEW_COLUMN_COUNT = 50


class ColumnsPanel:
    """Describes `table`, and its model once `state` has one."""

    def __init__(self, page: Page, state: TableState, table: LoadedTable) -> None:
        self._page = page
        self._state = state
        frame = table.content.frame
        row_count, column_count = frame.shape
        size = f"{format_count(row_count, 'row')} and {format_count(column_count, 'column')}"
        with add_card("Columns", f"{table.file.name} has {size}."):
            JobPanel(page, state.fit_runner)
            with add_row() as self._restart_row:
                add_button("Start learning", state.start_fit, primary=True)
            self._roles_view = MarkupView("roles")
            with add_expansion("First rows"):
                MarkupView("preview").show_markup(_render_preview(frame))
            with add_expansion("Rules that no row breaks") as self._constraint_expansion:
                self._constraint_list = MarkupView()
            with add_expansion("Change a role or missing codes"):
                self._build_settings_editor(frame.columns.tolist())
        page.watch_state(lambda: (state.current_result,), self._show_model)
        page.watch_state(lambda: (state.current_result, state.fit_runner.job), self._offer_restart)
        page.watch_state(lambda: (state.settings, state.edited_column), self._show_settings)

    def _build_settings_editor(self, column_names: list) -> None:
        page = self._page
        state = self._state
        with add_row("fields"):
            column_select = add_select("Column", column_names, with_input=True)
            page.bind_attribute(column_select, state, "edited_column")
            self._role_select = page.bind_control(
                add_select("Role", _ROLE_LABELS),
                lambda: state.settings.roles.get(state.edited_column),
                state.set_role,
            )
            self._codes_input = page.bind_control(
                add_text_input("Missing codes", placeholder="such as -1; 99"),
                lambda: state.settings.missing_codes.get(state.edited_column, ""),
                state.set_missing_codes,
            )
        self._settings_list = MarkupView("settings")
        with add_row():
            add_button("Learn again", state.start_fit)

    def _show_settings(self) -> None:
        settings = self._state.settings
        for control in self._role_select, self._codes_input:
            control.enabled = self._state.edited_column is not None
        items = [f"{name}: {role}" for name, role in settings.roles.items()]
        items += [
            f"{name}: {codes} means missing" for name, codes in settings.missing_codes.items()
        ]
        self._settings_list.show_markup(render_list(items) if items else "")

    def _offer_restart(self) -> None:
        state = self._state
        self._restart_row.visible = state.current_result is None and state.fit_runner.job is None

    def _show_model(self) -> None:
        result = self._state.current_result
        if result is None:
            self._constraint_expansion.visible = False
            return
        model = result.view_model.model
        self._roles_view.show_markup(_render_roles(model.columns_))
        self._constraint_list.show_markup(render_list(model.findings_["rules"]))
        self._constraint_expansion.visible = bool(model.findings_["rules"])


def _render_preview(frame: pd.DataFrame) -> Markup:
    preview = frame.iloc[:_PREVIEW_ROW_COUNT, :_PREVIEW_COLUMN_COUNT]
    cells = preview.astype(object).where(preview.notna(), "")
    return render_table(preview.columns, cells.to_numpy())


def _render_roles(columns: pd.DataFrame) -> Markup:
    rows = []
    for name, role, missing_rate, note in columns.itertuples(name=None):
        missing_label = {0: "", 1: "100%"}.get(missing_rate, format_percent(missing_rate))
        description = note if role in MODELED_ROLES else f"not used: {note}"
        rows.append((_render_column_name(name), role, missing_label, description))
    return render_table(["Column", "Role", "Empty", "Holds"], rows)


def _render_column_name(name: object) -> Markup:
    """Allow a line break after each underscore, as the browser does at spaces and hyphens."""
    return Markup("_<wbr>").join(truncate_text(str(name)).split("_"))
