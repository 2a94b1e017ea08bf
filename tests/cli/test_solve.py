import json

import pytest

GRAPH_TEXT = "4 4\n1 2 1\n2 3 2.5\n3 4 -1\n1 4 3\n"


def test_solve_reports_the_cut_weight_as_json(cli, tmp_path):
    (tmp_path / "graph.txt").write_text(GRAPH_TEXT)
    result = json.loads(cli("solve", tmp_path / "graph.txt", "--json", "--stop-at", 5).stdout)
    assert result["value"] == 5.5
    assert result["sense"] == "maximize"
    assert result["state"] in ([1, -1, 1, -1], [-1, 1, -1, 1], [1, 1, -1, -1], [-1, -1, 1, 1])


def test_solve_prints_labels_and_writes_the_output_file(cli, tmp_path):
    (tmp_path / "qubo.csv").write_text("x,y\n1,-4\n0,2\n")
    output_path = tmp_path / "result.json"
    stdout = cli("solve", tmp_path / "qubo.csv", "--maximize", "-o", output_path).stdout
    assert "as a square matrix" in stdout
    assert "Maximised x'Qx: 2 " in stdout
    assert "x=0 y=1" in stdout
    assert json.loads(output_path.read_text())["state"] == [0, 1]


@pytest.mark.parametrize(
    ("overwrites_input", "message"), [(False, "line 4"), (True, "is the problem file")]
)
def test_solve_prints_a_one_line_error_and_preserves_the_input(
    cli, tmp_path, overwrites_input, message
):
    problem_path = tmp_path / "graph.txt"
    truncated_text = GRAPH_TEXT[:-6]
    problem_path.write_text(truncated_text)
    options = ["-o", problem_path] if overwrites_input else []
    result = cli("solve", problem_path, *options)
    assert result.returncode == 1
    assert result.stdout == ""
    assert result.stderr.count("\n") == 1
    assert message in result.stderr
    assert problem_path.read_text() == truncated_text


def test_infeasible_result_lists_its_violations_and_exits_with_status_3(runner, tmp_path):
    (tmp_path / "formula.wcnf").write_text("h 1 0\nh -1 0\n2 2 0\n")
    result = runner.run_command("solve formula.wcnf -o result.json")
    assert result.exit_code == 3
    assert "INFEASIBLE" in result.stdout
    assert "Violates 1 constraint" in result.stdout
    answer = json.loads((tmp_path / "result.json").read_text())
    assert not answer["feasible"]
    assert len(answer["violations"]) == 1


@pytest.mark.parametrize(
    "text",
    [
        "1 0\n",
        "[1, 0]",
        '{"y": 0, "x": 1}',
        '{"state": [0, 1], "variables": ["y", "x"]}',
        "# a solution\ny = 0\n\nx 1\n",
    ],
)
def test_initial_state_is_read_in_every_form(runner, tmp_path, text):
    (tmp_path / "qubo.csv").write_text("x,y\n1,-4\n0,2\n")
    (tmp_path / "start").write_text(text)
    assert runner.read_json("solve qubo.csv --initial start --stop-at 5")["state"] == [1, 0]


def test_invalid_initial_state_names_the_option(runner, tmp_path):
    (tmp_path / "qubo.csv").write_text("x,y\n1,-4\n0,2\n")
    (tmp_path / "start").write_text("x 1\n")
    assert "--initial has no value for variable 'y'" in runner.read_error(
        "solve qubo.csv --initial start"
    )
