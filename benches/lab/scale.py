"""How outgate behaves as the work grows: latency, floods, streams, cores, tunnels, tenants and start-up."""

import base64
import hashlib
import shlex
import signal
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator

import loads
import servers
from servers import PROXY_PORT, Server
from world import FAR, HOST, OTHER_CORE, SERVER_CORE, World, output

Rows = Iterator[tuple[str, str]]
RATE = 1000
START_TARGET_MS = 20


def percentiles(address: tuple[str, int], target: str, seconds: int, each: Callable[[int], None]) -> tuple[float, float]:
    """The median and 99th percentile, in µs, of requests that are sent at a fixed rate on one connection."""
    request, times = f"GET {target} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode(), []
    with socket.create_connection(address, timeout=10) as connection:
        start = time.perf_counter()
        for turn in range(RATE * seconds):
            each(turn)
            time.sleep(max(0.0, start + turn / RATE - time.perf_counter()))
            sent, answer = time.perf_counter(), b""
            connection.sendall(request)
            while not answer.endswith(b"x\n"):
                part = connection.recv(4096)
                loads.expect(part != b"", "the connection was closed")
                answer += part
            times.append((time.perf_counter() - sent) * 1e6)
    cuts = statistics.quantiles(times, n=100)
    return cuts[49], cuts[98]


def latency(world: World, seconds: int) -> Rows:
    with servers.outgate(world) as server:

        def added(each: Callable[[int], None] = lambda _: None) -> str:
            rounds = []
            for _ in range(3):
                direct = percentiles((FAR, 80), "/small", seconds, each)
                proxied = percentiles(("127.0.0.1", PROXY_PORT), f"http://{HOST}/small", seconds, each)
                rounds.append((proxied[0] - direct[0], proxied[1] - direct[1]))
            median, tail = (statistics.median(side) for side in zip(*rounds, strict=True))
            return f"p50 {median:+.0f} µs, p99 {tail:+.0f} µs"

        def reload_often(turn: int) -> None:
            if turn % (RATE // 10) == 0:
                server.process.send_signal(signal.SIGHUP)

        yield f"added latency at {RATE} requests/s", added()
        yield "the same, with 10 reloads a second", added(reload_often)
        command = f"{loads.download_command(server, 'large?[1-100]')} --limit-rate 200M"
        with subprocess.Popen(shlex.split(command), stdout=subprocess.DEVNULL) as download:
            figures = added()
            loads.expect(download.poll() is None, "the download ended early")
            download.kill()
        yield "the same, beside a 200 MB/s download", figures


def floods(world: World, seconds: int) -> Rows:
    names = [f"n{number}.flood.example.net" for number in range(200_000)]
    for label, work in (
        ("denied request, repeated", lambda server: loads.plain_requests(server, seconds, host="no.example.net")),
        ("denied DNS name, 200,000 distinct", lambda server: loads.dns_queries(server, "-n 1", names, "NXDOMAIN")),
    ):
        yield label, flood(world, work)


def flood(world: World, work: Callable[[Server], float]) -> str:
    with servers.outgate(world) as server:
        cost = loads.cpu_per_unit(server, lambda: work(server))
        logged = (servers.logs(world) / "events.jsonl").stat().st_size
        return f"{cost * 1e6:.1f} µs, peak {server.memory_kib('VmHWM') / 1024:.0f} MiB, log {logged / 1000:.0f} kB"


def streams(world: World, seconds: int) -> Rows:
    def requests(count: int) -> float:
        load = f"h2load -c 2 -m {count} -D {seconds} --connect-to 127.0.0.1:443 https://{HOST}/small"
        report = output(f"{OTHER_CORE} {load}")
        loads.expect("Application protocol: h2" in report and " 0 failed" in report, report)
        return loads.number(r"(\d+) succeeded", report)

    # h2load knows no proxy, so it comes through the capture door.
    command = f"{SERVER_CORE} {servers.serve_command(world, inspect=True)} --transparent-listen 127.0.0.1:443"
    with Server(world, command) as server:
        costs = [loads.cpu_per_unit(server, lambda: requests(16)), loads.cpu_per_unit(server, lambda: requests(250))]
    yield "HTTP/2 request, 16 and 250 streams a connection", " and ".join(f"{cost * 1e6:.1f} µs" for cost in costs)


def cores(world: World, seconds: int) -> Rows:
    for label, allowed in (("one core", SERVER_CORE), ("two cores, shared with the load", "taskset -c 0,1")):
        with Server(world, f"{allowed} {servers.serve_command(world)}") as server:
            before, done = server.cpu_seconds(), loads.plain_requests(server, seconds)
            cost = (server.cpu_seconds() - before) / done
        yield f"plain requests on {label}", f"{done / seconds:,.0f} a second, {cost * 1e6:.1f} µs each"


def request_cost(server: Server, seconds: int, login: str = "") -> str:
    cost = loads.cpu_per_unit(server, lambda: loads.plain_requests(server, seconds, login=login))
    return f"{cost * 1e6:.1f} µs a plain request"


def tunnels(world: World, seconds: int) -> Rows:
    # Each tunnel takes two of outgate's descriptors.
    for count in (1000, min(10_000, world.open_files // 2 - 200)):
        with Server(world, f"{SERVER_CORE} {servers.serve_command(world)} --max-connections 20000") as server:
            before, held = server.memory_kib(), loads.open_tunnels(server, count)
            each = (server.memory_kib() - before) / len(held)
            yield f"{count:,} open tunnels", f"{each:.1f} KiB each, {request_cost(server, seconds)}"
            held.clear()


def tenants(world: World, seconds: int) -> Rows:
    clients = f"identity: {{clients: {{password_sha256: ['{hashlib.sha256(b'password').hexdigest()}']}}}}"
    for count in (1, 1000):
        for number in range(count):
            folder = world.write(f"tenants-{count}/t{number}.yaml", f"{servers.manifest()}\n{clients}").parent
        with Server(world, f"{SERVER_CORE} {servers.serve_command(world, source=folder)}") as server:
            request = request_cost(server, seconds, base64.b64encode(b"t0:password").decode())
            before = server.cpu_seconds()
            time.sleep(seconds)
            idle = (server.cpu_seconds() - before) / seconds
            yield f"a gateway of {count:,}", f"{server.memory_kib() / 1024:.1f} MiB, {idle:.1%} of a core idle, {request}"


def start_ms(world: World, inspect: bool) -> float:
    command, times = shlex.split(servers.serve_command(world, inspect)), []
    for _ in range(21):
        start = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            loads.expect(any(b"ready" in line for line in process.stderr or ()), "outgate did not start")
            times.append((time.perf_counter() - start) * 1000)
            process.kill()
    return statistics.median(times)


def start(world: World, _: int) -> Rows:
    for label, inspect in (("start-up to ready", False), ("start-up to ready, inspecting", True)):
        taken = start_ms(world, inspect)
        yield label, f"{taken:.1f} ms" + ("" if taken < START_TARGET_MS else ", missed")


def run(world: World, seconds: int, only: list[str] | None) -> bool:
    print("| work | outgate |\n|---|---|")
    all_met = True
    for part in (latency, floods, streams, cores, tunnels, tenants, start):
        for label, figures in part(world, seconds) if only is None or part.__name__ in only else ():
            print(f"| {label} | {figures} |", flush=True)
            all_met &= not figures.endswith("missed")
    return all_met
