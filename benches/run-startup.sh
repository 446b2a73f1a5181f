#!/usr/bin/env bash
# What `outgate run` adds to a command, from start to exit: `run -- true` against `true`, with a manifest that only
# tunnels and with one that inspects. Exits 1 if a median is over the target. $OUTGATE names a binary to use.
set -euo pipefail
cd "$(dirname "$0")/.."

rounds=${1:-200}
target_ms=50
[ -n "${OUTGATE-}" ] || cargo build --release --bin outgate
outgate=$(realpath "${OUTGATE:-target/release/outgate}")

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
export HOME=$scratch XDG_STATE_HOME=$scratch/state
echo '{version: 1, network: {allow: [{host: example.com}]}}' >tunnel.yaml
echo '{version: 1, network: {allow: [{host: example.com, methods: [GET]}]}}' >inspect.yaml

# Prints the median and the 95th percentile in microseconds, after one round that may make the CA.
measure() {
    "$@" 2>stderr || { cat stderr >&2 && exit 2; }
    for ((round = 0; round < rounds; round++)); do
        start=${EPOCHREALTIME/[.,]/}
        "$@" 2>stderr
        echo $((${EPOCHREALTIME/[.,]/} - start))
    done | sort -n | awk '{ time[NR] = $1 } END { print time[int((NR + 1) / 2)], time[int(NR * 0.95 + 0.5)] }'
}

bare=$(measure "$(type -P true)")
status=0
printf '%-10s %10s %10s   (ms added, %d rounds)\n' manifest median p95 "$rounds"
for manifest in tunnel inspect; do
    times=$(measure "$outgate" run -m $manifest.yaml -- true)
    echo "$manifest $times $bare" | awk -v target=$target_ms \
        '{ printf "%-10s %10.1f %10.1f\n", $1, ($2 - $4) / 1000, ($3 - $4) / 1000; exit $2 - $4 > target * 1000 }' || status=1
done
exit $status
