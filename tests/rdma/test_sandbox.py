"""The agent's unit and image, on real RDMA devices and a kernel that enforces a device policy."""

import json
import shlex
from contextlib import closing

from harness.daemons import start_coordinator
from harness.process import wait_until
from harness.service import ask
from harness.systemd import Machine, clean_root
from harness.verdicts import inventory
from harness.workloads import ROOT
from kubernetes.lab import images
from rdma.lab.plans import PATIENCE

VERBS = "libibverbs1 ibverbs-providers libnl-3-200 libnl-route-3-200"
CONFIG = 'coordinator = "10.9.0.254"\ninsecure = true\n'


def root_with_an_agent(switch, railcheck):
    """Made outside the guest, where it is quick."""
    root = switch.folder / "root"
    switch.sh(f"""
        cp -a '{clean_root()}' root
        dpkg -L {VERBS} | tar -c --no-recursion -T - | tar -x -C root --keep-directory-symlink
        cp '{railcheck}' root/usr/bin
        cp '{ROOT}'/deploy/systemd/railcheck-agent.service root/etc/systemd/system
        systemd-sysusers --root="$PWD/root" - <'{ROOT}'/deploy/systemd/railcheck.sysusers
        mkdir root/etc/railcheck
        printf '{CONFIG}' | tee config.toml >root/etc/railcheck/config.toml
    """)
    return root


def without_counters(devices):
    """An agent leaves out their totals."""
    return [
        {**device, "ports": [{**port, "counters": None} for port in device["ports"]]}
        for device in devices
    ]


def test_the_sandboxed_agent_sees_its_devices_and_probes_them(lab, guests, railcheck):
    switch, (confined, free, _) = lab.switch, guests
    config = f"--config={switch.folder}/config.toml"
    options = [f"--directory={root_with_an_agent(switch, railcheck)}", "--bind=/dev/infiniband"]
    # Emulation is slow, so as little as possible is started.
    options += ["systemd.unit=basic.target", "systemd.mask=ldconfig.service"]
    in_a_shell = inventory(confined, "true")
    coordinator = start_coordinator(switch)
    peer = free.start_script(f"railcheck agent {config} & echo $! >pid; wait")

    with closing(Machine(confined, switch.folder, *options)) as machine:
        machine.sh("systemctl start railcheck-agent")
        pid = machine.property("railcheck-agent", "MainPID")
        assert "unlimited" in machine.sh(f"grep 'locked memory' /proc/{pid}/limits")
        strict = ["--min-rails=2", "--deny=warnings", "--allow=slow-path", "--timeout=100s"]
        result = ask(switch, "check", "g[1-2]", "--job=j", config, *strict)

    assert (result["transport"], result["evidence"]) == ("roce", "probed")
    published = json.loads(switch.run("railcheck", "show", "j", "--export", config))[0]
    assert without_counters(published["rdma"]) == without_counters(in_a_shell["rdma"])
    free.sh("kill $(cat pid)")
    peer.wait()
    coordinator.kill()


def test_agents_in_the_image_probe_the_devices_that_they_are_given(lab, guests, railcheck):
    root = images.fill(railcheck, lab.switch.folder / "image")
    for folder in ("dev", "proc", "sys"):
        (root / folder).mkdir()
    site = ["--coordinator=10.9.0.254", "--insecure"]
    coordinator = start_coordinator(lab.switch)

    def once_they_answer():
        """A guest is slow to load the code that probes."""
        result = ask(lab.switch, "check", "g[1-2]", *site, "--min-rails=2", PATIENCE)
        return "did not answer in time" not in str(result) and result

    def check(devices):
        script = f"""
            mount --bind /proc '{root}/proc'
            mount --bind /sys '{root}/sys'
            {f"mount --bind /dev '{root}/dev'" if devices else ""}
            ulimit -l 8192
            export KUBERNETES_SERVICE_HOST=unused
            exec chroot --userspec=65532:65532 '{root}' \
                /usr/local/bin/railcheck agent {" ".join(site)}
        """
        agents = [
            guest.start_script(f"unshare -m sh -ec {shlex.quote(script)} & echo $! >pid; wait")
            for guest in guests[:2]
        ]
        for agent in agents:
            agent.wait_for("connected")
        result = wait_until(once_they_answer, "the agents to answer in time")
        for guest, agent in zip(guests, agents, strict=False):
            guest.sh("kill $(cat pid)")
            agent.wait()
        return result["transport"], result["evidence"]

    assert check(devices=True) == ("roce", "probed")
    assert check(devices=False) == ("roce", "inferred")
    coordinator.kill()
