#!/usr/bin/env bash
# Runs a command in a new network namespace that has loopback and no route out. It needs no privileges: the
# command is root of a user namespace of its own, so it may bind any port.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
exec unshare --user --map-root-user --net sh -c 'ip link set lo up && exec "$@"' isolated "$@"
