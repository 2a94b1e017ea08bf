import gc
import threading

import pytest

pytest.importorskip("nicegui")

from support.lab_jobs import (
    TIMEOUT_SECONDS,
    get_message_texts,
    load_bytes,
    wait_for_jobs,
    wait_until,
)

from conca.lab.views.table.fit_settings import FitSettings
from conca.lab.views.table.state import TableState

pytestmark = pytest.mark.anyio

CSV_ROWS = [f"{'ab'[index % 2]},{index % 7}.5,{'xyz'[index % 3]}" for index in range(30)]
CSV_CONTENT = "\n".join(["kind,size,group", *CSV_ROWS]).encode()


@pytest.fixture
async def state(workspace):
    """A state with a fitted table."""
    state = TableState(workspace)
    await load_bytes(state.file_input, "first.csv", CSV_CONTENT)
    return state


async def fit_with_roles(state, **roles):
    for name, role in roles.items():
        state.edited_column = name
        state.set_role(role)
    state.start_fit()
    await wait_for_jobs(state.workspace)


async def test_invalid_files_are_reported_and_leave_the_result(state):
    result = state.result
    for filename, content, expected_message in [
        ("short.csv", b"a,b,c\n1,2,3\n4,5,6\n7,8\n1,2,3\n", "short.csv: line 4 has 2 values"),
        ("empty.csv", b"", "empty.csv: the file is empty"),
        ("photo.png", bytes(range(256)) * 9, "photo.png is not text"),
        ("cut.csv.gz", b"\x1f\x8b\x08", "cut.csv.gz is a corrupt or truncated gzip file"),
        ("marks.csv", b"a;b\n1.234;x\n2.345;y\n3.456;x\n", "say which under “Decimal mark”"),
    ]:
        await load_bytes(state.file_input, filename, content)
        [message] = get_message_texts(state.file_input.runner)
        assert expected_message in message
        assert state.current_result is result


async def test_rejected_roles_are_reverted_and_the_others_applied(state):
    await fit_with_roles(state, kind="number", size="ignore", group="date")
    assert state.settings == state.result.view_model.settings == FitSettings({"size": "ignore"})
    first_message, second_message = get_message_texts(state.fit_runner)
    assert "of kind stay as they were: column 'kind' cannot have the role" in first_message
    assert "of group stay as they were" in second_message


@pytest.mark.parametrize(
    "roles", [{"kind": "number"}, dict.fromkeys(["kind", "size", "group"], "ignore")], ids=str
)
async def test_fit_without_an_accepted_change_leaves_the_result(state, roles):
    result = state.result
    await fit_with_roles(state, **roles)
    assert state.result is result
    assert state.settings == FitSettings()
    assert state.fit_runner.messages[0].severity == "error"


async def test_cancelled_fit_leaves_the_result_and_can_be_restarted(state, monkeypatch):
    has_started = threading.Event()
    may_fit = threading.Event()
    fit_model = FitSettings.fit_model

    def fit_after_signal(*arguments):
        has_started.set()
        may_fit.wait(TIMEOUT_SECONDS)
        return fit_model(*arguments)

    monkeypatch.setattr(FitSettings, "fit_model", fit_after_signal)
    result = state.result
    state.start_fit()
    await wait_until(has_started.is_set)
    state.fit_runner.cancel_job()
    may_fit.set()
    await wait_for_jobs(state.workspace)
    assert get_message_texts(state.fit_runner) == ["Cancelled."]
    assert state.result is result
    await fit_with_roles(state)
    assert state.result is not result


async def test_previous_file_is_kept_with_its_form_until_a_third_is_fitted(state):
    first_path = state.table.file.path
    state.result.query.set_value("size", "2.5")
    await load_bytes(state.file_input, "second.csv", CSV_CONTENT)
    assert state.result.query.values == {}
    state.restore_previous_result()
    assert state.current_result.query.values == {"size": "2.5"}
    assert state.file_input.file.name == "first.csv"

    state.restore_previous_result()
    await load_bytes(state.file_input, "third.csv", CSV_CONTENT)
    assert state.previous_result.source.file.name == "second.csv"

    def is_first_file_deleted():
        gc.collect()
        return not first_path.exists()

    await wait_until(is_first_file_deleted)
