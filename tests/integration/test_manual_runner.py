"""The helper that runs the manual reports the output and every kind of failure."""

import pytest
from support.forked_python import run_forked_python


def test_script_gets_its_arguments_environment_and_working_directory(tmp_path, monkeypatch):
    script_path = tmp_path / "script.py"
    script_path.write_text("import os, sys; print(__name__, sys.argv[1], os.environ['VALUE'])")
    monkeypatch.setenv("VALUE", "second")
    assert run_forked_python(tmp_path, "script.py", "first") == "__main__ first second\n"


@pytest.mark.parametrize(
    ("code", "message"),
    [("assert False, 'wrong result'", "wrong result"), ("raise SystemExit('usage')", "usage")],
)
def test_failure_raises_with_the_standard_error(code, message, tmp_path):
    with pytest.raises(AssertionError, match=message):
        run_forked_python(tmp_path, "-c", code)
