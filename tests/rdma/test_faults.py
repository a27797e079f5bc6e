"""Each fault stops a real library when it is left alone, and not under the plan's variables.

The fault is on g3, and data moves from g1 to g3. g2 is there to make g3 the odd one.
`diagnose` names the fault from the job's log, or lists it as possible where no log can tell.
"""

import pytest

from harness import downloads
from harness.diagnosis import causes, diagnose, possible_causes
from harness.process import expect_all, wait_until
from harness.verdicts import blamed, joining
from rdma.lab import supplies
from rdma.lab.plans import BOTH_RAILS, NEW, OLD, PATIENCE, alone, plan, planned, rails


def cross_cables(lab, guest):
    lab.switch.sh(f"""
        ip link set {guest.cable("rail0")} master rail1
        ip link set {guest.cable("rail1")} master rail0
    """)


def cross_rails(lab, guest):
    """Its first device is on the second rail, and addressed to match."""
    cross_cables(lab, guest)
    guest.start_rewiring([guest.on_rail(1)], [guest.on_rail(0)]).expect(0)


def tool_output(guests):
    """As a user would paste it from each guest."""
    script = 'echo "me@$(hostname):~$ "; ibv_devinfo -v 2>&1 || true; rdma link; ip addr'
    return [run.stdout for run in expect_all(guest.start_script(script) for guest in guests)]


def test_healthy_rails_are_all_kept_and_nothing_is_left_open_for_the_job(lab, guests, nccl):
    assert diagnose(lab.switch, *tool_output(guests))["conclusion"] == "no-fault-seen"
    result = plan(guests, library=downloads.nccl(NEW))
    assert (result["transport"], blamed(result)) == ("roce", {})
    for ends in (alone(guests), planned(guests, result)):
        assert nccl.moved(NEW, ends) == [BOTH_RAILS] * 2

    look = ["--", "sh", "-c", "ls -l /proc/$$/fd; rdma resource show"]
    jobs = (it.start("railcheck", "run", PATIENCE, *joining(guests, it), *look) for it in guests)
    for job in expect_all(jobs):
        assert "infiniband" not in job.stdout
        assert job.stdout.count(" qp 1 cm_id 0 mr 0 ctx 0") == 2, "each device has one of its own"


@pytest.mark.parametrize("version", [OLD, NEW])
def test_rdma_on_only_some_hosts(lab, guests, nccl, version):
    guests[2].start_rewiring(None, None).expect(0)
    logs = nccl.assert_fails(version, alone(guests))
    assert blamed(diagnose(lab.switch, *logs)) == {"mixed-fabric": ["g3"]}
    result = plan(guests, "--transport=any", library=downloads.nccl(version))
    assert (result["transport"], blamed(result)) == ("tcp", {"mixed-fabric": ["g3"]})
    assert nccl.moved(version, planned(guests, result)) == [["Socket on eth0"]] * 2


@pytest.mark.parametrize(("version", "kept"), [(OLD, 1), (NEW, 2)])
def test_crossed_rails(lab, guests, nccl, version, kept):
    cross_rails(lab, guests[2])
    logs = nccl.assert_fails(version, alone(guests))
    assert causes(lab.switch, *logs) == ["rails-crossed"]
    result = plan(guests, library=downloads.nccl(version))
    assert blamed(result) == {"rails-crossed": ["g3"]}
    assert result["libraries"]["nccl"] == {"transport": "roce", "rails": kept}
    assert [len(channels) for channels in nccl.moved(version, planned(guests, result))] == [
        kept
    ] * 2


@pytest.mark.parametrize("version", [OLD, NEW])
def test_gid_indexes_that_differ_by_node_and_by_nic(lab, guests, nccl, version):
    odd = guests[2]
    odd.start_rewiring([], []).expect(0)
    # VLANs that no other guest has take the first places in its tables.
    for vlan, rail in [(1, "rail0"), (2, "rail1"), (3, "rail1")]:
        odd.sh(f"""
            ip link add vlan{vlan} group 9 link {rail} type vlan id {vlan}
            ip link set vlan{vlan} addrgenmode none
            ip link set vlan{vlan} up
            ip address add 192.168.{vlan}.3/24 dev vlan{vlan}
        """)
    odd.sh("; ".join(f"ip address add {odd.on_rail(rail)} dev rail{rail}" for rail in (0, 1)))
    logs = nccl.assert_fails(version, alone(guests))
    # The old release's error names no GID.
    assert possible_causes(lab.switch, *logs).index("gid-unusable") == (1 if version == OLD else 0)
    assert blamed(diagnose(lab.switch, *logs, *tool_output(guests))) == {"gid-unusable": ["g3"]}
    # g3's index is an empty slot on g1, as when one pod's index is given to all.
    pinned = nccl.assert_fails(version, dict.fromkeys(alone(guests), {"NCCL_IB_GID_INDEX": "2"}))
    assert blamed(diagnose(lab.switch, *pinned)) == {"gid-unusable": ["g1"]}
    result = plan(guests, library=downloads.nccl(version))
    assert (rails(result, "gid_index"), blamed(result)) == ([[1, 1], [1, 1], [2, 3]], {})
    assert nccl.moved(version, planned(guests, result)) == [BOTH_RAILS] * 2


def test_a_cut_rail(lab, guests, nccl):
    lab.switch.sh(f"ip link set {guests[2].cable('rail0')} nomaster")
    logs = nccl.assert_fails(NEW, alone(guests))
    assert causes(lab.switch, *logs) == ["probe-failed"]
    result = plan(guests, library=downloads.nccl(NEW))
    assert (rails(result), blamed(result)) == ([["rxe1"]] * 3, {"probe-failed": ["g3"]})
    assert nccl.moved(NEW, planned(guests, result)) == [["IB on rxe1"]] * 2


def test_a_small_switch_mtu(lab, guests, nccl):
    lab.switch.sh(f"ip link set {guests[2].cable('rail1')} mtu 900")
    logs = nccl.assert_fails(NEW, alone(guests))
    assert "mtu-mismatch" in possible_causes(lab.switch, *logs)
    result = plan(guests, library=downloads.nccl(NEW))
    assert (rails(result), blamed(result)) == ([["rxe0"]] * 3, {"mtu-mismatch": ["g3"]})
    assert nccl.moved(NEW, planned(guests, result)) == [["IB on rxe0"]] * 2


def test_swapped_cables_that_no_address_shows(lab, guests, nccl):
    cross_cables(lab, guests[2])
    logs = nccl.assert_fails(NEW, alone(guests))
    assert "rails-crossed" in possible_causes(lab.switch, *logs)
    result = plan(guests, "--transport=any", library=downloads.nccl(NEW))
    # TCP still passes on the rails, since either port answers ARP for the other's address.
    assert blamed(result) == {"rails-crossed": ["g3"], "route-mismatch": ["g3"]}
    (crossed,) = (one for one in result["findings"] if one["code"] == "rails-crossed")
    assert "rxe0 leads to the rail of rxe1" in crossed["evidence"][0]
    sockets = [f"Socket on {name}" for name in ("eth0", "rail0", "rail1")]
    assert nccl.moved(NEW, planned(guests, result)) == [sockets] * 2


def start_perftest(ends, port):
    """The client. Each end leaves its process id in /run/perftest."""
    (client, _), (server, _) = ends.items()
    test = f"{supplies.ucx()}/ucx_perftest -t tag_bw -s 1048576 -n 4 -w 1 -p {port}"

    def start(guest, peer=""):
        log = {"UCX_LOG_LEVEL": "info", "UCX_LOG_FILE": "stderr"}
        return guest.start(
            "sh", "-c", f"echo $$ >perftest; exec {test} {peer}", env=ends[guest] | log
        )

    serving = start(server)
    server.sh(f"until ss -Hltn sport = {port} | grep -q .; do sleep 0.5; done")
    return start(client, server.address), serving


def test_ucx_on_crossed_rails(lab, guests):
    cross_rails(lab, guests[2])
    try:
        stuck, serving = start_perftest(alone(guests), 13337)
        # Whichever end first sets up the second rail complains, and the other waits.
        wait_until(lambda: "no route to" in stuck.output + serving.output, (stuck, serving))
        assert not stuck.has_ended_within(15) or stuck.code != 0, stuck
    finally:
        expect_all(it.start_script("kill -9 $(cat perftest) || true") for it in alone(guests))
    assert causes(lab.switch, stuck.output, serving.output) == ["rails-crossed"]
    # Only the tools' output shows which end is at fault.
    both = diagnose(lab.switch, stuck.output, serving.output, *tool_output(guests))
    assert blamed(both) == {"rails-crossed": ["g3"]}

    result = plan(guests, "--lib=ucx", library=supplies.ucx().parent / "lib/libucp.so.0")
    assert result["libraries"]["ucx"] == {"transport": "roce", "rails": 2}
    working = start_perftest(planned(guests, result), 13338)[0].expect(0, timeout=300)
    assert "Final:" in working.output and "rc_verbs/rxe" in working.output, working
    assert causes(lab.switch, working.output) == []


def test_a_ucx_without_verbs_beside_working_ports(lab, guests):
    """Such a build lacks the module that is hidden here."""
    ask = f"UCX_NET_DEVICES=rxe0:1 {supplies.ucx()}/ucx_info -p -u t 2>&1 || true"
    hide = f"mount -t tmpfs tmpfs {supplies.ucx().parent}/lib/ucx"
    assert causes(lab.switch, guests[0].sh(ask)) == []
    log = guests[0].run("unshare", "--mount", "sh", "-ec", f"{hide}; {ask}")
    assert causes(lab.switch, log) == ["library-lacks-rdma"], log
