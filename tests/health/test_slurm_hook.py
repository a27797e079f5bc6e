"""The shipped HealthCheckProgram, run by a real slurmd."""

import pytest

from harness.process import wait_until
from harness.recipes import recipe
from harness.slurm import Slurm
from harness.workloads import ROOT

HOOK = ROOT / "deploy/slurm/health-check"


class Site:
    """Four nodes, each with a second interface that the layout declares."""

    def __init__(self, cluster, share):
        self.switch = cluster.switch
        lan, storage = cluster.add_network("lan"), cluster.add_network("storage")
        self.login = cluster.add_host("login")
        self.login.attach(lan, "eth0", "10.1.0.100/24")
        self.nodes = [cluster.add_host(f"n{number}") for number in range(1, 5)]
        for number, node in enumerate(self.nodes, start=1):
            node.attach(lan, "eth0", f"10.1.0.{number}/24")
            node.attach(storage, "eth1", f"10.2.0.{number}/24")
        self.layout, config = cluster.folder / "layout.toml", cluster.folder / "config.toml"
        self.nodes[0].run("railcheck", "health", "--save", self.layout)
        settings, limit = recipe("Slurm", "health")
        config.write_text(f'expect = "{self.layout}"\n{limit.replace("25%", share)}')
        # slurmd passes no variable on, and nothing here is in its usual place.
        program = cluster.folder / "health-check"
        program.write_text(f"""#!/bin/sh
            export PATH={cluster.path} SLURM_CONF=/run/slurm/slurm.conf RAILCHECK_CONFIG={config}
            {HOOK}; echo $? >>{cluster.folder}/$SLURMD_NODENAME/checks
        """)
        program.chmod(0o755)
        for node in self.nodes:
            (node.folder / "checks").touch()
        settings = settings.replace("/usr/share/railcheck/slurm-health-check", str(program))
        # With a check in every second, slurmctld never gets to ping a node that was given back.
        self.slurm = Slurm(self.login, self.nodes, more_settings=settings.replace("=300", "=3"))

    def drained(self):
        lines = self.login.run("sinfo", "-hN", "--states=drain", "--format=%N %E").splitlines()
        return dict(line.split(" ", 1) for line in lines)

    def cable(self, state, *names):
        self.switch.sh("; ".join(f"ip link set {name}-eth1 {state}" for name in names))

    def wait_for_checks(self):
        """Until every node has begun and ended one more. Gives their exit codes."""

        def codes():
            return [(node.folder / "checks").read_text().split() for node in self.nodes]

        before = codes()
        wait_until(
            lambda: all(len(now) > len(was) + 1 for now, was in zip(codes(), before, strict=True)),
            "health checks",
        )
        return {own[-1] for own in codes()}


@pytest.fixture
def site(cluster, request):
    return Site(cluster, request.param)


@pytest.mark.parametrize("site", ["100%"], indirect=True)
def test_a_node_is_drained_and_given_back_and_an_admins_drain_stays(site):
    site.login.sh("scontrol update NodeName=n3,n4 State=DRAIN Reason='new fans'")
    admins = {"n3": "new fans", "n4": "new fans"}
    site.cable("down", "n1", "n2", "n3")
    ours = {name: f"railcheck: {name}: eth1 is down" for name in ("n1", "n2")}
    wait_until(lambda: site.drained() == ours | admins, "n1 and n2 to be drained")

    site.login.sh("scontrol update NodeName=n2 State=DRAIN Reason='ticket 7'")
    site.nodes[0].sh("ip link set eth1 down; ip link set eth1 name other")
    wait_until(lambda: "is absent" in site.drained()["n1"], "the reason to follow the fault")

    site.nodes[0].sh("ip link set other name eth1; ip link set eth1 up")
    site.cable("up", "n1", "n2", "n3")
    wait_until(lambda: "n1" not in site.drained(), "n1 to be given back")
    assert site.wait_for_checks() == {"0"}
    assert site.drained() == admins | {"n2": "ticket 7"}
    assert site.slurm.srun("hostname", nodes=1).expect(0).stdout == "n1\nn1\n"

    site.layout.write_text("['n*']\ninterfaces.eth9 = { mut = 1500 }")
    assert site.wait_for_checks() == {"2"}
    assert "n1" not in site.drained()


@pytest.mark.parametrize("site", ["50%"], indirect=True)
def test_a_fault_on_every_node_at_once_drains_only_the_stated_share(site):
    site.cable("down", "n1", "n2", "n3", "n4")
    site.wait_for_checks()
    wait_until(lambda: len(site.drained()) == 2, "half of the nodes to be drained")
    site.wait_for_checks()
    first = site.drained()
    assert len(first) == 2

    site.cable("up", *first)
    others = {"n1", "n2", "n3", "n4"} - first.keys()
    wait_until(lambda: site.drained().keys() == others, "the others to take their places")
