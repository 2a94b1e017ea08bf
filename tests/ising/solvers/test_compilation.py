"""A first search compiles every kernel that a later one of the same family can reach."""

import subprocess
import sys
from pathlib import Path

from conca.kernels import jit

PROBE_PATH = Path(__file__).parents[2] / "support" / "compilation_probe.py"


def test_later_searches_need_no_further_kernel_signature(tmp_path):
    command = [sys.executable, PROBE_PATH, tmp_path]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)
    assert process.returncode == 0, process.stderr
    assert process.stdout == ""


def test_group_is_compiled_once_per_cache_and_source_version(tmp_path, monkeypatch):
    monkeypatch.setitem(jit._cache_directories, "ising", tmp_path)
    calls = []
    for source_hash in "first", "first", "second":
        monkeypatch.setattr(jit, "_compiled_groups", set())  # as in a new process
        monkeypatch.setattr(jit, "_hash_package", lambda name, value=source_hash: value)
        jit.compile_group("ising", "example", lambda value=source_hash: calls.append(value))
    assert calls == ["first", "second"]
