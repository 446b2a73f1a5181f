"""Writes cli/link-order.txt: the functions that start-up and plain traffic run, which the linker then puts together."""

import os
import re
from pathlib import Path

import loads
import servers
from servers import Server
from world import HOST, SERVER_CORE, World, output

ORDER = Path("cli/link-order.txt")


def traced(world: World, command: str) -> set[str]:
    calls = world.folder / "callgrind.out"
    trace = f"valgrind --tool=callgrind --demangle=no --compress-strings=no --callgrind-out-file={calls}"
    with Server(world, f"{SERVER_CORE} {trace} {command}") as server:
        loads.curl_many(f"http://{HOST}/small", 3)
        loads.open_tunnels(server, 3)
        loads.dns_queries(server, "-n 3", [HOST], "NOERROR")
        output("curl -sf http://127.0.0.1:9090/readyz")
        server.process.terminate()
        server.process.wait(60)
    return set(re.findall(r"(?m)^fn=([\w$.]+)", calls.read_text()))


def run(world: World) -> bool:
    # As in a sidecar: capture is on, and a credential for another host has the CA opened.
    lent = f"{{name: key, source: {{file: {world.write('key', 'a-lent-value')}}}, variable: KEY, hosts: [lent.example.com]}}"
    text = f"{servers.manifest()}\n    - {{host: lent.example.com, methods: [GET]}}\nidentity: {{credentials: [{lent}]}}"
    command = servers.serve_command(world, inspect=True, source=world.write("sidecar.yaml", text))
    more = f"--threads 2 --transparent-listen 127.0.0.1:15001 --control-socket {world.folder}/control"
    ran = traced(world, f"{command} {more}")
    # And with no flag to speak of, which on one core means the other runtime.
    ran |= traced(world, servers.serve_command(world))
    ours = {line.split()[-1] for line in output(f"nm --defined-only {os.environ['OUTGATE']}").splitlines()}
    # A Rust symbol ends in a hash that changes from build to build.
    names = {re.sub(r"17h[0-9a-f]{16}E.*", "17h*", name) for name in ran & ours}
    loads.expect(len(names) > 100, "the binary has no symbols")
    ORDER.write_text("".join(f"{name}\n" for name in sorted(names)))
    return True
