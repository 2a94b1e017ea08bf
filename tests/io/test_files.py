"""Size limits, text decoding and atomic replacement."""

import gzip

import numpy as np
import pytest

from conca.io import files


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "existing"
    path.write_bytes(b"original")
    return path


def test_failed_write_keeps_existing_file_and_removes_temporary_file(existing_path):
    def write_partially():
        with files.replace_atomically(existing_path) as temporary_path:
            temporary_path.write_bytes(b"partial")
            raise OSError(28, "No space left on device")

    with pytest.raises(ValueError, match="No space"):
        write_partially()
    assert existing_path.read_bytes() == b"original"
    assert list(existing_path.parent.iterdir()) == [existing_path]


def test_replace_atomically_keeps_symbolic_links_and_permissions(existing_path):
    existing_path.chmod(0o600)
    link_path = existing_path.with_name("link")
    link_path.symlink_to(existing_path)
    with files.replace_atomically(link_path) as temporary_path:
        temporary_path.write_bytes(b"new")
    assert link_path.is_symlink()
    assert existing_path.read_bytes() == b"new"
    assert existing_path.stat().st_mode & 0o777 == 0o600


def test_read_bytes_limits_the_decompressed_size(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 2**20)
    (tmp_path / "large.gz").write_bytes(gzip.compress(bytes(2**21)))
    with pytest.raises(ValueError, match="limit of 1 MiB"):
        files.read_bytes(tmp_path / "large.gz")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le"])
def test_decode_text_round_trips_symbols(encoding):
    rng = np.random.default_rng(0)
    symbols = "°€é–µ½ß’" if encoding == "cp1252" else "°€é–µ½ß’−✓東"
    for row_count in [1, 2, 5, 300] * 15:
        symbol = rng.choice(list(symbols))
        text = "size,t\n" + "".join(f"{i},{symbol}{rng.random():.3}\n" for i in range(row_count))
        decoded, _ = files.decode_text(text.encode(encoding), "file")
        assert decoded.lstrip("\ufeff") == text
