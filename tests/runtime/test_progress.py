"""A progress callback receives every long stage, and can cancel it."""

import threading

import numpy as np
import pandas as pd
import pytest
from support.ising_oracles import create_spin_glass

import conca


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"a": rng.choice(["x", "y", None], 60), "b": rng.integers(0, 2, 60)})


def fill_csv_file(frame, directory):
    frame.to_csv(directory / "in.csv", index=False)
    table = conca.open_table(directory / "in.csv")
    model = conca.TableModel(random_state=0).fit(table)
    conca.rewrite_table(table, model.fill(table.frame), directory / "out.csv")


@pytest.mark.parametrize(
    "cancelled_stage",
    ["reading", "studying the columns", "comparing columns", "learning", "writing"],
)
def test_callback_cancels_each_table_stage(frame, tmp_path, cancelled_stage):
    reports = []
    initial_thread_count = threading.active_count()

    def record_progress(stage, fraction):
        reports.append((stage, fraction))
        return stage == cancelled_stage

    with pytest.raises(KeyboardInterrupt), conca.watching(record_progress):
        fill_csv_file(frame, tmp_path)
    assert [stage for stage, _ in reports].index(cancelled_stage) == len(reports) - 1
    assert all(0 <= fraction <= 1 for _, fraction in reports)
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]
    assert threading.active_count() == initial_thread_count


@pytest.mark.parametrize("name", ["out.csv", "out.xlsx"])
def test_cancelled_write_leaves_no_file(frame, tmp_path, name):
    calls = iter([False, True])
    with pytest.raises(KeyboardInterrupt), conca.watching(lambda *_: next(calls)):
        conca.write_table(frame, tmp_path / name)
    assert list(tmp_path.iterdir()) == []


def test_cancelled_search_returns_best_solution():
    model = conca.Ising(*create_spin_glass(300, 0))
    with (
        pytest.raises(conca.Interrupted) as caught,
        conca.watching(lambda _, fraction: fraction > 5e-5),
    ):
        conca.minimize(model, time_limit=3600)
    answer = model.answer(caught.value.solution)
    assert answer["value"] == model.energy(answer["state"])


def test_callback_applies_only_to_its_block_and_thread(frame, tmp_path):
    with conca.watching(lambda *_: True):
        other_thread = threading.Thread(target=conca.write_table, args=(frame, tmp_path / "a.csv"))
        other_thread.start()
        other_thread.join()
    conca.write_table(frame, tmp_path / "b.csv")
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
