name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The tests open files that the released commit writes.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make test
      - run: make test-slow

  # The whole suite uses POSIX signals and limits, so these run the parts that depend most on the platform.
  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: pip install -e '.[dev]' && pip install --no-deps -r requirements-oracles.txt
      - run: foveal doctor
      - run: foveal demo
      - run: >-
          pytest -n 2 --dist loadfile tests/core tests/geometry tests/media tests/loading tests/devices tests/deploy
          tests/api/test_workflow.py tests/api/test_export.py
