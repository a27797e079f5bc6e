"""What `launch` adds to the logins that it cannot do without."""

import statistics

from bench.measure import REPEATS, goal, report, spread
from harness.cluster import Cluster, Host
from harness.sshd import Ssh

HOSTS = 8


def timed(host: Host, script: str) -> float:
    output = host.run("bash", "-ec", f"echo $EPOCHREALTIME; {script}; echo $EPOCHREALTIME")
    began, ended = map(float, output.split())
    return ended - began


def launch_on_eight_hosts(cluster: Cluster) -> None:
    network = cluster.add_network("lan")
    login, *hosts = [cluster.add_host(f"n{number}") for number in range(HOSTS + 1)]
    for number, host in enumerate([login, *hosts], start=1):
        host.attach(network, "eth0", f"10.1.0.{number}/24")
        host.add_docker0()
    Ssh(cluster).connect(login, hosts)

    ours = f"railcheck launch 'n[1-{HOSTS}]' -- true 2>>verdicts"
    # Each in a session, as railcheck's are, since a busy kernel shares its cores out by session.
    bare = f"seq -f n%g {HOSTS} | xargs -P0 -I{{}} setsid -w ssh {{}} true"
    first = timed(login, ours)
    pairs = [(timed(login, ours), timed(login, bare)) for _ in range(4 * REPEATS + 1)]
    assert (login.folder / "verdicts").read_text().count("probed") == 1 + len(pairs)
    ratio = statistics.median(a / b for a, b in pairs)
    figure = f"{spread(a for a, _ in pairs)}, {ratio:.2f} times as long as its peer"
    what = f"`railcheck launch -- true` on {HOSTS} hosts, with probes"
    report(what, figure, goal("under twice as long", ratio < 2))
    report("peer: `ssh true` on all at once", spread(b for _, b in pairs))
    report("the first launch, which copies railcheck to each", f"{first:.3f} s")
