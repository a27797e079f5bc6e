"""A coordinator with a large fleet of agents, and one agent at rest."""

import ctypes
import secrets
import time
from collections.abc import Sequence
from pathlib import Path

from bench.measure import REPEATS, load, memory_mib, report, spread, usage
from harness.cluster import Cluster, Host
from harness.daemons import PORT
from harness.process import Process, Word, wait_until

AGENTS = 16_384
HOSTLIST = f"gpu[000000-{AGENTS - 1:06}]"
CHECK = ["railcheck", "check", HOSTLIST, "--coordinator=127.0.0.1", "--probe=off"]
CALLS, CONNECTIONS = 20_000, 8
IDLE_SECONDS = 60


def start_coordinator(host: Host, flags: Sequence[Word]) -> Process:
    coordinator = host.start("railcheck", "coordinator", "--state-dir=state", *flags)
    host.wait_for_port(PORT)
    return coordinator


def secure(host: Host) -> tuple[list[str], list[str], list[str], list[str]]:
    """The flags of the coordinator, the agents, `railcheck check` and the simulated launchers."""
    host.run("railcheck", "certs", HOSTLIST, "--coordinator=127.0.0.1", "--out=certs")
    secret = secrets.token_hex(24)
    host.sh(f"umask 077; echo {secret} >token; echo bench {secret} >tokens")
    ca, token = "--ca=certs/ca.pem", "--token-file=token"
    serve = [ca, "--cert=certs/coordinator.pem", "--key=certs/coordinator.key", "--tokens=tokens"]
    return serve, ["--certs=certs"], [ca, token], ["--certs=certs", token]


def measure(host: Host, with_tls: bool) -> None:
    serve, as_agent, ask, ask_often = secure(host) if with_tls else ([], [], [], [])

    def wait_for_all() -> None:
        wait_until(lambda: host.start(*CHECK, *ask, "--timeout=60s").wait().code == 0, "the fleet")

    # Real agents each have an address of their own. These share one, and with the usual range
    # of ports the kernel's search for a free one would be a quarter of all the work.
    host.sh("echo 1024 65535 >/proc/sys/net/ipv4/ip_local_port_range")
    host.sh(f"echo {PORT} >/proc/sys/net/ipv4/ip_local_reserved_ports")
    coordinator = start_coordinator(host, serve)
    host.start("railcheck-bench", "fleet", AGENTS, *as_agent)
    wait_for_all()
    checks = [usage(host, *CHECK, *ask).seconds for _ in range(REPEATS)]
    report(f"check --probe off, {AGENTS} agents", spread(checks))
    small = load(host, "checks", AGENTS, CONNECTIONS, CALLS, *ask_often)
    report("8-node checks", f"{small['rate']:.0f} a second, p99 {small['p99'] * 1000:.1f} ms")
    report("the coordinator's peak memory", f"{memory_mib(coordinator, 'VmHWM'):.0f} MiB")

    coordinator.kill()
    restarted = time.monotonic()
    start_coordinator(host, serve)
    wait_for_all()
    report("all agents back after a restart, and checked", f"{time.monotonic() - restarted:.1f} s")


def in_plain_text(cluster: Cluster) -> None:
    measure(cluster.add_host("head"), with_tls=False)


def with_tls(cluster: Cluster) -> None:
    measure(cluster.add_host("head"), with_tls=True)


def idle_agent(cluster: Cluster) -> None:
    def totals() -> tuple[int, int]:
        """Nanoseconds on a core, those of threads that have ended included, and times woken."""
        clock = ctypes.c_int()
        assert ctypes.CDLL(None).clock_getcpuclockid(agent.pid, ctypes.byref(clock)) == 0
        threads = Path(f"/proc/{agent.pid}/task").glob("*/schedstat")
        woken = sum(int(path.read_text().split()[2]) for path in threads)
        return time.clock_gettime_ns(clock.value), woken

    host = cluster.add_host("head")
    host.attach(cluster.add_network("lan"), "eth0", "10.1.0.1/24")
    start_coordinator(host, [])
    agent = host.start("railcheck", "agent", "--coordinator=127.0.0.1").wait_for("connected")
    # Threads of the start-up end by then, and would take their wake-ups with them.
    time.sleep(15)
    before = totals()
    time.sleep(IDLE_SECONDS)
    busy, woken = (now - then for now, then in zip(totals(), before, strict=True))
    share = busy / 1e9 / IDLE_SECONDS
    report(
        "an idle agent",
        f"{memory_mib(agent, 'VmRSS'):.1f} MiB, {share:.4%} of a core, {woken} wake-ups a minute",
    )
