#!/usr/bin/env bash
# usage: ./run_cluster.sh [--workers=N] [--ps=M] [train flags]
# Sets up .venv unless a3c-ps is installed, then trains on a cluster of processes on this host.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)

if command -v a3c-ps >/dev/null; then
  exec a3c-ps launch "$@"
fi
"$root/scripts/ensure_venv.sh"
exec "$root/.venv/bin/a3c-ps" launch "$@"
