"""Input just above each documented limit is rejected with that limit, in 2 GB of memory."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT_PATH = Path(__file__).parents[1] / "support" / "oversized_inputs.py"


def states_limit(message, limit):
    """Match `limit` as a complete number, so that 10,000 does not match 10,000,001."""
    return re.search(rf"(?<![\d,]){re.escape(limit)}(?!,?\d)", message or "") is not None


@pytest.mark.skipif(sys.platform != "linux", reason="requires RLIMIT_AS")
def test_oversized_input_is_rejected_with_its_documented_limit():
    command = [sys.executable, SCRIPT_PATH]
    process = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    records = [json.loads(line) for line in process.stdout.splitlines()]
    assert len(records) > 30
    assert [row for row in records if not states_limit(row["message"], row["limit"])] == []
