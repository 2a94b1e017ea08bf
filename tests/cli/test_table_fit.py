import pytest


@pytest.mark.usefixtures("neuron_files")
def test_fit_neuron_prints_weights_and_a_valid_example_command(runner):
    output = runner.run_successfully("fit evenings.csv --neuron -o neuron.conca")
    assert "study makes a yes" in output
    example_command = output.splitlines()[-1].removeprefix("  conca ")
    assert runner.run_successfully(example_command).startswith("went_out: ")


@pytest.mark.usefixtures("short_training")
def test_training_dialect_applies_to_queries_and_samples(runner, tmp_path):
    rows = [f"{day:02}/01/2024;{day},5;{'sì' if day % 3 else 'no'}" for day in range(1, 31)]
    (tmp_path / "table.csv").write_bytes("\r\n".join(["città;peso;ok", *rows]).encode("cp1252"))

    summary = runner.read_json("fit table.csv -o model.conca --role peso=number --read decimal=,")
    roles = [column["role"] for column in summary["columns"].values()]
    assert roles == ["date", "number", "category"]

    prediction = runner.read_json("ask model.conca città=02/01/2024 peso=2,5 --for ok")
    assert set(prediction["probabilities"]) == {"sì", "no"}

    runner.run_successfully("sample model.conca peso=2,5 ok=yes -n 1 -o sample.csv")
    expected_ending = "/01/2024;2,5;sì\r\n".encode("cp1252")
    assert (tmp_path / "sample.csv").read_bytes().endswith(expected_ending)


@pytest.mark.usefixtures("customer_files")
def test_report_lists_exact_constraints(runner, tmp_path):
    runner.run_successfully("report customers.conca -o report.html")
    assert "If plan is none, then streaming is no plan" in (tmp_path / "report.html").read_text()
