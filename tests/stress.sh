#!/usr/bin/env bash
# Limits and faults that take a crowd, a file system or a clock of their own, with no route out.
# $OUTGATE names another build to test. Arguments go to the test runner, such as a name to filter by.
set -euo pipefail
cd "$(dirname "$0")/.."

tests/install.sh ip unshare deb:libfaketime >/dev/null
FAKETIME_LIBRARY=$(dpkg-query -L libfaketime | grep '/libfaketimeMT\.so\.1$')
export FAKETIME_LIBRARY
ulimit -n "$(ulimit -Hn)"

[ -n "${OUTGATE:-}" ] || cargo build --workspace --bins
cargo test --workspace --test stress --no-run
exec tests/isolated.sh unshare --mount cargo test --offline --workspace --test stress -- --show-output --test-threads 1 "$@"
