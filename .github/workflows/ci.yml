name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container: python:3.15 # Debian, whose Chromium the lab's test drives
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  release-checks:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: make test-install test-cpus
