import pytest

import conca


@pytest.mark.usefixtures("customer_files")
@pytest.mark.parametrize(
    ("command_line", "input_name"),
    [
        ("fill new.csv -o ./new.csv", "new.csv"),
        ("fit new.csv -o new.csv", "new.csv"),
        ("report customers.conca -o customers.conca", "customers.conca"),
        ("predict customers.conca new.csv -o customers.conca --overwrite", "customers.conca"),
    ],
)
def test_output_cannot_replace_an_input(command_line, input_name, runner, tmp_path):
    original_content = (tmp_path / input_name).read_bytes()
    assert f"the output {input_name} is an input" in runner.read_error(command_line)
    assert (tmp_path / input_name).read_bytes() == original_content


@pytest.mark.usefixtures("customer_files")
def test_overwrite_replaces_a_text_table(runner, tmp_path):
    runner.run_successfully("fill new.csv --model customers.conca -o filled.csv")
    runner.run_successfully("fill new.csv --model customers.conca -o new.csv --overwrite")
    assert (tmp_path / "new.csv").read_text() == (tmp_path / "filled.csv").read_text()


@pytest.mark.usefixtures("customer_files")
def test_overwrite_does_not_apply_to_a_workbook(runner):
    conca.write_table(conca.read_table("new.csv"), "new.xlsx")
    assert "is an input" in runner.read_error("fill new.xlsx -o new.xlsx --overwrite")


@pytest.mark.usefixtures("neuron_files")
def test_command_that_requires_a_table_model_rejects_a_neuron(runner):
    assert "without --neuron" in runner.read_error("sample neuron.conca -o sample.csv")
