"""The jobs in tests/workloads, and how to tell that they worked."""

import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness import downloads
from harness.cluster import Host
from harness.process import DEADLINE, Process, Word, expect_all, wait_until

ROOT = Path(__file__).parent.parent.parent
FOLDER = ROOT / "tests/workloads"
OPEN_MPI_MANNERS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}


def gloo_sum() -> list[Path]:
    return [downloads.torch() / "python", FOLDER / "gloo_sum.py"]


def build_mpi_sum(compiler: str | Path, folder: Path, *flags: str) -> Path:
    program = folder / "mpi_sum"
    command: list[str | Path] = [compiler, "-o", program, FOLDER / "mpi_sum.c", *flags]
    subprocess.run(command, check=True, timeout=DEADLINE)
    return program


def small_image(root: Path, python: str, *guests: Path) -> Path:
    """A container's root, whose `python` is this shell script, with what the `guests` link."""
    programs = ["/bin/sh", "/usr/bin/printenv"]
    linked = subprocess.check_output(["ldd", *guests, *programs], text=True)
    for path in {*programs, *re.findall(r"(/\S+) \(0x", linked)}:
        copy = root / path.lstrip("/")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    (root / "usr/bin/python").write_text(f"#!/bin/sh\n{python}\n")
    (root / "usr/bin/python").chmod(0o755)
    return root


def assert_summed(output: str, ranks: int) -> None:
    """Every rank has 1 + 2 + ... + `ranks` in every element."""
    total = ranks * (ranks + 1) // 2
    assert re.findall(r"sum \d+ to \d+", output) == [f"sum {total} to {total}"] * ranks, output


def assert_gloo_dials_loopback(processes: Iterable[Process]) -> str:
    """Waits for a rank to fail on the address that a peer took from its own hostname, and
    returns the job's output."""
    processes = list(processes)

    def output() -> str:
        return "".join(process.output for process in processes)

    wait_until(lambda: re.search(r"Mesh failed.*refused.*127\.0\.1\.1", output()), processes)
    assert "sum " not in output()
    return output()


def wrapped(hosts: Sequence[Host], host: Host, *flags: Word) -> list[Word]:
    """The words that put a command under railcheck, on one host of a job with no launcher."""
    place = [f"--nnodes={len(hosts)}", f"--node-rank={hosts.index(host)}"]
    return ["railcheck", "run", *place, f"--rendezvous={hosts[0].name}", *flags, "--"]


def assert_runs_a_job(hosts: Sequence[Host], railchecks: Sequence[Sequence[Word]]) -> None:
    """Each host starts railcheck by its own words, and its command gets the right interface."""
    ended = expect_all(
        host.start(*railcheck, *wrapped(hosts, host)[1:], "printenv", "GLOO_SOCKET_IFNAME")
        for host, railcheck in zip(hosts, railchecks, strict=True)
    )
    assert [run.stdout for run in ended] == [f"{host.interface}\n" for host in hosts]


def torch_place(hosts: Sequence[Host], host: Host) -> dict[str, Word]:
    """PyTorch's variables for one rank a host."""
    master: dict[str, Word] = {"MASTER_ADDR": hosts[0].address, "MASTER_PORT": 29500}
    return master | {"RANK": hosts.index(host), "WORLD_SIZE": len(hosts)}


def variables(output: str) -> dict[str, str]:
    """Reads what `env` printed."""
    return dict(re.findall(r"^(\w+)=(.*)$", output, re.MULTILINE))
