import subprocess
import sys

HELP_SCRIPT = """
import sys
from conca.cli import app
app(["--help"], standalone_mode=False)
print(sorted({"numba", "numpy", "pandas", "pyarrow", "pydantic", "scipy"} & sys.modules.keys()))
"""


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-c", HELP_SCRIPT]
    result = subprocess.run(command, check=True, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1] == "[]"
