#!/usr/bin/env bash
# The chart's tests that need no cluster. It installs Helm. Arguments go to the test binary, as a filter.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$(tests/install.sh helm)
# As it is released, so that a file which packaging leaves out is missed.
packaged=$(mktemp -d)
trap 'rm -rf "$packaged"' EXIT
"$tools/helm" package helm/outgate --destination "$packaged" >/dev/null
charts=("$packaged"/*.tgz)
HELM=$tools/helm CHART=${charts[0]} cargo test --workspace --test chart -- "$@"
