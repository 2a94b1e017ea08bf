"""Runs Python in a new process that has already imported the third-party libraries.

Importing them takes about 8 s, so a fork server does it once. conca itself is not preloaded. A test
of what gets imported needs a new interpreter, and uses `subprocess`.
"""

import gc
import multiprocessing
import os
import runpy
import sys
import tempfile
import types
from pathlib import Path

# The fork server ignores a module that is not installed.
PRELOADED_MODULES = [
    "dimod",
    "matplotlib.pyplot",
    "numba",
    "pandas",
    "scipy.optimize",
    "sklearn.datasets",
    "sklearn.linear_model",
    "torch",
    "torch._dynamo",  # imported by every optimizer
]
TIMEOUT_SECONDS = 500


def run_forked_python(working_directory, *arguments):
    """Run `python ARGUMENTS`, assert that it exits with status 0, and return its standard output.

    `arguments` begins with "-c" and code, "-m" and a module name, or the path of a script.
    The process gets the current environment variables, after the libraries are imported.
    """
    # The system libraries of macOS are not fork-safe, and Windows cannot fork.
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    context.set_forkserver_preload(PRELOADED_MODULES)
    with tempfile.TemporaryDirectory() as output_directory:
        stdout_path = Path(output_directory, "stdout")
        stderr_path = Path(output_directory, "stderr")
        process = context.Process(
            target=_run_child,
            args=([*map(str, arguments)], working_directory, dict(os.environ)),
            kwargs={"stdout_path": stdout_path, "stderr_path": stderr_path},
        )
        process.start()
        try:
            process.join(TIMEOUT_SECONDS)
            assert process.exitcode == 0, stderr_path.read_text()
        finally:
            process.terminate()
        return stdout_path.read_text()


def _run_child(arguments, working_directory, environment, stdout_path, stderr_path):
    gc.freeze()  # a collection would copy every memory page that is shared with the fork server
    for stream, path in (sys.stdout, stdout_path), (sys.stderr, stderr_path):
        with path.open("w") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.chdir(working_directory)
    os.environ.clear()
    os.environ.update(environment)
    _run_main_module(arguments)


def _run_main_module(arguments):
    """Interpret `arguments` as the `python` command does."""
    match arguments:
        case ["-c", code]:
            sys.argv = ["-c"]
            sys.modules["__main__"] = types.ModuleType("__main__")
            exec(code, vars(sys.modules["__main__"]))
        case ["-m", module_name, *_]:
            sys.argv = arguments[1:]
            runpy.run_module(module_name, run_name="__main__", alter_sys=True)
        case [script_path, *_]:
            sys.argv = arguments
            sys.path.insert(0, str(Path(script_path).parent))
            runpy.run_path(script_path, run_name="__main__")
