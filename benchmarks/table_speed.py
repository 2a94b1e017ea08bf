"""The wall time of the table model's operations. It needs an idle machine.

    python benchmarks/table_speed.py [speed | latency | wide | large ...] [--tables A,B]

It uses only the public interface, so it also measures an earlier release.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from table_data import DATA_DIRECTORY, SOURCES, load_dataset
from timing import time_call

import conca

SCORED_ROW_COUNT = 20_000


def print_speeds(table_names):
    """Time `fit`, without and with a target, and `oddness` at the best of three calls."""
    for name in table_names:
        frame = load_dataset(name, max_row_count=None).frame
        target = SOURCES[name].target
        scored_rows = frame.sample(SCORED_ROW_COUNT, replace=True, random_state=0)
        model = conca.TableModel(random_state=0)
        if name == table_names[0]:  # loads the compiled kernels
            model.fit(frame[:200], target).oddness(frame)
        target_seconds = time_call(model.fit, frame, target).seconds
        fit_seconds = time_call(model.fit, frame).seconds
        oddness_seconds = min(time_call(model.oddness, scored_rows).seconds for _ in range(3))
        print(
            f"{name} {frame.shape}: fit {fit_seconds:.2f} s, with target {target_seconds:.2f} s, "
            f"oddness of {SCORED_ROW_COUNT:,} rows {oddness_seconds:.3f} s",
            flush=True,
        )


def time_command(*arguments, repeat_count=1):
    """Return the median wall time in seconds of `conca ARGUMENTS`, each run in a new process."""
    command = [sys.executable, "-m", "conca", *map(str, arguments)]
    timings = [
        time_call(subprocess.run, command, check=True, capture_output=True)
        for _ in range(repeat_count)
    ]
    return np.median([timing.seconds for timing in timings])


def print_latencies(output_directory):
    """Time fitting the adult table and answering one query, in Python and from the CLI."""
    table_path = DATA_DIRECTORY / SOURCES["adult"].location
    model_path = output_directory / "adult.conca"
    frame = conca.read_table(table_path)
    conca.TableModel().fit(frame[:40])  # loads the compiled kernels
    print(f"adult, fit in Python: {time_call(conca.TableModel().fit, frame).seconds:.1f} s")
    print(f"adult, conca fit: {time_command('fit', table_path, '-o', model_path):.1f} s")

    model = conca.load(model_path)
    row = frame[:1]
    durations = [time_call(model.predict_proba, row, "class").seconds for _ in range(200)]
    print(f"one question with every column known: {1000 * np.median(durations):.2f} ms")
    seconds = time_command("ask", model_path, "age=40", "--for", "class", repeat_count=5)
    print(f"conca ask: {seconds:.2f} s")

    time_command("fit", DATA_DIRECTORY / "evenings.csv", "--neuron", "-o", model_path)
    print(f"conca ask, neuron: {time_command('ask', model_path, 'rain=1', repeat_count=5):.2f} s")


def print_wide_fit_cost():
    """Time `fit` on 10,000 rows of 200 numbers from 10 latent factors."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(10_000, 10)) @ rng.normal(size=(10, 200))
    frame = pd.DataFrame(values + rng.normal(size=values.shape)).round(3)
    conca.TableModel().fit(frame.iloc[:200, :3])  # loads the compiled kernels
    start_time = time.process_time()
    seconds = time_call(conca.TableModel(random_state=0).fit, frame).seconds
    print(f"10,000 x 200: {seconds:.1f} s, {time.process_time() - start_time:.1f} CPU seconds")


def print_large_fit_cost(output_directory):
    """Time `conca fit` on a million rows of 10 numbers and 10 categories from 5 latent factors."""
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(1_000_000, 5))
    levels = pa.array([f"level {index}" for index in range(12)])
    columns = {}
    for index in range(20):
        values = factors @ rng.normal(size=5) + rng.normal(size=len(factors))
        if index < 10:
            columns[f"c{index}"] = np.round(np.exp(values / 3), 3)
        else:
            columns[f"c{index}"] = levels.take(np.clip(values + 6, 0, 11).astype(int))
    table_path = output_directory / "large.csv"
    pyarrow.csv.write_csv(pa.table(columns), table_path)
    seconds = time_command("fit", table_path, "-o", output_directory / "large.conca")
    peak_gibibytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    print(f"conca fit on 1,000,000 x 20, from CSV: {seconds:.0f} s, {peak_gibibytes:.2f} GiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed"])
    parser.add_argument("--tables", default="penguins,votes,titanic,credit,wine,car")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as output_directory:
        parts = {
            "speed": lambda: print_speeds(options.tables.split(",")),
            "latency": lambda: print_latencies(Path(output_directory)),
            "wide": print_wide_fit_cost,
            "large": lambda: print_large_fit_cost(Path(output_directory)),
        }
        for part in options.parts:
            parts[part]()


if __name__ == "__main__":
    main()
