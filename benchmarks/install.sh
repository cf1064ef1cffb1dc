#!/usr/bin/env bash
# Installs the last commit outside the checkout, from a wheel and then from a git URL, and runs the demo from each.
# usage: benchmarks/install.sh [DEMO OPTIONS]
set -euo pipefail
checkout=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
python3 -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir . "git+file://$checkout"
for source in ./foveal-*.whl "git+file://$checkout"; do
    env/bin/pip install --quiet "$source"
    env/bin/foveal demo "$@"
    env/bin/pip uninstall --quiet --yes foveal
done
