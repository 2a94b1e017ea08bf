"""The timers that all benchmarks use."""

import time
from typing import Any, NamedTuple


class Timing(NamedTuple):
    seconds: float
    result: Any


def time_call(function, *arguments, clock=time.perf_counter, **options):
    """Call `function` once. Pass `clock=time.process_time` for CPU seconds."""
    start_time = clock()
    result = function(*arguments, **options)
    return Timing(clock() - start_time, result)


def time_fastest_call(function, *arguments, repeat_count=3, **options):
    """Return the fastest of `repeat_count` calls, which excludes compilation if there are two."""
    timings = [time_call(function, *arguments, **options) for _ in range(repeat_count)]
    return min(timings, key=lambda timing: timing.seconds)


def time_adaptively(function):
    """Return the fastest of 2 to 20 calls that fill 0.3 s, or of one call that takes over 3 s."""
    timings = [time_call(function)]
    if timings[0].seconds <= 3:
        timings.append(time_call(function))
    while len(timings) < 20 and sum(timing.seconds for timing in timings) < 0.3:
        timings.append(time_call(function))
    return min(timings, key=lambda timing: timing.seconds)
