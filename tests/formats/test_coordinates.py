"""The compiled parser, and the less common dialects of the coordinate formats."""

import tracemalloc

import numpy as np
import pytest
from scipy import io, sparse
from support.ising_oracles import compute_qubo_energies, enumerate_states

import conca
from conca.formats import reader

EDGE_COUNT = 3000
BANNER = "%%MatrixMarket matrix coordinate "


def read_text(path, text, **options):
    path.write_bytes(text.encode())
    return conca.read_problem(path, **options)


def create_edge_lines(tokens, separator=" "):
    """Return a path graph whose edge k has the weight `tokens[k]`."""
    lines = [f"{len(tokens) + 1}{separator}{len(tokens)}"]
    return lines + [
        separator.join([str(k), str(k + 1), token]) for k, token in enumerate(tokens, 1)
    ]


@pytest.fixture
def without_general_parser(monkeypatch):
    monkeypatch.delattr(reader, "decode_text")


@pytest.mark.usefixtures("without_general_parser")
@pytest.mark.parametrize("number_format", ["{!r}", "{:.18e}", "{:+.3f}", "{:.45f}", "{:.2E}"])
@pytest.mark.parametrize(("separator", "newline"), [(" ", "\n"), ("\t", "\r\n"), (", ", " \n\n")])
def test_compiled_parser_rounds_as_float_does(tmp_path, number_format, separator, newline):
    rng = np.random.default_rng(0)
    values = rng.uniform(1, 9, EDGE_COUNT) * 10.0 ** rng.integers(-3, 13, EDGE_COUNT)
    tokens = [number_format.format(value) for value in (values * rng.choice([-1, 1])).tolist()]
    model = read_text(tmp_path / "graph", newline.join(create_edge_lines(tokens, separator)))
    assert (2 * model.coefficients.edges.weights).tolist() == [float(token) for token in tokens]


@pytest.mark.parametrize("token", ["9007199254740993", "1e-90", "2,5", "−3"])
def test_number_that_the_compiled_parser_rejects_is_still_read(tmp_path, token):
    model = read_text(
        tmp_path / "graph", "\n".join(create_edge_lines(["1"] * EDGE_COUNT + [token]))
    )
    expected = float(token.replace(",", ".").replace("−", "-"))
    assert 2 * model.coefficients.edges.weights[-1] == expected


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ("", "ends after 2,999"),
        ("1 3 1\n1 4 1", "line 3002: more entries"),
        ("1 3", "line 3001: expected 3 numbers"),
        ("1 3 1 1", "line 3001: expected 3 numbers"),
        ("1 3-1", "line 3001: expected 3 numbers"),
        ("1 3 1e", "line 3001: '1e'"),
        ("1 3 1e999", "line 3001: '1e999'"),
        ("0 3 1", "line 3001: the index 0"),
        ("1.5 3 1", "line 3001: the index 1.5"),
        ("3 3 1", "line 3001: node 3 has a self-loop"),
    ],
)
def test_error_at_the_end_of_a_large_file_names_its_line(tmp_path, last_line, message):
    lines = create_edge_lines(["1"] * EDGE_COUNT)
    with pytest.raises(ValueError, match=message):
        read_text(tmp_path / "graph", "\n".join([*lines[:-1], last_line]))


@pytest.mark.parametrize(("name", "header"), [("g", ""), ("q.sparse", ""), ("q.mtx", BANNER)])
def test_reading_needs_under_80_bytes_per_edge(tmp_path, name, header):
    edge_count = 50_000
    rng = np.random.default_rng(0)
    rows = rng.integers(1, 1000, edge_count)
    table = np.column_stack([rows + 1000, rows, rng.normal(size=edge_count)])
    counts = f"real symmetric\n2000 2000 {edge_count}" if header else f"2000 {edge_count}"
    np.savetxt(tmp_path / name, table, "%d %d %.17g", header=header + counts, comments="")
    conca.read_problem(tmp_path / name)
    tracemalloc.start()
    conca.read_problem(tmp_path / name)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 80 * edge_count


@pytest.mark.parametrize(
    ("name", "text", "Q"),
    [
        ("q.mtx", BANNER + "real general\n2 2 2\n1 1 -1\n2 1\t-3\n", [[-1, -3], [0, 0]]),
        ("q.mtx", BANNER + "unsigned-integer general\n2 2 1\n2 1 3\n", [[0, 3], [0, 0]]),
        ("q.mtx", BANNER + "real hermitian\n2 2 1\n2 1 3\n", [[0, 6], [0, 0]]),
        ("q.qubo", "c--\n" * 30 + "p qubo 0 2 1 1\nc--\n0 0 -1\n0\t1 3\n", [[-1, 3], [0, 0]]),
        ("q", "# title\n# vartype: BINARY\n0 1 1\n1\t1 2\n", [[0, 1], [0, 2]]),
    ],
)
def test_dialect_of_another_reader_is_accepted(tmp_path, name, text, Q):
    states = enumerate_states(2, (0, 1))
    energies = read_text(tmp_path / name, text).energy(states)
    np.testing.assert_array_equal(energies, compute_qubo_energies(np.array(Q), states))


@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.coo_array])
def test_skew_symmetric_matrix_has_zero_energy(tmp_path, convert_matrix):
    triangle = np.triu(np.ones((3, 3)), 1)
    io.mmwrite(tmp_path / "q.mtx", convert_matrix(triangle - triangle.T), symmetry="skew-symmetric")
    assert not conca.read_problem(tmp_path / "q.mtx").energy(enumerate_states(3, (0, 1))).any()


def test_coo_file_without_a_vartype_needs_the_problem_argument(tmp_path):
    with pytest.raises(ValueError, match="pass problem='qubo' or 'ising'"):
        read_text(tmp_path / "q.coo", "0 1 1\n")
    assert conca.read_problem(tmp_path / "q.coo", problem="ising").values == (-1, 1)


@pytest.mark.parametrize("format", [None, "biqmac"])
def test_qoblib_offset_is_kept(tmp_path, format):
    text = "# ObjectiveOffset 1\n# Vars Non-zeros\n2 3\n1 1 -1\n1 2 1\n2 2 -1\n"
    model = read_text(tmp_path / "one_hot", text, format=format)
    assert model.energy(enumerate_states(2, (0, 1))).tolist() == [1, 0, 0, 1]


def test_qubo_mapping_takes_linear_and_constant_keys():
    model = conca.Ising.from_qubo({(): 2, (0,): -1, (0, 0): -4, (0, 1): 3}, offset=1)
    assert model.energy([[0, 0], [1, 0], [1, 1]]).tolist() == [3, -2, 1]
    with pytest.raises(ValueError, match="BinaryPolynomial"):
        conca.Ising.from_qubo({(0, 1, 2): 1})
