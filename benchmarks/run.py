"""Run the default configuration of every benchmark, or of those named, in sequence."""

import subprocess
import sys
from pathlib import Path

BENCHMARK_NAMES = [
    "ising",
    "ising_limits",
    "constrained",
    "higher_order",
    "rbm",
    "potts",
    "tables",
    "table_files",
    "hopfield",
    "neural_sampling",
    "neural_suite",
    "diffusion",
    "jepa",
    "product",
    "lab",
]

for name in sys.argv[1:] or BENCHMARK_NAMES:
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
