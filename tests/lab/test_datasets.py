import pytest

import conca
from conca.lab import datasets


@pytest.mark.parametrize(
    ("filename", "write_example", "size", "expected_count"),
    [
        ("network.txt", datasets.write_random_graph, 50, 50),
        ("glass.txt", datasets.write_spin_glass, 3, 27),
        ("knapsack.lp", datasets.write_knapsack, 20, 20),
    ],
)
def test_example_problems_are_readable(tmp_path, filename, write_example, size, expected_count):
    write_example(tmp_path / filename, size)
    assert conca.read_problem(tmp_path / filename).n_variables == expected_count
