import numpy as np
import pytest

from conca.kernels.jit import _VerifiedCacheFile

ENTRY = {"machine code": bytes(range(256))}


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_corrupt_cache_file_is_a_miss_and_is_replaced(pattern, tmp_path):
    cache_file = _VerifiedCacheFile(str(tmp_path), "kernel", "stamp")
    cache_file.save("key", ENTRY)
    rng = np.random.default_rng(0)
    for trial_index in range(40):
        path = next(tmp_path.glob(pattern))
        content = bytearray(path.read_bytes())
        content[rng.integers(len(content))] ^= 0x01
        path.write_bytes(content if trial_index % 2 else content[:trial_index])
        assert cache_file.load("key") in (None, ENTRY)
        cache_file.save("key", ENTRY)
        assert cache_file.load("key") == ENTRY
