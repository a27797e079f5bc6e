"""Taking and printing figures."""

import json
import re
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cluster import Host
from harness.process import Process, Word
from harness.workloads import ROOT

PROGRAMS = ROOT / "target/release"
PEERS = Path(__file__).parent / "peers"
REPEATS = 5


@dataclass
class Usage:
    seconds: float
    mib: float


def report(what: str, figure: str) -> None:
    print(f"  {what:<58} {figure}", flush=True)


def spread(seconds: Iterable[float]) -> str:
    """The median, and the range."""
    low, *_, high = values = sorted(seconds)
    return f"{statistics.median(values):.3f} s ({low:.3f} to {high:.3f})"


def load(host: Host, *arguments: Word) -> Any:
    return json.loads(host.run("railcheck-bench", *arguments))


def usage(host: Host, *command: Word) -> Usage:
    """Of a whole process, which must succeed. Its output is discarded."""
    timed = host.start("sh", "-c", 'exec time -f "%e %M" "$@" >/dev/null', "sh", *command)
    seconds, kib = timed.expect(0).stderr.split()[-2:]
    return Usage(float(seconds), int(kib) / 1024)


def memory_mib(process: Process, field: str) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024
