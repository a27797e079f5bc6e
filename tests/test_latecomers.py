"""Nodes that come late, or come back, while their job is running."""

import sys

import pytest

from harness import downloads
from harness.daemons import client_env, start_coordinator
from harness.links import throttle_one
from harness.process import expect_all, wait_until
from harness.service import ask
from harness.workloads import gloo_sum, torch_place

SOON = 40
STAY = ["sh", "-c", "echo took $GLOO_SOCKET_IFNAME; exec sleep 600"]
HOLD_PORT = """
import socket, sys, time
held = socket.create_server(("", int(sys.argv[1])))
time.sleep(600)
"""


@pytest.fixture
def site(hosts, login):
    """No job can meet anywhere else."""
    hosts[0].firewall("iifname != lo tcp dport 29618-29997 reject")
    for host in [*hosts, login]:
        host.env |= client_env(login)
    return start_coordinator(login)


@pytest.fixture(params=["embedded", "site"])
def either_coordinator(request):
    if request.param == "site":
        request.getfixturevalue("site")


def pod(hosts, rank, *flags, command=STAY, wrapper=()):
    """As Kubeflow starts it."""
    env = {"PET_NNODES": len(hosts), "PET_NODE_RANK": rank, "PET_MASTER_ADDR": "n1"}
    env |= {"KUBERNETES_SERVICE_HOST": "unused"}
    return hosts[rank].start(*wrapper, "railcheck", "run", *flags, "--", *command, env=env)


def elastic(host, size, *flags):
    env = {"PET_NNODES": size, "PET_RDZV_BACKEND": "c10d", "PET_RDZV_ENDPOINT": "n1:29400"}
    return host.start("railcheck", "run", *flags, "--", *STAY, env=env)


def started(host, run):
    assert run.wait_for("took", timeout=SOON).stdout == f"took {host.interface}\n"
    return run


def start_pods(hosts, *flags):
    pods = [pod(hosts, rank, *flags) for rank in range(len(hosts))]
    return [started(host, run) for host, run in zip(hosts, pods, strict=True)]


def torchrun(host, size, script):
    """Its worker sums, and then runs `script`."""
    options = [f"--nnodes={size}", "--rdzv-backend=c10d", "--rdzv-endpoint=n1:29400"]
    options += ["--max-restarts=9", "--rdzv-conf=last_call_timeout=1,keep_alive_interval=2"]
    worker = ["--no-python", "sh", "-c", f'"$@" && {script}', "worker", *gloo_sum()]
    command = [downloads.torch() / "torchrun", *options, *worker]
    # PyTorch's own store is not fit to be shared by the workers of two rounds.
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}
    return host.start("railcheck", "run", "--", *command, env=env)


@pytest.mark.usefixtures("either_coordinator")
def test_an_elastic_torchrun_grows_by_a_late_node(hosts):
    until_all_have_come = "{ [ $WORLD_SIZE = 3 ] || exec sleep 600; }"
    early = [torchrun(host, "2:3", until_all_have_come) for host in hosts[:2]]
    for agent in early:
        agent.wait_for("sum 3 to 3")
    agents = expect_all([*early, torchrun(hosts[2], "2:3", until_all_have_come)])
    assert all("sum 6 to 6" in agent.stdout for agent in agents)
    assert "agreed: 3 nodes" in agents[2].stderr
    assert "probed" in agents[2].stderr


def test_a_node_of_a_torchrun_comes_back_at_another_address(hosts):
    once = "{ [ -e summed ] || { touch summed; exec sleep 600; }; }"
    first, second = (torchrun(host, 2, once) for host in hosts[:2])
    for host in hosts[:2]:
        wait_until((host.folder / "summed").exists, "a first sum")
    second.kill()
    hosts[1].move_to("10.1.0.52/24")
    first, again = expect_all([first, torchrun(hosts[1], 2, once)])
    assert (first.stdout.count("sum 3 to 3"), again.stdout.count("sum 3 to 3")) == (2, 1)


@pytest.mark.usefixtures("either_coordinator")
def test_each_pod_in_turn_comes_back_at_another_address(hosts):
    pods = start_pods(hosts)
    for rank in [1, 0, 2]:
        pods[rank].kill()
        # All of a pod's processes end before its address goes.
        is_open = "ss -Htn state listening state established | grep -q ."
        hosts[rank].sh(f"while {is_open}; do sleep 0.05; done")
        hosts[rank].move_to(f"10.1.0.{50 + rank}/24")
        pods[rank] = started(hosts[rank], pod(hosts, rank, "--verbose"))
        assert "agreed: 3 nodes" in pods[rank].stderr
        assert "(probed)" in pods[rank].stderr
        assert "not every node reaches" not in pods[rank].stderr


def test_the_first_pod_finds_all_its_peers_though_its_old_address_swallows_calls(hosts):
    pods = start_pods(hosts)
    hosts[0].firewall("ip daddr 10.1.0.1 tcp flags == syn drop")
    pods[0].kill()
    # A peer that is still connected when the address goes would hear of it only from its pings.
    calling = "ss -Htn state syn-sent | grep -q . && ! ss -Htn state established | grep -q ."
    for host in hosts[1:]:
        host.sh(f"until {calling}; do sleep 0.05; done")
    hosts[0].move_to("10.1.0.50/24")
    assert "agreed: 3 nodes" in started(hosts[0], pod(hosts, 0)).stderr


def test_a_pod_that_is_known_only_by_pytorchs_variables_comes_back(hosts):
    def start(host):
        env = torch_place(hosts, host) | {"KUBERNETES_SERVICE_HOST": "unused"}
        return host.start("railcheck", "run", "--", *STAY, env=env)

    pods = [start(host) for host in hosts]
    for host, run in zip(hosts, pods, strict=True):
        started(host, run)
    # The job's own port is served, which alone would pass for a start without railcheck.
    hosts[0].start(sys.executable, "-c", HOLD_PORT, 29500)
    for run in pods[1:]:
        run.kill()
    said = started(hosts[2], start(hosts[2])).stderr
    assert "warning[node-missing]: 1 of the job's 3 nodes did not answer" in said


def test_a_container_whose_command_is_pid_1_comes_back(hosts):
    container = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    pods = [pod(hosts, rank, wrapper=container) for rank in range(3)]
    for host, run in zip(hosts, pods, strict=True):
        started(host, run)
    for rank in [0, 1]:
        pods[rank].kill()
        started(hosts[rank], pod(hosts, rank, wrapper=container))


def test_a_pod_that_does_not_fit_is_refused_alone(cluster, hosts):
    spare = cluster.add_network("spare")
    for number, host in enumerate(hosts, start=1):
        host.attach(spare, "spare0", f"10.2.0.{number}/24")
    pods = start_pods(hosts)
    pods[2].kill()

    # The whole job, if it were new, would take the spare network.
    hosts[2].firewall("ip saddr 10.1.0.2 reject")
    refusal = pod(hosts, 2).expect(3, timeout=SOON).stderr
    assert "n3 does not fit the plan that its peers run under" in refusal
    assert "GLOO_SOCKET_IFNAME=spare0 in place of ens5" in refusal
    hosts[2].firewall("iifname spare0 reject")
    assert "probe-failed" in pod(hosts, 2).expect(3, timeout=SOON).stderr
    hosts[2].run("nft", "flush ruleset")
    other_policy = pod(hosts, 2, "--timeout=6s", "--transport=tcp").expect(3, timeout=SOON)
    assert "disagree on the job's policy" in other_policy.stderr

    assert [run.code for run in pods[:2]] == [None, None]
    assert "all pairs probed" in started(hosts[2], pod(hosts, 2)).stderr


def test_a_pod_follows_a_plan_whose_cause_has_gone(cluster, hosts):
    spare = cluster.add_network("spare")
    for number, host in enumerate(hosts, start=1):
        host.attach(spare, "spare0", f"10.2.0.{number}/24")
    hosts[2].firewall("ip saddr 10.1.0.2 reject")
    pods = [pod(hosts, rank) for rank in range(3)]
    assert {run.wait_for("took").stdout for run in pods} == {"took spare0\n"}
    pods[2].kill()
    hosts[2].run("nft", "flush ruleset")
    assert pod(hosts, 2).wait_for("took", timeout=SOON).stdout == "took spare0\n"


@pytest.mark.parametrize("probe", ["auto", "bandwidth"])
def test_a_latecomer_sends_no_stream_through_a_running_job(cluster, hosts, probe):
    def received():
        return int(hosts[2].sh("cat /sys/class/net/enp3s0/statistics/rx_bytes"))

    flags = [f"--probe={probe}", "--deny=slow-path,probe-incomplete"]
    start_pods(hosts, *flags)[1].kill()
    # To the latecomer, a link that the job fills looks like this.
    throttle_one(cluster, hosts, hosts[0], 100)
    before = received()
    started(hosts[1], pod(hosts, 1, *flags))
    assert received() - before < 1_000_000


def test_a_place_that_is_still_held_is_not_given_away(hosts):
    pods = start_pods(hosts)
    twin = pod(hosts, 1).wait_for("waiting for a check")
    assert not twin.has_ended_within(3)
    assert twin.stdout == ""
    pods[1].kill()
    started(hosts[1], twin)


def test_a_rerun_is_a_new_round_though_the_last_run_is_slow_to_end(hosts, login, site):
    pods = start_pods(hosts)
    pods[0].kill()
    first = pod(hosts, 0, "--transport=tcp").wait_for("waiting for")
    for run in pods[1:]:
        run.kill()
    others = [pod(hosts, rank, "--transport=tcp") for rank in [1, 2]]
    for host, run in zip(hosts, [first, *others], strict=True):
        started(host, run)
    rounds = ask(login, "jobs")["rounds"]
    assert [(entry["job"], entry["round"]) for entry in rounds] == [
        ("torchrun-none-29500@n1", number) for number in [2, 1]
    ]


def test_nothing_outlives_the_job_and_a_rerun_waits_for_nothing(hosts):
    for _ in range(3):
        runs = expect_all(pod(hosts, rank, command=["sleep", "0.5"]) for rank in range(3))
        assert [run.stderr.count("agreed") for run in runs] == [1, 0, 0]
    left = "ps -e -o args= | grep '^railcheck' || true"
    wait_until(lambda: hosts[0].sh(left) == "", "railcheck's processes to end", 10)


def test_a_restarted_coordinator_learns_the_plan_and_stores_a_latecomers_verdict(
    hosts, login, site
):
    pods = start_pods(hosts)
    site.kill()
    pods[1].kill()
    start_coordinator(login)
    started(hosts[1], pod(hosts, 1))
    job = "torchrun-none-29500@n1"
    assert ask(login, "show", f"{job}/n2")["digest"] == ask(login, "show", job)["digest"]


def test_a_stranger_learns_nothing_from_a_running_job(hosts):
    for host in hosts:
        host.sh("echo s3cret >token; echo guess >wrong")
    start_pods(hosts, "--token-file=token")[2].kill()
    stranger = pod(hosts, 2, "--token-file=wrong", "--timeout=3s").expect(4)
    assert "the token is missing or wrong" in stranger.stderr
    assert stranger.stdout == ""
    started(hosts[2], pod(hosts, 2, "--token-file=token"))


def test_an_elastic_job_waits_for_its_first_node_and_takes_spares(hosts, login, site):
    early = [elastic(host, "1:2") for host in hosts[1:]]
    assert not early[0].wait_for("waiting for the job's first node").has_ended_within(3)
    for host, run in zip(hosts, [elastic(hosts[0], "1:2"), *early], strict=True):
        started(host, run)
    assert ask(login, "show", "torchrun-none-29400@n1")["head"]["node"] == "n1"


def test_a_node_that_began_alone_is_said_to_lack_settings(hosts):
    elastic(hosts[0], "1:3").wait_for("took")
    late = elastic(hosts[1], "1:3").wait_for("took", timeout=SOON)
    assert "warning[settings-differ]: the job began on one node" in late.stderr
    assert "would need GLOO_SOCKET_IFNAME=eth0" in late.stderr


def test_an_elastic_job_whose_head_lacks_railcheck_starts(hosts):
    hosts[0].start(sys.executable, "-c", HOLD_PORT, 29400)
    said = elastic(hosts[1], "2:3").wait_for("took", timeout=SOON).stderr
    assert "nothing was checked" in said
    assert "agreed" not in said
