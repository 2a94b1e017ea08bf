"""Time `read_table`, `write_table` and `rewrite_table` against pandas.

Each ratio is the time of pandas divided by that of conca.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import time_call

import conca

SMALL_ROW_COUNT = 300
MEDIUM_ROW_COUNT = 10_000


def create_mixed_table(row_count, rng):
    """Return a table like a customer export: identifiers, levels, numbers, dates and gaps."""
    frame = pd.DataFrame(
        {
            "id": np.arange(row_count),
            "email": [f"user{index}@example.org" for index in rng.permutation(row_count)],
            "plan": rng.choice(["basic", "silver", "gold"], row_count),
            "city": rng.choice([f"City {index}" for index in range(500)], row_count),
            "active": rng.choice(["yes", "no"], row_count),
            "age": rng.integers(18, 90, row_count),
            "visits": rng.poisson(4, row_count),
            "price": rng.lognormal(4, 1, row_count).round(2),
            "score": rng.normal(size=row_count).round(4),
            "joined": np.datetime64("2015-01-01") + rng.integers(0, 3650, row_count),
        }
    )
    frame.loc[rng.random(row_count) < 0.05, ["plan", "price"]] = None
    return frame


def create_tables(row_count, rng):
    """Return frames of each kind of content, by name."""
    seconds = rng.integers(0, 10**8, (row_count, 2)).astype("timedelta64[s]")
    timestamps = pd.DataFrame(np.datetime64("2020-01-01") + seconds).add_prefix("moment_")
    words = np.array(["alpha", "beta, gamma", 'a "quote"', "two\nlines", "delta"])
    comments = [" ".join(row) for row in rng.choice(words, (row_count, 6))]
    return {
        "mixed": create_mixed_table(row_count, rng),
        "decimals": pd.DataFrame(rng.normal(size=(row_count, 10)).round(4)).add_prefix("x"),
        "integers": pd.DataFrame(rng.integers(0, 256, (row_count, 10))).add_prefix("x"),
        "levels": pd.DataFrame(rng.choice(words[[0, 4]], (row_count, 10))).add_prefix("x"),
        "timestamps": timestamps.assign(count=rng.poisson(4, row_count)),
        "quoted text": pd.DataFrame({"comment": comments, "stars": rng.integers(1, 6, row_count)}),
    }


def measure_call(function):
    """Return the wall-clock time and the CPU time of one call, in milliseconds."""
    cpu_seconds, wall_timing = time_call(time_call, function, clock=time.process_time)
    return 1000 * wall_timing.seconds, 1000 * cpu_seconds


def compare_calls(label, run_conca, run_pandas, repeat_count):
    """Alternate the calls, and print their least wall-clock times and the ratios of least times."""
    rounds = [(measure_call(run_conca), measure_call(run_pandas)) for _ in range(repeat_count)]
    conca_times, pandas_times = np.min(rounds, axis=0)
    wall_ratio, cpu_ratio = pandas_times / conca_times
    print(
        f"{label:44} {conca_times[0]:9.1f} {pandas_times[0]:9.1f} "
        f"{wall_ratio:6.2f} {cpu_ratio:9.2f}",
        flush=True,
    )


def compare_reading(label, path, repeat_count):
    """Compare with the default `read_csv`, and with `parse_dates` if there are date columns."""
    run_conca = partial(conca.read_table, path)
    compare_calls(f"read {label}", run_conca, partial(pd.read_csv, path), repeat_count)
    date_names = run_conca().select_dtypes("datetime").columns.tolist()
    if date_names:
        run_pandas = partial(pd.read_csv, path, parse_dates=date_names)
        compare_calls(f"read {label}, parse_dates", run_conca, run_pandas, repeat_count)


def compare_writing(frame, path):
    """Time writing `frame` anew, and patching its missing prices, in the format of `path`."""
    write_pandas = frame.to_excel if path.suffix == ".xlsx" else frame.to_csv
    run_pandas = partial(write_pandas, path, index=False)
    label = f"{path.suffix[1:]}, {len(frame):,} rows"
    repeat_count = 20 if len(frame) == SMALL_ROW_COUNT else 2
    run_conca = partial(conca.write_table, frame, path)
    compare_calls(f"write {label}", run_conca, run_pandas, repeat_count)
    table = conca.open_table(path)
    run_conca = partial(conca.rewrite_table, table, table.frame.fillna({"price": 50.0}), path)
    compare_calls(f"patch {label}", run_conca, run_pandas, repeat_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="CSV files to read as well")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--read-only", action="store_true")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    print(f"{'':44} {'conca ms':>9} {'pandas ms':>9} {'ratio':>6} {'CPU ratio':>9}")
    for path in arguments.files:
        compare_reading(path.name, path, repeat_count=50)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "table.csv")
        tables = create_tables(arguments.rows, rng)
        mixed_tables = [tables["mixed"][:SMALL_ROW_COUNT], tables["mixed"][:MEDIUM_ROW_COUNT]]
        for name, frame in [*(("mixed", frame) for frame in mixed_tables), *tables.items()]:
            frame.to_csv(path, index=False)
            repeat_count = 50 if len(frame) == SMALL_ROW_COUNT else 10
            compare_reading(f"{name}, {len(frame):,} rows", path, repeat_count)
        if arguments.read_only:
            return
        for frame in [*mixed_tables, tables["mixed"]]:
            compare_writing(frame, path)
        for frame in mixed_tables:
            compare_writing(frame, path.with_suffix(".xlsx"))


if __name__ == "__main__":
    main()
