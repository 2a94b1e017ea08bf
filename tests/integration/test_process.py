"""Process-level behavior: SIGINT, forking, threads, read-only installs and imports."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.ising_oracles import create_spin_glass

import conca


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result


def test_sigint_during_minimize_returns_best_solution():
    model = conca.Ising(*create_spin_glass(300, 0))

    def raise_sigint(seconds, energy):
        if seconds > 0.2:
            signal.raise_signal(signal.SIGINT)

    initial_thread_count = threading.active_count()
    with pytest.raises(conca.Interrupted) as caught:
        conca.minimize(model, time_limit=3600, callback=raise_sigint)
    assert model.energy(caught.value.solution.state) == caught.value.solution.energy
    assert threading.active_count() == initial_thread_count


def test_sigint_stops_sample_and_its_threads(monkeypatch):
    from conca.ising.replicas.chains import SpinChains

    advance = SpinChains.advance
    calls = []

    def advance_and_interrupt(self, betas):
        if threading.current_thread() is not threading.main_thread():
            calls.append(1)
            if len(calls) == 5:
                os.kill(os.getpid(), signal.SIGINT)
        advance(self, betas)

    monkeypatch.setattr(SpinChains, "advance", advance_and_interrupt)
    initial_thread_count = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        conca.sample(conca.Ising(*create_spin_glass(300, 0)), 10**6)
    assert threading.active_count() == initial_thread_count


def test_sigint_during_solve_command_prints_best_solution(tmp_path):
    np.savetxt(tmp_path / "q.csv", create_spin_glass(200, 0)[0], delimiter=",")
    code = f"""
import functools, signal, sys, conca, conca.cli
raise_sigint = lambda seconds, energy: seconds > 0.1 and signal.raise_signal(signal.SIGINT)
conca.minimize = functools.partial(conca.minimize, callback=raise_sigint)
sys.argv[1:] = ["solve", {str(tmp_path / "q.csv")!r}, "--time", "3600", "--json"]
try:
    conca.cli.main()
except SystemExit as exit:
    assert exit.code == 130
"""
    result = json.loads(run_python(code).stdout)
    assert result["interrupted"]
    assert result["value"] < 0


def test_concurrent_calls_equal_sequential_calls():
    model = conca.Ising(*create_spin_glass(80, 0))
    with ThreadPoolExecutor(3) as pool:
        concurrent_states = list(
            pool.map(lambda seed: conca.minimize(model, seed=seed).states, range(3))
        )
    for seed, states in enumerate(concurrent_states):
        np.testing.assert_array_equal(states, conca.minimize(model, seed=seed).states)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_minimize_works_after_fork():
    run_python("""
import os, numpy as np, conca
model = conca.Ising(np.triu(np.random.default_rng(0).normal(size=(80, 80)), 1))
energy = conca.minimize(model, seed=0).energy
if not os.fork():
    os._exit(conca.minimize(model, seed=0).energy != energy)
assert os.wait()[1] == 0
""")


def test_read_only_cache_compiles_and_prints_one_notice():
    result = run_python("""
import numba.core.caching, conca, conca.runtime.progress
def deny_access(self):
    raise PermissionError
numba.core.caching._CacheLocator.ensure_cache_path = deny_access
conca.runtime.progress.force_compile_notice()
print(conca.Ising([[0, 2], [0, 0]]).energy([1, -1]))
""")
    assert result.stdout == "-2.0\n"
    assert result.stderr.count("compiling") == 1


@pytest.mark.parametrize(
    ("arguments", "excluded_modules"),
    [
        (["--help"], "numpy numba rich"),
        (["solve", "{graph}"], "sklearn pandas torch dimod scipy.sparse"),
    ],
)
def test_commands_do_not_import_unused_libraries(tmp_path, arguments, excluded_modules):
    (tmp_path / "g").write_text("2 1\n1 2 1\n")
    arguments = [argument.format(graph=tmp_path / "g") for argument in arguments]
    code = f"""
import sys, conca.cli
conca.cli.app({arguments!r}, standalone_mode=False)
print([name for name in {excluded_modules.split()!r} if name in sys.modules])
"""
    run_python(code)  # compiling imports more than running does
    assert run_python(code).stdout.endswith("[]\n")


def test_every_public_name_loads():
    assert all(hasattr(conca, name) for name in conca.__all__)


def test_help_works_without_torch():
    result = run_python("import sys; sys.modules['torch'] = None; import conca; help(conca)")
    assert "class TableModel" in result.stdout
