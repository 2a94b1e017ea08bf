import gc
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

# A shell's background job ignores SIGINT, so the tests that raise it would hang.
signal.signal(signal.SIGINT, signal.default_int_handler)
# At the default threshold, collections repeatedly traverse the imported libraries and free little.
gc.set_threshold(100_000)
# Child processes inherit this, so that no plot opens a window.
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(scope="session")
def data():
    """The directory of public data sets beside the checkout."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs the public data in ../shared/data")
    return directory


@pytest.fixture(scope="session")
def cli():
    """Run `conca ARGUMENTS` in a new process."""

    def run_command(*arguments):
        command = [sys.executable, "-m", "conca", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)

    return run_command
