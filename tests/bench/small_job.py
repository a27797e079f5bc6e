"""What one job waits for, beside what PyTorch's own rendezvous takes."""

import fcntl
import json
import time
from collections.abc import Callable, Sequence

from bench.measure import PEERS, REPEATS, compare, load, report, spread
from harness import downloads
from harness.cluster import Cluster, Host
from harness.daemons import PORT
from harness.process import Word, expect_all
from harness.workloads import wrapped

NODES = 1024


def together(hosts: Sequence[Host], command: Callable[[Host], Sequence[Word]]) -> float:
    """Each command prints `ready`, waits for the gate's lock, works, and prints the time."""
    with (hosts[0].folder.parent / "gate").open("w") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        processes = [host.start(*command(host)) for host in hosts]
        for process in processes:
            process.wait_for("ready", timeout=300)
        opened = time.time()
    return max(float(process.stdout.split()[-1]) for process in expect_all(processes)) - opened


def time_true(hosts: Sequence[Host], before: Callable[[Host], Sequence[Word]]) -> list[float]:
    gated = ["sh", "-ec", 'echo ready; flock -s ../gate true; "$@"; date +%s.%N', "sh"]
    runs = range(2 * REPEATS + 1)
    return [together(hosts, lambda host: [*gated, *before(host), "true"]) for _ in runs]


def run_on_hosts(cluster: Cluster, count: int, times_faster: int) -> None:
    network = cluster.add_network("lan")
    hosts = [cluster.add_host(f"n{number}", own_address=None) for number in range(count)]
    for number, host in enumerate(hosts, start=1):
        host.attach(network, "eth0", f"10.1.0.{number}/24")
        host.add_docker0()

    ours = time_true(hosts, lambda host: wrapped(hosts, host))
    assert all(
        "probed" in log.read_text()
        for log in hosts[0].folder.glob("*-sh.err")
        if log.stat().st_size
    )
    pids = [(host.folder / "pid").read_text().strip() for host in hosts]
    c10d: list[Word] = [downloads.torch() / "python", PEERS / "c10d.py", hosts[0].name, *pids]
    theirs = [float(hosts[0].run(*c10d)) for _ in range(3)]
    what = f"`railcheck run -- true` on {count} hosts, with probes"
    compare(what, ours, "torchrun's c10d rendezvous", theirs, times_faster)
    report("floor: `true` alone on those hosts", spread(time_true(hosts, lambda _: [])))


def run_on_eight_hosts(cluster: Cluster) -> None:
    run_on_hosts(cluster, 8, times_faster=10)


def run_on_64_hosts(cluster: Cluster) -> None:
    run_on_hosts(cluster, 64, times_faster=25)


def round_of_connected_nodes(cluster: Cluster) -> None:
    host = cluster.add_host("head")
    host.start("railcheck", "coordinator", "--state-dir=state")
    host.wait_for_port(PORT)
    ours = load(host, "rounds", NODES, 2 * REPEATS + 1)["seconds"]
    peer = host.run(downloads.torch() / "python", PEERS / "tcp_store.py", NODES, 2 * REPEATS + 1)
    what = f"{NODES:,} connected nodes publish and get a stored plan"
    compare(what, ours, "PyTorch's TCPStore", json.loads(peer), times_faster=1)
