"""A real Slurm on namespace hosts."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.cluster import Host
from harness.munge import start_munged
from harness.process import Process, Word, wait_until

SETTINGS = """
ClusterName=test
SlurmUser=root
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
MpiDefault=none
PartitionName=all Nodes=ALL Default=YES
"""


class Slurm:
    """The controller runs on `login`, and so do the commands that `start` is given."""

    def __init__(
        self,
        login: Host,
        nodes: Sequence[Host],
        task_prolog: Path | None = None,
        more_settings: str = "",
    ) -> None:
        self.login, self.nodes = login, nodes
        # Every host has a /run of its own.
        folder = Path("/run/slurm")
        settings = [
            f"SlurmctldHost={login.name}({login.address})",
            *(f"NodeName={node.name} NodeAddr={node.address} CPUs=8" for node in nodes),
            *([f"TaskProlog={task_prolog}"] if task_prolog else []),
            more_settings,
            SETTINGS,
        ]
        (login.folder / "slurm.conf").write_text("\n".join(settings))
        (login.folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        start_munged(login, *nodes)
        for host in [login, *nodes]:
            host.env["SLURM_CONF"] = str(folder / "slurm.conf")
            host.sh(f"mkdir {folder}; cd '{login.folder}'; cp slurm.conf cgroup.conf {folder}")
        login.start("slurmctld", "-D")
        login.wait_for_port(6817)
        for node in nodes:
            node.start("slurmd", "-D")
        self.wait_until_idle()

    def start(self, *command: Word, env: Mapping[str, Word] | None = None) -> Process:
        return self.login.start(*command, env=env)

    def srun(
        self, *command: Word, nodes: int = 3, env: Mapping[str, Word] | None = None
    ) -> Process:
        """A step with two ranks a node."""
        return self.start("srun", f"--nodes={nodes}", "--ntasks-per-node=2", *command, env=env)

    def gloo_step(self, *command: Word, port: int = 29500) -> Process:
        """On the first two nodes only, since PyTorch is slow to load."""
        pair = ",".join(node.name for node in self.nodes[:2])
        master: dict[str, Word] = {"MASTER_ADDR": self.nodes[0].address, "MASTER_PORT": port}
        return self.srun(f"--nodelist={pair}", *command, nodes=2, env=master)

    def batch(self, script: str, *options: Word, env: Mapping[str, Word] | None = None) -> str:
        """The output of a batch script that has the whole cluster, and must succeed."""
        path, output = self.login.folder / "job.sh", self.login.folder / "job.out"
        path.write_text(f"#!/bin/bash\n{script}\necho ended with $?\n")
        output.write_text("")
        size = f"--nodes={len(self.nodes)}"
        self.login.run("sbatch", size, f"--output={output}", *options, path, env=env)
        # `sbatch --wait` polls at ever longer intervals.
        wait_until(lambda: "ended with" in output.read_text(), output)
        text, _, code = output.read_text().rpartition("ended with ")
        assert int(code) == 0, text
        return text

    def wait_until_idle(self) -> None:
        def states() -> list[str]:
            return self.login.run("sinfo", "--noheader", "--Node", "--format=%t").split()

        wait_until(lambda: states() == ["idle"] * len(self.nodes), "every node to be idle")
