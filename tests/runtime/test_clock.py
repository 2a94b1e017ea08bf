"""The clock of time limits."""

import sys
import types

from conca.runtime import clock


def test_untimed_import_does_not_advance_the_clock(tmp_path, monkeypatch):
    fake_time = types.SimpleNamespace(seconds=0.0)
    fake_time.perf_counter = lambda: fake_time.seconds
    monkeypatch.setattr(clock, "time", fake_time)
    monkeypatch.setattr(clock, "_excluded_seconds", 0.0)
    source = "from conca.runtime import clock\nclock.time.seconds += 5\n"
    (tmp_path / "slow_module.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)

    clock.import_untimed("slow_module")
    del sys.modules["slow_module"]
    assert fake_time.seconds == 5
    assert clock.read_clock() == 0
