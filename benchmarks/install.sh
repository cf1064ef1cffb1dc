#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and then from a git URL, and runs the demo from each.
# With the wheel it also follows the tutorials, beside no source and with only the extras that they name.
# usage: benchmarks/install.sh [DEMO OPTIONS]
set -euo pipefail
unset PYTHONPATH
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python3 -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir . "git+file://$checkout"
wheel=$(echo ./foveal-*.whl)
git -C "$checkout" archive HEAD docs tests pyproject.toml | tar -x

env/bin/pip install --quiet "$wheel"
env/bin/foveal demo "$@"
extras=$(sed -n "s/^pip install -e '\.\[\(.*\)\]'$/\1/p" docs/tutorials/*.md | paste -sd, -)
env/bin/pip install --quiet "${wheel}[$extras]" pytest
env/bin/pytest tests/test_tutorials.py

env/bin/pip uninstall --quiet --yes foveal
env/bin/pip install --quiet "git+file://$checkout"
env/bin/foveal demo "$@"
