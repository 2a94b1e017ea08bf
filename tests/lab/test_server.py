"""Start-up of `conca lab`."""

import subprocess
import sys

import pytest


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)


def test_command_without_nicegui_names_the_extra_to_install():
    result = run_python(
        "import sys, conca.cli\n"
        "sys.modules['nicegui'] = sys.modules['starlette'] = None\n"
        "sys.argv[1:] = ['lab']\n"
        "conca.cli.main()"
    )
    assert result.returncode == 1
    assert result.stderr.endswith('pip install ".[lab]"\n')


def test_server_module_imports_no_slow_library():
    pytest.importorskip("nicegui")
    slow_modules = {"pandas", "numba", "sklearn", "matplotlib", "scipy", "torch"}
    result = run_python(f"import sys, conca.lab.server; print({slow_modules} & set(sys.modules))")
    assert result.stdout == "set()\n"
