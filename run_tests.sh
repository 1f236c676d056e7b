#!/usr/bin/env bash
# usage: ./run_tests.sh [pytest arguments]
# Sets up .venv, then lints, checks types and tests.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"

scripts/ensure_venv.sh dev
export PATH=$PWD/.venv/bin:$PATH
ruff check .
ruff format --check .
lint-imports --no-cache
mypy
python -m compileall -q a3c_ps tests # Once for all, even where Python writes no bytecode.
# More processes than cores, since the cluster tests spend much of their time waiting.
pytest --numprocesses=3 --dist=worksteal "$@"
