import csv
import gzip
import json

import dimod
import numpy as np
import pandas as pd
import pytest
from dimod.serialization import coo
from scipy import io, sparse
from support.ising_oracles import compute_qubo_energies, enumerate_states

import conca

Q = np.array([[1, -2.5, 0, 1], [0, -1, 3, 0], [0, 0, 2, -4], [0, 0, 0, -0.5]])
BINARY_STATES = enumerate_states(4, (0, 1))
QUBO_ENERGIES = compute_qubo_energies(Q, BINARY_STATES)


def format_entries(matrix, index_base):
    """Return one line `i j value` per nonzero entry of `matrix`."""
    return "".join(
        f"{row + index_base} {column + index_base} {matrix[row, column]}\n"
        for row, column in np.argwhere(matrix)
    )


GSET_TEXT = "4 4\n1 2 1\n2 3 2.5\n3 4 -1\n1 4 3\n"
QBSOLV_TEXT = "c a comment\np qubo 0 4 4 4\n" + format_entries(Q, 0)
BIQMAC_TEXT = "4 8\n" + format_entries(np.triu(Q + Q.T) / 2, 1)
MTX_TEXT = "%%MatrixMarket matrix coordinate real general\n4 4 8\n" + format_entries(Q, 1)
CSV_TEXT = "".join(",".join(map(str, row)) + "\n" for row in Q)
BQM = dimod.BQM(Q, "BINARY")
JSON_TEXT = json.dumps(BQM.to_serializable())
with BQM.to_file() as bqm_file:
    BQM_BYTES = bqm_file.read()


def encode_content(content):
    return content.encode() if isinstance(content, str) else content


def read_content(path, content, **options):
    """Write `content` to `path`, and read it as a problem."""
    path.write_bytes(encode_content(content))
    return conca.read_problem(path, **options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g", GSET_TEXT),
        ("g.txt.gz", gzip.compress(GSET_TEXT.encode())),
        ("g.txt", GSET_TEXT.replace("\n", " \r\n\r\n").encode("utf-16")),
        ("g.txt", "My graph, version 2\n# nodes edges\n" + GSET_TEXT.replace(" ", "\t")),
        ("g.txt", GSET_TEXT.replace(".", ",")),
        ("G.CSV", "\ufeff" + GSET_TEXT.replace(" ", ",").replace("4,4\n", "4,4,\n") + ",,\n"),
        ("g.csv", GSET_TEXT.replace(" ", ";").replace(".", ",")),
    ],
)
def test_edge_list_is_read_in_any_encoding_and_dialect(tmp_path, name, content):
    model = read_content(tmp_path / name, content)
    assert model.source.format == "gset"
    assert model.source.maximize
    assert model.energy([[1, -1, 1, 1], [1, 1, 1, -1]]).tolist() == [-3.5, -2]


@pytest.mark.parametrize(
    ("name", "content", "format"),
    [
        ("q.qubo", QBSOLV_TEXT, "qbsolv"),
        ("q.txt", QBSOLV_TEXT.upper(), "qbsolv"),
        ("q.sparse", BIQMAC_TEXT, "biqmac"),
        ("q.mtx", MTX_TEXT, "mtx"),
        ("q.csv", CSV_TEXT, "csv"),
        ("q.txt", CSV_TEXT.replace(",", " "), "csv"),
        ("q.csv", "Portfolio\n\n" + CSV_TEXT.replace(",", ";").replace(".", ","), "csv"),
        ("q.csv", "1,-2.5,0,1\n,-1,3,0\n,,2,-4\n,,,-0.5\n", "csv"),
        ("q.csv", pd.DataFrame(Q).to_csv(), "csv"),
        ("q.csv", pd.DataFrame(Q).to_csv(index=False), "csv"),
        ("q.csv", pd.DataFrame(Q, list("abcd"), list("abcd")).to_csv(), "csv"),
        ("q.csv", pd.DataFrame(Q, columns=list("abcd")).to_csv(index=False), "csv"),
        ("q.json", JSON_TEXT, "dimod"),
        ("q.bqm", BQM_BYTES, "dimod"),
        ("q.coo", coo.dumps(BQM, vartype_header=True), "dimod"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_qubo_has_the_same_energies_in_every_format(tmp_path, name, content, format):
    model = read_content(tmp_path / name, content)
    assert model.source.format == format
    assert not model.source.maximize
    np.testing.assert_allclose(model.energy(BINARY_STATES), QUBO_ENERGIES)
    negated_model = read_content(tmp_path / name, content, maximize=True)
    np.testing.assert_allclose(negated_model.energy(BINARY_STATES), -QUBO_ENERGIES)


@pytest.mark.parametrize(
    ("problem", "content", "expected_energy"),
    [("ising", "1,2\n2,0\n", -1), ("maxcut", "0,2\n2,0\n", -2)],
)
def test_problem_argument_sets_the_meaning_of_a_matrix(tmp_path, problem, content, expected_energy):
    model = read_content(tmp_path / "matrix.csv", content, problem=problem)
    assert model.energy([1, -1]) == expected_energy


def test_matrix_market_pattern_is_read_as_maxcut(tmp_path):
    io.mmwrite(tmp_path / "triangle.mtx", sparse.coo_array(1 - np.eye(3)), field="pattern")
    assert conca.minimize(conca.read_problem(tmp_path / "triangle.mtx")).energy == -2


@pytest.mark.parametrize("matrix", [Q, Q + Q.T])
@pytest.mark.parametrize("convert_matrix", [np.asarray, sparse.coo_array])
def test_matrix_market_files_written_by_scipy_are_read(tmp_path, matrix, convert_matrix):
    io.mmwrite(tmp_path / "qubo.mtx", convert_matrix(matrix))
    model = conca.read_problem(tmp_path / "qubo.mtx")
    expected = compute_qubo_energies(matrix, BINARY_STATES)
    np.testing.assert_allclose(model.energy(BINARY_STATES), expected)


@pytest.mark.parametrize(("version", "dtype"), [(1, np.float64), (2, np.float32)])
def test_dimod_file_preserves_labels_and_offset(tmp_path, version, dtype):
    bqm = dimod.BQM({"a": 1, ("x", 1): 2, 7: 0}, {("a", 7): 3}, 5, "SPIN", dtype=dtype)
    with bqm.to_file(version=version) as file:
        model = read_content(tmp_path / "model", file.read())
    states = enumerate_states(3)
    np.testing.assert_array_equal(model.energy(states), bqm.energies((states, model.variables)))


def test_format_argument_overrides_detection(tmp_path):
    model = read_content(tmp_path / "qubo.txt", BIQMAC_TEXT, format="biqmac")
    np.testing.assert_allclose(model.energy(BINARY_STATES), QUBO_ENERGIES)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g", "", "no numbers"),
        ("g", GSET_TEXT[:-6], "line 4: the file ends after 3 of the 4"),
        ("g", GSET_TEXT[:-3], "line 5: expected 3 numbers"),
        ("g", GSET_TEXT + "1 3 1\n", "line 6: more entries"),
        ("g", GSET_TEXT.replace("3 4", "3 5"), "line 4: the index 5"),
        ("g", GSET_TEXT.replace("1 2", "0 2"), "line 2: the index 0"),
        ("g", GSET_TEXT.replace("1 2", "1.5 2"), "line 2: the index 1.5"),
        ("g", GSET_TEXT.replace("2.5", "nan"), "line 3: 'nan'"),
        ("g", GSET_TEXT.replace("2.5", "heavy"), "line 3: 'heavy'"),
        ("g", GSET_TEXT.replace("2.5", "2,500"), "line 3: the comma"),
        ("g", GSET_TEXT[4:], "line 1: expected the header"),
        ("g", "99999999999 1\n1 2 1\n", "line 1.*limit"),
        ("g", "4 99999999999999\n1 2 1\n", "line 1.*limit"),
        ("g", "2 2\n1 2 1\n2 1 1\n", "line 3: every pair is listed as both"),
        ("g", BIQMAC_TEXT, "line 2.*biqmac"),
        ("g.gz", gzip.compress(GSET_TEXT.encode())[:-9], "truncated gzip"),
        ("q.qubo", QBSOLV_TEXT.replace("3 3", "4 4"), "line 10: the index 4"),
        ("q.qubo", GSET_TEXT, "line 1: expected the header 'p qubo"),
        ("q.mtx", MTX_TEXT.replace("3 4", "3 7"), "line 9"),
        ("q.mtx", MTX_TEXT[:-10], "line 9"),
        ("q.mtx", MTX_TEXT.replace("4 4 8", "4 4 99999999"), "line 10.*truncated"),
        ("q.csv", CSV_TEXT[:-17], "line 3.*truncated"),
        ("q.csv", CSV_TEXT + "1,2,3,4\n", "square"),
        ("q.csv", CSV_TEXT.replace("-1.0,3.0", ",3.0"), "line 2: '' is not a number"),
        ("q.csv", ",a,b\nb,1,2\na,3,4\n", "different order"),
        ("q.csv", "a,b\n,1\n2,3\n", "line 2: '' is not a number"),
        ("q.csv", "1,5;2\n3.000;4\n", "line 2: '3.000' has a point"),
        ("q.csv", CSV_TEXT + "end of data\n", "line 5.*not square"),
        ("q.csv", "a,b,c\n,2,0\n2,1,3\n0,3,1\n", "line 2: '' is not a number"),
        ("q.json", '{"type": "SampleSet"}', "not a valid dimod"),
        ("q.bqm", BQM_BYTES[:-30], "q.bqm"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_malformed_file_raises_an_error_that_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        read_content(tmp_path / name, content)


def corrupt_bytes(content, rng):
    """Insert a random fragment, replace one byte by it, or replace the tail by it."""
    fragments = [b"", b"-", b"9", b"\n", b",", b" ", b"e", b'"', b"\xff", b"\0", b"99999999999"]
    index = rng.integers(len(content))
    fragment = fragments[rng.integers(len(fragments))]
    deleted_count = rng.choice([0, 1, 1, 999])
    return content[:index] + fragment + content[index + deleted_count :]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g", GSET_TEXT),
        ("q.qubo", QBSOLV_TEXT),
        ("q.sparse", BIQMAC_TEXT),
        ("q.csv", CSV_TEXT),
        ("q.mtx", MTX_TEXT),
        ("q.json", JSON_TEXT),
        ("q.bqm", BQM_BYTES),
    ],
    ids=lambda value: str(value)[:8],
)
def test_corrupt_file_raises_value_error_or_gives_a_valid_model(tmp_path, name, content):
    rng = np.random.default_rng(0)
    rejected_count = 0
    for _ in range(150):
        try:
            model = read_content(tmp_path / name, corrupt_bytes(encode_content(content), rng))
        except ValueError:
            rejected_count += 1
        else:
            edges = model.coefficients.edges
            assert (edges.columns < model.n_variables).all()
            assert np.isfinite(edges.weights).all()
    assert rejected_count > 30


def test_public_qubo_instances_reach_their_best_known_values(data):
    with open(data / "qubo" / "best_known.csv") as file:
        rows = [row for row in csv.DictReader(file) if row["status"] in ("optimal", "best known")]
    for row in rows:
        model = conca.read_problem(data / "qubo" / row["file"], maximize=row["sense"] == "max")
        best_energy = model.source.value(float(row["best"]))
        solution = conca.minimize(model, stop_at=best_energy, seed=0)
        assert solution.energy == pytest.approx(best_energy), row["name"]
