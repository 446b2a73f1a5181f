#!/usr/bin/env bash
# The chart's tests that need no cluster. It installs Helm. Arguments go to the test binary, as a filter.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$(tests/install.sh helm)
HELM=$tools/helm cargo test --workspace --test chart -- "$@"
