"""The model file detects corruption, and is written atomically."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from support.ising_oracles import create_spin_glass

import conca
from conca.io.model_file import SavedModel, read_model, write_model


@pytest.fixture
def model_path(tmp_path):
    conca.save(conca.Ising(*create_spin_glass(6, 0)), tmp_path / "model")
    return tmp_path / "model"


def test_load_rejects_any_truncation_or_flipped_bit(model_path):
    content = model_path.read_bytes()
    for index in range(0, len(content), 7):
        flipped = content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]
        for corrupted in content[:index], flipped:
            model_path.write_bytes(corrupted)
            with pytest.raises(ValueError, match="model"):
                conca.load(model_path)


def test_load_rejects_missing_foreign_and_newer_files(tmp_path):
    path = tmp_path / "file"
    with pytest.raises(ValueError, match="No such file"):
        conca.load(path)
    safetensors.numpy.save_file({"weights": np.zeros(2)}, path)
    with pytest.raises(ValueError, match="not a conca model"):
        conca.load(path)
    safetensors.numpy.save_file({}, path, {"conca": json.dumps({"version": 99})})
    with pytest.raises(ValueError, match="format version 99"):
        conca.load(path)


def test_load_checks_indices_before_they_reach_a_kernel(model_path):
    class_name, saved = read_model(model_path)
    saved.arrays["tails"] = saved.arrays["tails"] + 1000
    write_model(model_path, class_name, saved)
    with pytest.raises(ValueError, match=r"ind(ex|ices)"):
        conca.load(model_path)


@pytest.mark.skipif(not hasattr(signal, "SIGXFSZ"), reason="requires RLIMIT_FSIZE")
def test_process_killed_during_save_leaves_existing_file_intact(model_path):
    content = model_path.read_bytes()
    code = f"""
import resource, signal, numpy as np, conca
model = conca.Ising(np.triu(np.ones((100, 100)), 1))
save = conca.save  # imported before the file size limit applies
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # the process is killed during the write
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (9999, 9999))
save(model, {str(model_path)!r})
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGXFSZ
    assert {path.stat().st_size for path in model_path.parent.iterdir()} == {len(content), 9999}
    assert model_path.read_bytes() == content


def test_settings_above_the_header_limit_are_rejected(tmp_path):
    with pytest.raises(ValueError, match="at most 100,000,000"):
        write_model(tmp_path / "model", "Ising", SavedModel({}, {"label": "x" * 10**8}))
    assert list(tmp_path.iterdir()) == []
