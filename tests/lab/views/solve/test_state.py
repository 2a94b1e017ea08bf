import threading

import pytest

pytest.importorskip("nicegui")

from support.lab_jobs import (
    TIMEOUT_SECONDS,
    get_message_texts,
    load_bytes,
    upload_bytes,
    wait_for_jobs,
    wait_until,
)

import conca
from conca.lab.views.solve.state import SolveState

pytestmark = pytest.mark.anyio

# The maximum cut is 2. The problem is solved by enumeration, whatever the time limit.
TRIANGLE = b"3 3\n1 2 1\n2 3 1\n1 3 1\n"


@pytest.fixture
async def state(workspace):
    return SolveState(workspace)


async def test_invalid_files_are_reported_and_leave_the_search(state):
    await load_bytes(state.file_input, "triangle.txt", TRIANGLE)
    search = state.search
    for filename, content, expected_message in [
        ("cut.txt", b"3 3\n1 2 1\n2 9 1\n1 3 1\n", "cut.txt, line 3"),
        ("pets.csv", b"name,age\nRex,3\nTom,5\nBo,1\nAl,2\n", "open it in the Table view"),
        ("square.csv", b"name,kind\nRex,dog\nTom,cat\n", "open it in the Table view"),
        ("real.lp", b"Minimize\n obj: x\nSubject To\n c: x >= 2.5\nEnd\n", "real variable 'x'"),
    ]:
        await load_bytes(state.file_input, filename, content)
        [message] = get_message_texts(state.file_input.runner)
        assert expected_message in message
        assert state.search is search


async def test_worse_solution_does_not_replace_the_best(state, monkeypatch):
    await load_bytes(state.file_input, "triangle.txt", TRIANGLE)
    search = state.search
    best_solution = search.best_solution
    worse_solution = conca.minimize(search.problem.content, given={0: 1, 1: 1, 2: 1})
    initial_states = []

    def return_worse_solution(model, initial_state, **options):
        initial_states.append(initial_state.tolist())
        return worse_solution

    monkeypatch.setattr(conca, "minimize", return_worse_solution)
    search.start_search(time_limit=1)
    await wait_for_jobs(state.workspace)
    assert initial_states == [best_solution.state.tolist()]
    assert search.best_solution is best_solution


async def test_goal_that_the_file_already_has_does_not_restart_the_search(state, monkeypatch):
    may_finish = threading.Event()
    minimize = conca.minimize

    def minimize_after_signal(*arguments, **options):
        may_finish.wait(TIMEOUT_SECONDS)
        return minimize(*arguments, **options)

    monkeypatch.setattr(conca, "minimize", minimize_after_signal)
    await upload_bytes(state.file_input, "triangle.txt", TRIANGLE)
    await wait_until(lambda: state.search is not None)
    job = state.search.runner.job
    state.file_input.set_option("maximize", True)
    await wait_until(lambda: state.file_input.runner.job is None)
    current_job = state.search.runner.job
    may_finish.set()
    await wait_for_jobs(state.workspace)
    assert current_job is job
