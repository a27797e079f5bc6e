"""A job on namespace hosts, each of which shows the files of an imagined machine."""

import json
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness import downloads
from harness.cluster import Cluster, Host
from harness.process import Process, Word
from nccl.rig import connections
from nccl.rig.connections import Connections
from nccl.rig.machine import Machine, address, write_files

PATIENT_SECONDS = 400

BECOME_THE_MACHINE = """
for node in null zero urandom random; do touch dev/$node; mount --bind /dev/$node dev/$node; done
mount --bind /dev/shm dev/shm
mount --rbind dev /dev
mount --bind driver /proc/driver
mount --bind sys /sys
ip -batch interfaces
"""


class Job:
    def __init__(
        self, cluster: Cluster, programs: Path, machines: Sequence[Machine], version: str
    ) -> None:
        self.machines = machines
        self._folder, self._programs = cluster.folder, programs
        network = cluster.add_network("lan")
        self.hosts = [cluster.add_host(f"n{host}", None) for host in range(len(machines))]
        for number, (host, machine) in enumerate(zip(self.hosts, machines, strict=True)):
            host.attach(network, "eth0", f"10.1.0.{number + 1}/24")
            self._become(host, number, machine)
        self.use(version)

    def use(self, version: str) -> None:
        """Gives the hosts this release of NCCL."""
        self._offsets = self._programs / f"offsets-{version}"
        for host in self.hosts:
            host.env["LD_LIBRARY_PATH"] = f"{self._programs}:{downloads.nccl(version).parent}"

    def _become(self, host: Host, number: int, machine: Machine) -> None:
        write_files(machine, number, host.folder)
        interfaces = (
            f"link add net_{nic.name} mtu 9000 up type veth peer name far_{nic.name}\n"
            f"link set far_{nic.name} addrgenmode none up\n"
            f"address add {address(number, nic)}/24 dev net_{nic.name}\n"
            for nic in machine.nics
            if not machine.is_infiniband
        )
        (host.folder / "interfaces").write_text("".join(interfaces))
        host.sh(BECOME_THE_MACHINE)
        host.env |= {
            "PATH": f"{self._programs}:{host.env['PATH']}",
            "NCCL_SOCKET_IFNAME": "=eth0",
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "INIT",
            "NCCL_RAS_ENABLE": "0",
            "RIG_GPUS": ",".join(machine.gpu_path(gpu)[-1] for gpu in machine.shown_gpus),
            "RIG_SM": "90" if machine.is_hopper else "80",
            "RIG_NVSWITCH": str(int(machine.has_nvlink)),
            **machine.env,
        }
        if machine.held is not None and not machine.hides_other_gpus:
            host.env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, machine.held))

    def flags(self, host: int) -> list[Word]:
        """For `run` or `env`. The stand-in NICs carry nothing, so they cannot be probed."""
        place = [f"--nnodes={len(self.hosts)}", f"--node-rank={host}"]
        return [*place, f"--rendezvous={self.hosts[0].address}", "--lib=nccl", "--probe=off"]

    def inventories(self) -> list[Path]:
        command = ["railcheck", "inventory", "--format=json", "--", "ranks"]
        runs = [host.start(*command) for host in self.hosts]
        paths = [host.folder / "inventory.json" for host in self.hosts]
        for run, path in zip(runs, paths, strict=True):
            path.write_text(run.expect(0).stdout)
        return paths

    def plan(self, *flags: Word) -> Any:
        command = ["railcheck", "plan", "--format=json", "--lib=nccl", *flags]
        return json.loads(self.hosts[0].start(*command, *self.inventories()).wait().stdout)

    def alone(self, seconds: float = PATIENT_SECONDS) -> Connections:
        return self.start(lambda host: [], seconds=seconds)[0]

    def under_railcheck(self, *flags: Word) -> tuple[Connections, str]:
        """With all that railcheck printed."""
        return self.start(lambda host: ["railcheck", "run", *self.flags(host), *flags, "--"])

    def start(
        self,
        wrapper: Callable[[int], Sequence[Word]],
        env: Callable[[int], Mapping[str, Word]] = lambda host: {},
        seconds: float = PATIENT_SECONDS,
    ) -> tuple[Connections, str]:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        counts = [len(machine.job_gpus) for machine in self.machines]
        ranks = [range(sum(counts[:host]), sum(counts[: host + 1])) for host in range(len(counts))]
        runs = []
        for number, (host, machine) in enumerate(zip(self.hosts, self.machines, strict=True)):
            gpus = [machine.shown_gpus.index(gpu) for gpu in machine.job_gpus]
            command: list[Word] = ["ranks", self._offsets, folder, ranks[number].start, sum(counts)]
            runs.append(host.start(*wrapper(number), *command, *gpus, env=env(number)))
        is_finished = _wait(runs, seconds)

        def log(rank: int) -> str:
            path = folder / f"{rank}.log"
            return path.read_text(errors="replace") if path.exists() else ""

        logs = ["".join(map(log, own)) for own in ranks]
        told = "".join(run.output for run in runs)
        return connections.read(self.machines, logs, is_finished), told


def _wait(runs: Sequence[Process], seconds: float) -> bool:
    """Whether all succeed. The first failure ends the rest, which would wait for ever."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        codes = [run.code for run in runs]
        if None not in codes or any(codes):
            break
        time.sleep(0.1)
    is_finished = all(run.code == 0 for run in runs)
    for run in runs:
        run.kill()
    return is_finished
