"""Taking and printing figures."""

import json
import os
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cluster import Host
from harness.process import Process, Word
from harness.workloads import ROOT

PROGRAMS = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "release"
RELEASED = Path(os.environ["RAILCHECK_TEST_RELEASED"])
PEERS = Path(__file__).parent / "peers"
REPEATS = 5


@dataclass
class Usage:
    seconds: float
    mib: float


def report(what: str, figure: str = "", target: str = "") -> None:
    """Prints a row of the table in docs/performance.md."""
    print(f"| {what.strip()} | {figure} | {target} |".replace("|  |", "| |"), flush=True)


def goal(target: str, is_met: bool) -> str:
    return f"{target}: {'met' if is_met else '**missed**'}"


def spread(seconds: Iterable[float]) -> str:
    """The median, and the range."""
    low, *_, high = values = sorted(seconds)
    digits = 3 if low < 1 else 2 if low < 10 else 1
    return f"{statistics.median(values):.{digits}f} s ({low:.{digits}f} to {high:.{digits}f})"


def compare(
    what: str, ours: Sequence[float], peer: str, theirs: Sequence[float], times_faster: int
) -> None:
    """Reports our times and a peer's, against a target for the ratio of their medians."""
    ratio = statistics.median(theirs) / statistics.median(ours)
    target = "no slower" if times_faster == 1 else f"{times_faster} times as fast"
    figure = f"{spread(ours)}, {ratio:.1f} times as fast as its peer"
    report(what, figure, goal(target, ratio >= times_faster))
    report(f"peer: {peer}", spread(theirs))


def load(host: Host, *arguments: Word, programs: Path = PROGRAMS) -> Any:
    return json.loads(host.run(programs / "railcheck-bench", *arguments))


def usage(host: Host, *command: Word) -> Usage:
    """Of a whole process, which must succeed. Its output is discarded."""
    timed = host.start("sh", "-c", 'exec time -f "%e %M" "$@" >/dev/null', "sh", *command)
    seconds, kib = timed.expect(0).stderr.split()[-2:]
    return Usage(float(seconds), int(kib) / 1024)


def memory_mib(process: Process, field: str) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s+(\d+)", status)[0]) / 1024
