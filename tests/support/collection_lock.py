"""A pytest plugin: in a new checkout, one worker collects the tests before the others do.

The first collection compiles the tests and the libraries to bytecode, which takes over half of its
time. Workers that collect concurrently would each compile every module.
"""

import fcntl
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).parents[1]


def has_cached_bytecode():
    return any(TEST_DIRECTORY.glob("*/__pycache__/test_*.pyc"))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with open(__file__) as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        if has_cached_bytecode():
            fcntl.flock(lock_file, fcntl.LOCK_UN)
        return (yield)
