"""A coordinator with a large fleet of agents, and one agent at rest."""

import ctypes
import json
import secrets
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

from bench.measure import (
    PROGRAMS,
    RELEASED,
    REPEATS,
    compare,
    goal,
    load,
    memory_mib,
    report,
    spread,
    usage,
)
from harness.cluster import Cluster, Host
from harness.daemons import PORT
from harness.process import Process, Word, wait_until

AGENTS = 16_384
CALLS, CONNECTIONS = 20_000, 8
IDLE_SECONDS = 60
LEASE_SECONDS = 15


def hostlist(agents: int) -> str:
    return f"gpu[000000-{agents - 1:06}]"


def check(agents: int = AGENTS, programs: Path = PROGRAMS) -> list[Word]:
    return [programs / "railcheck", "check", hostlist(agents), "--coordinator=127.0.0.1"]


def add_head(cluster: Cluster, name: str = "head") -> Host:
    host = cluster.add_host(name)
    # Real agents each have an address of their own. These share one, and with the usual range
    # of ports the kernel's search for a free one would be a quarter of all the work.
    host.sh("echo 1024 65535 >/proc/sys/net/ipv4/ip_local_port_range")
    host.sh(f"echo {PORT} >/proc/sys/net/ipv4/ip_local_reserved_ports")
    return host


def start_coordinator(host: Host, flags: Sequence[Word], programs: Path = PROGRAMS) -> Process:
    coordinator = host.start(programs / "railcheck", "coordinator", "--state-dir=state", *flags)
    host.wait_for_port(PORT)
    return coordinator


def wait_for_all(host: Host, command: Sequence[Word]) -> None:
    def agrees() -> bool:
        return host.start(*command, "--probe=off", "--timeout=60s").wait().code == 0

    wait_until(agrees, "the fleet")


def time_checks(host: Host, command: Sequence[Word]) -> list[float]:
    wait_for_all(host, command)
    return [usage(host, *command, "--probe=off").seconds for _ in range(REPEATS)]


def checks_of_the_release(host: Host) -> list[float]:
    coordinator = start_coordinator(host, [], RELEASED)
    agents = host.start(RELEASED / "railcheck-bench", "fleet", AGENTS)
    seconds = time_checks(host, check(programs=RELEASED))
    coordinator.kill()
    agents.kill()
    return seconds


def secure(host: Host) -> tuple[list[str], list[str], list[str], list[str]]:
    """The flags of the coordinator, the agents, `railcheck check` and the simulated launchers."""
    host.run("railcheck", "certs", hostlist(AGENTS), "--coordinator=127.0.0.1", "--out=certs")
    secret = secrets.token_hex(24)
    host.sh(f"umask 077; echo {secret} >token; echo bench {secret} >tokens")
    ca, token = "--ca=certs/ca.pem", "--token-file=token"
    serve = [ca, "--cert=certs/coordinator.pem", "--key=certs/coordinator.key", "--tokens=tokens"]
    return serve, ["--certs=certs"], [ca, token], ["--certs=certs", token]


def measure(cluster: Cluster, has_tls: bool) -> None:
    host = add_head(cluster)
    serve, as_agent, ask, ask_often = secure(host) if has_tls else ([], [], [], [])
    released = [] if has_tls else checks_of_the_release(add_head(cluster, "released"))
    coordinator = start_coordinator(host, serve)
    host.start("railcheck-bench", "fleet", AGENTS, *as_agent)
    checks = time_checks(host, [*check(), *ask])
    what = f"`check --probe off` on {AGENTS:,} agents"
    if has_tls:
        report(f"{what}, with TLS", spread(checks))
    else:
        compare(what, checks, "railcheck 0.1.0", released, times_faster=3)
    small = load(host, "checks", AGENTS, CONNECTIONS, CALLS, *ask_often)
    report(
        "8-node checks beside that fleet",
        f"{small['rate']:,.0f} a second, p99 {small['p99'] * 1000:.1f} ms",
        goal("2,000, p99 20 ms", small["rate"] >= 2000 and small["p99"] <= 0.02),
    )
    mib = memory_mib(coordinator, "VmHWM")
    target = "" if has_tls else goal("500 MiB", mib <= 500)
    report("the coordinator's peak memory", f"{mib:.0f} MiB", target)

    coordinator.kill()
    restarted = time.monotonic()
    start_coordinator(host, serve)
    wait_for_all(host, [*check(), *ask])
    seconds = time.monotonic() - restarted
    target = goal(f"{LEASE_SECONDS} s", seconds < LEASE_SECONDS)
    report("all agents back after a restart", f"{seconds:.1f} s", target)


def in_plain_text(cluster: Cluster) -> None:
    measure(cluster, has_tls=False)


def with_tls(cluster: Cluster) -> None:
    measure(cluster, has_tls=True)


def probed(cluster: Cluster) -> None:
    def time_probed_checks(agents: int) -> list[float]:
        host = add_head(cluster, f"head{agents}")
        coordinator = start_coordinator(host, [])
        fleet = host.start("railcheck-bench", "probed-fleet", agents)
        wait_for_all(host, check(agents))
        command = [*check(agents), "--timeout=100s"]
        result = json.loads(host.run(*command, "--format=json"))
        failed = [found for found in result["findings"] if found["code"] == "probe-failed"]
        assert failed[0]["nodes"] == [f"gpu{at:06}" for at in range(7, agents, 100)], failed
        assert result["evidence"] == "probed"
        seconds = [usage(host, *command).seconds for _ in range(3)]
        coordinator.kill()
        fleet.kill()
        return seconds

    small, large = time_probed_checks(AGENTS // 10), time_probed_checks(AGENTS)
    ratio = statistics.median(large) / statistics.median(small)
    report(f"a probed `check` of {AGENTS // 10:,} agents, 1% faulty", spread(small))
    figure = f"{spread(large)}, {ratio:.1f} times as long"
    report(f"the same of {AGENTS:,} agents", figure, goal("12 times", ratio <= 12))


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
    mib = memory_mib(agent, "VmRSS")
    report(
        "an idle agent",
        f"{mib:.1f} MiB, {share:.3%} of a core, {woken} wake-ups a minute",
        goal("13 MiB, 0.05%", mib <= 13 and share <= 0.0005),
    )
