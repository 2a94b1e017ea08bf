import pytest

from conca.cli.errors import format_error
from conca.utils.exceptions import AmbiguousInputWarning, ParameterError


@pytest.mark.usefixtures("customer_files", "neuron_files")
@pytest.mark.parametrize(
    ("command_line", "expected_start"),
    [
        ("ask customers.conca", "--for is required, because this model has no target"),
        (
            "ask neuron.conca --for rain",
            "--for is 'rain', but this neuron predicts only 'went_out'",
        ),
        ("sample customers.conca -o sample.csv -n 0", "-n must be an integer of at least 1, got 0"),
        ("sample customers.conca -o sample.csv --jobs 0", "--jobs must be"),
        ("sample customers.conca -o sample.csv --seed -1", "--seed must be"),
        ("fit new.csv -o model.conca --role age=x", "--role must be one of category"),
        ("fit new.csv -o model.conca --read decimal=x", "--read decimal must be '.' or ','"),
    ],
)
def test_parameter_error_names_the_option(command_line, expected_start, runner):
    assert runner.read_error(command_line).startswith(f"conca: {expected_start}")


def test_ambiguous_number_error_names_the_reader_option(runner, tmp_path):
    (tmp_path / "table.csv").write_text("a;b\n1.080;x\n2.500;y\n")
    message = runner.read_error("fit table.csv -o model.conca")
    assert message.startswith("conca: table.csv: 1.080 in column a")
    assert message.endswith(": pass --read decimal=. or ,\n")


def test_boolean_choices_are_formatted_as_yes_and_no():
    warning = AmbiguousInputWarning("ambiguous date", "dayfirst", (True, False))
    assert format_error(warning) == "ambiguous date: pass --read dayfirst=yes or no"


def test_parameter_without_an_option_keeps_its_name():
    assert format_error(ParameterError("coverage", "is invalid")) == "coverage is invalid"
