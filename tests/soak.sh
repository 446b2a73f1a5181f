#!/usr/bin/env bash
# Ten minutes of mixed traffic and reloads, with no route out. It prints memory and descriptors as it goes.
# $OUTGATE names another build to test, and $SOAK_SECONDS another length.
set -euo pipefail
cd "$(dirname "$0")/.."

tests/install.sh ip unshare >/dev/null
[ -n "${OUTGATE:-}" ] || cargo build --workspace --bins
cargo test --workspace --test soak --no-run
exec tests/isolated.sh cargo test --offline --workspace --test soak -- --no-capture
