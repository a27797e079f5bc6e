"""The agent's unit, on real RDMA devices and a kernel that enforces its device policy."""

import json
from contextlib import closing

from harness.daemons import start_coordinator
from harness.service import ask
from harness.systemd import Machine, clean_root
from harness.verdicts import inventory
from harness.workloads import ROOT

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
    assert published["rdma"] == in_a_shell["rdma"]
    free.sh("kill $(cat pid)")
    peer.wait()
    coordinator.kill()
