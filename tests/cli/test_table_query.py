import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("customer_files")

IMPORT_CHECK_SCRIPT = """
import sys
from conca.cli import app
for command_line in "ask neuron.conca rain=1", "ask customers.conca --for age":
    app(command_line.split(), standalone_mode=False)
sys.exit("sklearn" in sys.modules)
"""


@pytest.mark.usefixtures("neuron_files")
def test_ask_neuron_predicts_its_binary_target(runner):
    command_line = "ask neuron.conca rain=1 study=0 weekend=yes drink=0 dinner=1 --for went_out"
    assert runner.run_successfully(command_line).startswith("went_out: 0 (no)")
    prediction = runner.read_json(command_line)
    assert prediction["answer"] == "0"
    assert 0.5 < prediction["probabilities"]["0"] < 0.97


@pytest.mark.usefixtures("neuron_files")
def test_ask_does_not_import_scikit_learn(runner):
    subprocess.run([sys.executable, "-c", IMPORT_CHECK_SCRIPT], check=True, capture_output=True)


def test_ask_predicts_a_number_inside_its_interval(runner):
    prediction = runner.read_json("ask customers.conca age=70 --for income")
    low, high = prediction["interval"]
    assert low < prediction["answer"] < high
    assert prediction["answer"] == pytest.approx(55000, abs=2000)


def test_ask_prints_a_date_in_the_table_format(runner):
    output = runner.run_successfully("ask customers.conca joined=2021-03-01 --for last_seen")
    assert output.startswith("last_seen: about 2021-")


def test_advise_chooses_the_level_with_the_highest_outcome_probability(runner):
    advice = runner.read_json("advise customers.conca age=30 --choose plan --want leaves=no")
    assert advice["choice"] == {"plan": "premium"}


def test_advise_accepts_a_comparison_as_outcome(runner):
    advice = runner.read_json("advise customers.conca --choose age --want income<32000")
    assert advice["choice"]["age"] < 30


def test_compare_selects_the_more_probable_row(runner):
    comparison = runner.read_json("compare customers.conca plan=none -a leaves=yes -b leaves=no")
    assert comparison["likelier"] == "a"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("plan=premum --for leaves", "expected one of premium"),
        ("plan --for leaves", "expected NAME=VALUE, got 'plan'"),
        ("age=20 AGE=30 --for leaves", "age is given twice, as '20' and '30'"),
    ],
)
def test_ask_rejects_invalid_assignments(arguments, message, runner):
    assert message in runner.read_error(f"ask customers.conca {arguments}")
