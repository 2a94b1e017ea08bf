"""Example tables and problems. All are synthetic, except the packaged evenings table."""

from importlib.resources import files
from pathlib import Path

import numpy as np
lazy import pandas as pd

EVENINGS_PATH = files("conca") / "data" / "evenings.csv"

# Indices of the levels of the customer table's Internet column.
_FIBER = 0
_NO_INTERNET = 2
_MISSING_RATE = 0.05


def generate_customers(row_count: int = 1000) -> pd.DataFrame:
    """Generate a customer table of a phone company.

    Three columns have missing values, and one constraint is exact: Streaming is "No internet" if
    and only if Internet is.
    """
    rng = np.random.default_rng(0)
    contract, internet, payment = rng.choice(3, (3, row_count), p=[0.45, 0.35, 0.2])
    has_internet = internet != _NO_INTERNET
    months = np.clip(rng.normal(14 + 17 * contract, 13), 1, 72).round()
    is_streaming = rng.random(row_count) < 0.45
    call_counts = rng.poisson(np.array([1.6, 0.9, 0.5])[internet]).clip(max=5)
    base_fee = np.array([70, 45, 20])[internet]
    streaming_fee = np.where(is_streaming & has_internet, 14, 0)
    bill = base_fee + streaming_fee + rng.normal(0, 4, row_count)
    fiber_effect = np.where(internet == _FIBER, -0.6, 0)
    renewal_log_odds = (
        1.5 * contract + months / 30 + 0.5 * payment - 0.8 * call_counts + fiber_effect - 0.4
    )
    table = pd.DataFrame(
        {
            "Customer": [f"C-{1001 + index}" for index in range(row_count)],
            "Contract": np.array(["Monthly", "One year", "Two year"])[contract],
            "Months": pd.array(months, "Int64"),
            "Internet": np.array(["Fibre", "DSL", "No internet"])[internet],
            "Streaming": np.where(has_internet, np.where(is_streaming, "On", "Off"), "No internet"),
            "Payment": np.array(["Invoice", "Card", "Direct debit"])[payment],
            "Bill": bill.round(2),
            "Support calls": call_counts,
            "Renews": np.where(rng.logistic(size=row_count) < renewal_log_odds, "Yes", "No"),
        }
    )
    for column in "Months", "Payment", "Bill":
        table[column] = table[column].mask(rng.random(row_count) < _MISSING_RATE)
    return table


def write_customers(path: Path) -> None:
    """Write the customer table to `path` as CSV."""
    generate_customers().to_csv(path, index=False)


def write_evenings(path: Path) -> None:
    """Copy the evenings table to `path`."""
    path.write_bytes(EVENINGS_PATH.read_bytes())


def write_random_graph(path: Path, node_count: int = 10_000) -> None:
    """Write an unweighted random graph of mean degree about 10, as a G-set edge list."""
    pairs = np.sort(np.random.default_rng(0).integers(node_count, size=(5 * node_count, 2)))
    edges = np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)
    _write_edge_list(path, node_count, edges, np.ones(len(edges)))


def write_spin_glass(path: Path, side_length: int = 24) -> None:
    """Write a periodic cubic lattice with random couplings of ±1, as a G-set edge list."""
    nodes = np.arange(side_length**3).reshape(side_length, side_length, side_length)
    neighbors = np.ravel([np.roll(nodes, 1, axis) for axis in range(3)])
    edges = np.column_stack([np.tile(nodes.ravel(), 3), neighbors])
    weights = np.random.default_rng(0).choice([-1, 1], len(edges))
    _write_edge_list(path, nodes.size, edges, weights)


def write_knapsack(path: Path, item_count: int = 150) -> None:
    """Write a knapsack problem with three capacity constraints, as an LP file."""
    rng = np.random.default_rng(0)
    names = [f"item{number}" for number in range(1, item_count + 1)]
    costs = rng.integers(1, 100, (3, item_count))
    profits = costs.sum(axis=0) + rng.integers(1, 100, item_count)

    def format_sum(coefficients: np.ndarray) -> str:
        return " + ".join(map("{} {}".format, coefficients, names, strict=True))

    constraints = [
        f" {label}: {format_sum(row)} <= {row.sum() // 4}"
        for label, row in zip(("weight", "volume", "price"), costs, strict=True)
    ]
    objective = f" profit: {format_sum(profits)}"
    lines = ["Maximize", objective, "Subject To", *constraints, "Binary", *names, "End", ""]
    path.write_text("\n".join(lines))


def _write_edge_list(path: Path, node_count: int, edges: np.ndarray, weights: np.ndarray) -> None:
    """Write zero-based `edges` of shape (edge_count, 2) in the one-based G-set format."""
    rows = np.column_stack([edges + 1, weights])
    np.savetxt(path, rows, fmt="%d", header=f"{node_count} {len(edges)}", comments="")
