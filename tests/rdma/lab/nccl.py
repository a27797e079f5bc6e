"""Real NCCL's transports between two guests. nccl_channels.c says how much of NCCL that is."""

import re
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from harness import downloads
from harness.cluster import Cluster
from harness.diagnosis import causes
from harness.downloads import output
from harness.process import Process
from rdma.lab.guests import HERE, Guest

SYMBOLS = ("ncclNetIb", "ncclNetSocket", r"ncclDebugLog\([^)]*\)", "cudaGetDevice")
# Soft-RoCE devices have no PCI address, so 2.21.5 takes them all for ports of one card.
BASE = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET", "NCCL_IB_MERGE_NICS": "0"}
# Soft-RoCE takes NCCL's 7 retries to mean no end, where a card gives up and NCCL logs an error.
GIVE_UP = {"NCCL_IB_RETRY_CNT": "6", "NCCL_IB_TIMEOUT": "17"}
STALL_SECONDS = 12
PATIENT_SECONDS = 90

Variables = Mapping[str, str]


@cache
def offsets(library: Path) -> list[str]:
    table = output("nm", "--demangle", library)
    return [re.findall(rf"^(\w+) \w {name}$", table, re.MULTILINE)[0] for name in SYMBOLS]


class Nccl:
    def __init__(self, lab: Cluster) -> None:
        self._shared, self._switch = lab.folder, lab.switch
        self._program = lab.folder / "nccl_channels"
        output(
            "gcc", "-std=gnu17", "-Wall", "-Werror", "-o", self._program, HERE / "nccl_channels.c"
        )

    def _transfer(
        self, version: str, ends: Mapping[Guest, Variables], seconds: int
    ) -> list[Process]:
        library, notes = downloads.nccl(version), tempfile.mkdtemp(dir=self._shared)
        processes = [
            guest.start(
                self._program,
                library,
                *offsets(library),
                role,
                notes,
                seconds,
                env=BASE | dict(env),
            )
            for role, (guest, env) in zip(["send", "receive"], ends.items(), strict=True)
        ]
        return [process.wait(300) for process in processes]

    def assert_fails(self, version: str, ends: Mapping[Guest, Variables]) -> list[str]:
        """Both ends start and meet, and then neither gets through its channels. Gives the logs."""
        impatient = {guest: GIVE_UP | dict(env) for guest, env in ends.items()}
        processes = self._transfer(version, impatient, STALL_SECONDS)
        assert all("met the other end" in it.stdout and it.code in (1, 3) for it in processes), (
            processes
        )
        return [process.output for process in processes]

    def moved(self, version: str, ends: Mapping[Guest, Variables]) -> list[list[str]]:
        """For each end, the transport and device of each channel, such as `IB on rxe0`."""
        processes = self._transfer(version, ends, PATIENT_SECONDS)
        assert [process.code for process in processes] == [0, 0], processes
        assert causes(self._switch, *(process.output for process in processes)) == []
        return [re.findall(r"^moved data over (.*)$", it.stdout, re.MULTILINE) for it in processes]
