import json
import re

import numpy as np
import pandas as pd
from support.browser_helpers import (
    click_button,
    download_file,
    get_card,
    get_select,
    has_overflow_on_phone,
    interrupt_connection,
    select_option,
    upload_file,
)


def write_graph_like_g55(path):
    """Write a random graph with the size of G55, and return its one-based edges."""
    pairs = np.sort(np.random.default_rng(0).integers(1, 5001, (12_600, 2)))
    edges = np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)[:12_498]
    np.savetxt(path, edges, fmt="%d %d 1", header=f"5000 {len(edges)}", comments="")
    return edges


def test_search_survives_outage_and_keeps_its_best_solution(open_view, expect, tmp_path):
    page = open_view("solve")
    search_card = get_card(page, "Search")
    progress_text = search_card.get_by_text(re.compile("The best after"))
    edges = write_graph_like_g55(tmp_path / "graph.txt")
    select_option(page, "Search for", "10 minutes")
    expect(get_select(page, "Search for")).to_contain_text("10 minutes")
    upload_file(page, "graph.txt", (tmp_path / "graph.txt").read_bytes())
    expect(search_card).to_contain_text("graph.txt is a G-set edge list with 5,000 variables")
    page.reload()
    expect(progress_text).to_be_visible()
    interrupt_connection(page)
    expect(progress_text).not_to_have_text(progress_text.inner_text())
    click_button(page, "Stop")
    expect(search_card).to_contain_text("and stopped early")
    solution = json.loads(download_file(page, "As JSON").path().read_text())
    csv_path = download_file(page, "Answer as CSV").path()
    spins = pd.read_csv(csv_path, index_col="variable")["value"]
    assert spins.tolist() == solution["state"]
    cut_weight = np.sum(spins[edges[:, 0]].to_numpy() != spins[edges[:, 1]].to_numpy())
    assert solution["value"] == cut_weight > len(edges) / 2
    expect(search_card).to_contain_text(f"Best cut weight: {cut_weight:,}")
    assert not has_overflow_on_phone(page)

    click_button(page, "Search again")
    click_button(page, "Stop")
    expect(page.get_by_role("button", name="Search again")).to_be_enabled()
    assert json.loads(download_file(page, "As JSON").path().read_text())["value"] >= cut_weight


def test_goal_and_feasibility_belong_to_each_file(open_view, expect):
    page = open_view("solve")
    search_card = get_card(page, "Search")
    select_option(page, "Search for", "1 second")
    upload_file(page, "small.qubo", b"p qubo 0 2 2 1\n0 0 -1\n1 1 2\n0 1 3\n")
    expect(search_card).to_contain_text("does not say whether to minimise or maximise")
    select_option(page, "Goal", "maximise")
    expect(search_card).to_contain_text("Best x'Qx: 4")
    select_option(page, "Goal", "minimise")
    expect(search_card).to_contain_text("Best x'Qx: −1")
    expect(search_card).not_to_contain_text("does not say")
    upload_file(page, "triangle.txt", b"3 3\n1 2 1\n2 3 1\n1 3 1\n")
    expect(search_card).to_contain_text("Best cut weight: 2")

    upload_file(page, "names.csv", b",=a(),<b>\n=a(),-1,3\n<b>,0,-2\n")
    expect(search_card).to_contain_text("Best x'Qx: −2")
    expect(search_card).to_contain_text("It is proved best")
    csv_text = download_file(page, "Answer as CSV").path().read_text()
    assert csv_text == "variable,value\n'=a(),0\n<b>,1\n"

    template = "Maximize\n obj: x + 2 y\nSubject To\n total: x + y {}\nBinary\n x y\nEnd\n"
    upload_file(page, "feasible.lp", template.format("<= 1").encode())
    expect(search_card).to_contain_text("It is feasible")
    assert download_file(page, "Answer as CSV").path().read_text() == "variable,value\nx,0\ny,1\n"
    upload_file(page, "infeasible.lp", template.format(">= 3").encode())
    expect(search_card).to_contain_text("Infeasible")
    expect(search_card.get_by_role("row", name="total 1")).to_be_visible()
    click_button(page, "Back to feasible.lp")
    expect(search_card).to_contain_text("It is feasible")
