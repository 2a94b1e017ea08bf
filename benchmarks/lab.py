"""Latency of the lab, measured in headless Chromium.

    python benchmarks/lab.py [launch] [search] [tables] [cold]

"cold" measures the launch with an empty compile cache.
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.browser_helpers import (
    DESKTOP_VIEWPORT,
    click_button,
    launch_browser,
    select_option,
    start_lab_server,
)

TABLE_DIRECTORY = Path(__file__).parents[2] / "shared" / "data" / "tables"
TIMEOUT_MS = 100_000

# Resolves to the milliseconds from an input event to the frame that shows the new prediction.
MEASURE_QUERY_JS = """(input, text) => new Promise(resolve => {
    const startTime = performance.now();
    const onMutation = () => requestAnimationFrame(() => resolve(performance.now() - startTime));
    new MutationObserver(onMutation).observe(document.querySelector(".answer"), {childList: true});
    input.value = text;
    input.dispatchEvent(new Event("input"));
})"""


class LaunchLatency(NamedTuple):
    """Milliseconds until the page is connected, and until the example's first prediction."""

    page_ready: float
    first_prediction: float


def print_latencies(label, latencies_ms):
    statistics = f"{np.median(latencies_ms):>8.0f}{np.max(latencies_ms):>8.0f}"
    print(f"{label:<58}{statistics}{len(latencies_ms):>6}", flush=True)


def get_elapsed_ms(start_time):
    return 1000 * (time.perf_counter() - start_time)


def open_page(browser):
    page = browser.new_page(viewport=DESKTOP_VIEWPORT)
    page.set_default_timeout(TIMEOUT_MS)
    return page


def wait_for_prediction(page):
    page.wait_for_function("document.querySelector('.answer .headline')")


def measure_launch(browser, environment):
    page = open_page(browser)
    start_time = time.perf_counter()
    with start_lab_server(env=environment) as server:
        page.goto(server.url)
        page.get_by_text("Made-up customers").wait_for()
        page_ready_ms = get_elapsed_ms(start_time)
        click_button(page, "Made-up customers")
        wait_for_prediction(page)
        latency = LaunchLatency(page_ready_ms, get_elapsed_ms(start_time))
        page.close()
    return latency


def measure_queries(page, column, query_count):
    """Alternate two values in the field `column`, and return the latency of each query.

    `query_count` must be even, so that the first query of the next call changes the value.
    """
    field = page.get_by_label(column, exact=True)
    latencies_ms = []
    for value in ["3", "60"] * (query_count // 2):
        latencies_ms.append(field.evaluate(MEASURE_QUERY_JS, value))
        page.wait_for_timeout(50)
    return latencies_ms


def measure_cancellation(page, button_label, expected_text):
    """Return the milliseconds from a click until `expected_text` appears."""
    start_time = time.perf_counter()
    click_button(page, button_label)
    page.wait_for_function("text => document.body.innerText.includes(text)", arg=expected_text)
    return get_elapsed_ms(start_time)


def write_large_table(path):
    """Write a CSV file with 300,000 rows and 20 integer columns."""
    rows = np.random.default_rng(0).integers(1000, size=(3000, 20)).astype(str)
    lines = "".join(",".join(row) + "\n" for row in rows)
    path.write_text(",".join("abcdefghijklmnopqrst") + "\n" + lines * 100)


def benchmark_launch(browser, launch_count=3, environment=None):
    launches = [measure_launch(browser, environment) for _ in range(launch_count)]
    print_latencies("launch until page is ready", [launch.page_ready for launch in launches])
    print_latencies(
        "launch until first prediction", [launch.first_prediction for launch in launches]
    )


def benchmark_cold_launch(browser):
    with tempfile.TemporaryDirectory() as cache_directory:
        benchmark_launch(browser, 1, os.environ | {"NUMBA_CACHE_DIR": cache_directory})


def benchmark_search(browser):
    with start_lab_server() as server:
        table_page = open_page(browser)
        solve_page = open_page(browser)
        table_page.goto(server.url)
        click_button(table_page, "Made-up customers")
        wait_for_prediction(table_page)
        print_latencies("query, 1,000 × 9 example", measure_queries(table_page, "Months", 20))

        solve_page.goto(server.url + "solve")
        select_option(solve_page, "Search for", "1 minute")
        click_button(solve_page, "Spin glass")
        solve_page.get_by_text("The best after").wait_for()
        latencies_ms = measure_queries(table_page, "Months", 12)
        print_latencies("query, while another tab searches", latencies_ms)
        stop_ms = measure_cancellation(solve_page, "Stop", "Searched for")
        print_latencies("Stop until search result", [stop_ms])


def benchmark_tables(browser):
    if not TABLE_DIRECTORY.is_dir():
        print("requires the public data in ../shared/data")
        return
    with start_lab_server() as server, tempfile.TemporaryDirectory() as directory:
        query_page = open_page(browser)
        upload_page = open_page(browser)
        query_page.goto(server.url)
        telco_path = TABLE_DIRECTORY / "telco-churn.csv.gz"
        query_page.locator("input[type=file]").set_input_files(telco_path)
        large_table_path = Path(directory) / "large.csv"
        write_large_table(large_table_path)
        upload_page.goto(server.url)
        wait_for_prediction(query_page)
        print_latencies("query, telco (7,043 × 21)", measure_queries(query_page, "tenure", 16))
        select_option(query_page, "To get Churn", "No")
        latencies_ms = measure_queries(query_page, "tenure", 16)
        print_latencies("query, while recommendations are computed", latencies_ms)
        select_option(query_page, "Predict", "Contract")  # Clears the outcome.
        wait_for_prediction(query_page)

        upload_page.locator("input[type=file]").set_input_files(large_table_path)
        latencies_ms = measure_queries(query_page, "tenure", 20)
        print_latencies("query, while another tab loads 300,000 × 20", latencies_ms)
        upload_page.get_by_text("Learning…").wait_for()
        cancel_ms = measure_cancellation(upload_page, "Cancel", "Cancelled")
        print_latencies("Cancel until training ends", [cancel_ms])


BENCHMARKS = {
    "launch": benchmark_launch,
    "search": benchmark_search,
    "tables": benchmark_tables,
    "cold": benchmark_cold_launch,
}


def main():
    print(f"{'milliseconds':<58}{'median':>8}{'max':>8}{'runs':>6}")
    with launch_browser() as browser:
        for name in sys.argv[1:] or ["launch", "search", "tables"]:
            BENCHMARKS[name](browser)


if __name__ == "__main__":
    main()
