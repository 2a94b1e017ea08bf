"""LP, MPS, OPB, CQM, DIMACS and WCNF files."""

import dimod
import highspy
import numpy as np
import pytest
from support.ising_oracles import enumerate_states

import conca

LP_TEXT = r"""\ a comment
MAXIMIZE
 profit: 3 x[0] + 2y - z + 1.5e0
   + [ 4 x[0] * y - 2 y ^ 2 ] / 2
Subject To
 cap: x[0] + y + z =< 4
 band: -1 <= y - z <= 2
 - [ y * z ] + 1 >= -3
Bounds
 -2 <= z <= 2.5
 y <= 3
Binaries
 x[0]
Generals
 y z
semi-continuous
End
"""
MPS_TEXT = """NAME example
OBJSENSE
    MAX
ROWS
 N profit
 L cap
 G band
COLUMNS
    M1 'MARKER' 'INTORG'
    x profit 3 cap 1
    y profit 2 cap 1
    y band 1
    z profit -1 cap 1
    z band -1
    M2 'MARKER' 'INTEND'
RHS
    RHS cap 4 band -1
    RHS profit -1.5
RANGES
    RNG band 3
BOUNDS
 BV B x
 UP B y 3
 LO B z -2
 UP B z 2
QUADOBJ
    x y 2
    y y -2
ENDATA
"""
OPB_TEXT = """* #variable= 3 #constraint= 2
min: +2 x1 ~x2 -3 x10 +1 ~x1 ~x10 ;
+1 x1 +1 ~x2 x10
 >= 1 ;
+1 x2 -1 x10 = 0;
"""
WCNF_TEXT = "c comment\np wcnf 3 4 10\n10 1 2 0\n3 -1 0\n0 3 0\n4 -2\n-3 0\n"
GRAPH_TEXT = "c a triangle\np edge 3 4\ne 1 2\ne 2 3\ne 1 3\ne 3 1\n"


def read_content(path, content, **options):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return conca.read_problem(path, **options)


def create_random_cqm(seed):
    rng = np.random.default_rng(seed)
    variables = [*dimod.Binaries("ab"), dimod.Integer("i", lower_bound=-2, upper_bound=3)]

    def draw_expression():
        first, second = rng.integers(3, size=2)
        linear = sum(rng.normal() * variable for variable in variables)
        return linear + rng.normal() * variables[first] * variables[second] + rng.normal()

    cqm = dimod.CQM()
    cqm.set_objective(draw_expression())
    cqm.add_constraint(draw_expression() <= 0.5, "first")
    cqm.add_constraint(draw_expression() >= -1, "second")
    cqm.add_constraint(draw_expression() == 0, "third")
    return cqm


@pytest.mark.parametrize("seed", range(5))
def test_files_written_by_dimod_give_the_same_model(tmp_path, seed):
    cqm = create_random_cqm(seed)
    with cqm.to_file() as file:
        contents = [dimod.lp.dumps(cqm), file.read()]
    for content in contents:
        model = read_content(tmp_path / "model", content)
        negated = read_content(tmp_path / "model", content, maximize=True)
        assert (model.lower_bound("i"), model.upper_bound("i")) == (-2, 3)
        for sample in dimod.ExactCQMSolver().sample_cqm(cqm).samples():
            energy = cqm.objective.energy(sample)
            assert model.objective.energy(sample) == pytest.approx(energy)
            assert negated.objective.energy(sample) == pytest.approx(-energy)
            assert model.violations(sample) == pytest.approx(cqm.violations(sample))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("text", "format"), [(LP_TEXT, "lp"), (MPS_TEXT, "mps")], ids=["lp", "mps"]
)
def test_objective_ranges_and_bounds_are_read(tmp_path, text, format, newline):
    model = read_content(tmp_path / "model", text.replace("\n", newline))
    assert (model.source.format, model.source.maximize) == (format, True)
    bounds = [(model.lower_bound(name), model.upper_bound(name)) for name in model.variables]
    assert bounds == [(0, 1), (0, 3), (-2, 2)]
    for x, y, z in (1, 3, 2), (0, 2, -2), (1, 0, 2):
        sample = dict(zip(model.variables, (x, y, z), strict=True))
        assert -model.objective.energy(sample) == 3 * x + 2 * y - z + 1.5 + 2 * x * y - y**2
        expected = {"cap": x + y + z - 4, "band_lower": -1 - y + z, "band_upper": y - z - 2}
        if format == "lp":
            expected["R3"] = y * z - 4
        assert model.violations(sample) == expected


def test_lp_file_written_by_highs_matches_its_mps_file(tmp_path):
    expected = read_content(tmp_path / "model.mps", MPS_TEXT)
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(tmp_path / "model.mps"))
    highs.writeModel(str(tmp_path / "model.lp"))
    model = conca.read_problem(tmp_path / "model.lp")
    for sample in dimod.ExactCQMSolver().sample_cqm(expected).samples():
        assert model.objective.energy(sample) == expected.objective.energy(sample)
        assert model.check_feasible(sample) == expected.check_feasible(sample)


def test_opb_products_and_negations_are_expanded(tmp_path):
    model = read_content(tmp_path / "model", OPB_TEXT)
    assert list(model.variables) == ["x1", "x2", "x10"]
    for a, b, c in enumerate_states(3, (0, 1)):
        sample = {"x1": a, "x2": b, "x10": c}
        assert model.objective.energy(sample) == 2 * a * (1 - b) - 3 * c + (1 - a) * (1 - c)
        assert model.check_feasible(sample) == (a + (1 - b) * c >= 1 and b == c)


def test_unconstrained_cubic_opb_is_a_polynomial(tmp_path):
    model = read_content(tmp_path / "model.opb", "max: 5 x1 ~x2 x3 -1 x1 +9 x2 ~x2;\n")
    answer = model.answer(conca.minimize(model))
    assert (answer["value"], answer["state"]) == (4, [1, 0, 1])


@pytest.mark.parametrize(
    "text", [WCNF_TEXT, "h 1 2 0\n3 -1 0\n0 3 0\n4 -2 -3 0", WCNF_TEXT.upper().replace("\n", "\r")]
)
def test_wcnf_is_read_with_or_without_a_header(tmp_path, text):
    formula = read_content(tmp_path / "formula", text)
    assert formula.energy([[1, 1, 1], [0, 1, 1], [0, 0, 0]]).tolist() == [7, 4, 0]
    assert conca.minimize(formula).state.tolist() == [0, 1, 0]


def test_cnf_with_a_satlib_trailer_and_an_unused_variable(tmp_path):
    formula = read_content(tmp_path / "formula", "p cnf 3  2\n 1 -2 0 2 0\n%\n0\n")
    assert formula.energy([[0, 1, 0], [1, 1, 0]]).tolist() == [1, 0]


def test_dimacs_edge_in_both_directions_counts_once(tmp_path):
    assert conca.minimize(read_content(tmp_path / "graph", GRAPH_TEXT)).energy == -2


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.lp", LP_TEXT.replace("End", "SOS\n s: S1:: y:1 z:2\nEnd"), "line 17: .*'SOS'"),
        ("m.lp", LP_TEXT.replace("End", " y\nEnd"), "line 16: .*'semi-continuous'"),
        ("m.lp", LP_TEXT.replace("cap:", "cap: x[0] = 1 ->"), "line 6: indicator"),
        ("m.lp", LP_TEXT.replace("=< 4", "<= 4 y"), "line 6: .*constant right-hand side"),
        ("m.lp", LP_TEXT.replace("y ^ 2", "y ^ 3"), "line 4: expected '2'"),
        ("m.lp", LP_TEXT.replace("y <= 3", "y <= -3"), "'y' has no value"),
        ("m.lp", LP_TEXT[:-30], "truncated"),
        ("m.lp", MPS_TEXT[:9], "line 1: expected 'Minimize'"),
        ("m.mps", MPS_TEXT.replace("QUADOBJ", "QCMATRIX cap"), "line 26: .*'QCMATRIX'"),
        ("m.mps", MPS_TEXT.replace("ENDATA", "SOS\n S1 SOS s 1\nENDATA"), "'SOS'"),
        ("m.mps", MPS_TEXT.replace("y band", "y typo"), "typo"),
        ("m.mps", MPS_TEXT.replace("y band 1", "y band one"), "one"),
        ("m.mps", MPS_TEXT.replace("UP B y", "SC B y"), "semi-continuous"),
        ("m.mps", MPS_TEXT[:-7], "truncated"),
        ("m.opb", OPB_TEXT[:-2], "line 5: .*truncated"),
        ("m.opb", OPB_TEXT[:-18], "declares 2 constraints"),
        ("m.opb", OPB_TEXT.replace("~x2 x10", "x1 x2 x10"), "line 3: a product"),
        ("m.opb", OPB_TEXT.replace("+1 x2", "x2"), "line 5: expected a coefficient"),
        ("m.wbo", "soft: 6;\n[2] +1 x1 >= 1;\n", "line 1: .*WBO"),
        ("m.wcnf", WCNF_TEXT[:-2], "line 7: .*does not end in 0"),
        ("m.wcnf", WCNF_TEXT[:-10], "declares 4 clauses"),
        ("m.wcnf", WCNF_TEXT.replace("3 -1", "3 -4"), "line 4: the literal -4"),
        ("m.wcnf", WCNF_TEXT.replace("3 -1", "-3 -1"), "line 4: the weight"),
        ("m.cnf", "p cnf 2 1\nx 1 2 0\n", "line 2: 'x'"),
        ("m.cnf", "p cnf 99999999999 1\n1 0\n", "limit"),
        ("g.col", GRAPH_TEXT[:-6], "truncated"),
        ("g.col", GRAPH_TEXT + "n 1 5\n", "line 7: .*node weights"),
        ("g.col", GRAPH_TEXT.replace("e 2 3", "e 2 4"), "line 4: the index 4"),
        ("m.cqm", "DIMODCQM and nothing else", "not a valid dimod"),
    ],
    ids=lambda value: value[:14],
)
def test_unsupported_or_malformed_content_is_an_error(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=message):
        read_content(tmp_path / name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [("m.lp", LP_TEXT), ("m.mps", MPS_TEXT), ("m.opb", OPB_TEXT), ("m.wcnf", WCNF_TEXT)],
    ids=lambda value: value[:6],
)
def test_corrupt_file_raises_nothing_but_value_error(tmp_path, name, text):
    rng = np.random.default_rng(0)
    rejected_count = 0
    for index in rng.integers(len(text), size=150):
        fragment = rng.choice(["", "-", "9e999", "\n", " ", "[", ":", "nan", "0"])
        try:
            read_content(tmp_path / name, text[:index] + fragment + text[index + 1 :])
        except ValueError:
            rejected_count += 1
    assert rejected_count > 30


@pytest.mark.parametrize(
    ("header", "is_maximized"),
    [
        ("NAME example\nOBJSENSE MAXIMIZE\n", True),
        ("NAME example\nOBJSENSE\n* a comment\n  MAXIMIZE\n", True),
        ("*SENSE:Maximize\nNAME example\n", True),
        ("*SENSE:Minimize\nNAME example\n", False),
        ("*SENSE:Maximize\nNAME example\nOBJSENSE\n  MIN\n", False),
        ("NAME maximum\n", False),
    ],
)
def test_mps_sense_is_read_in_each_notation(tmp_path, header, is_maximized):
    model = read_content(tmp_path / "model.mps", header + MPS_TEXT[MPS_TEXT.index("ROWS") :])
    assert model.source.maximize == is_maximized
    assert model.objective.linear["x"] == (-3 if is_maximized else 3)


def test_fixed_real_variable_is_solved_as_a_constant(tmp_path):
    text = "max\n5 ONE + 3 x\ns.t.\nc: x + ONE <= 4\nbounds\n1 <= ONE <= 1\ngeneral\nx\nend\n"
    solution = conca.minimize(read_content(tmp_path / "model.lp", text))
    assert solution.state == {"ONE": 1, "x": 3}
    assert solution.energy == -14
