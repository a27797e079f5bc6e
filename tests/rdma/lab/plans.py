"""A probed plan for some guests, and the variables of the first and the last, which move data."""

import json
from collections.abc import Sequence
from pathlib import Path

from harness import downloads
from harness.process import expect_all
from harness.verdicts import Json, start_round, verdict
from rdma.lab.guests import Guest
from rdma.lab.nccl import Variables

OLD, *_, NEW = downloads.NCCL_VERSIONS
# An emulated guest takes its time, the more so on a busy machine.
PATIENCE = "--probe-timeout=10s"
# Its TCP is as fast as its share of this machine's cores, which the guest cannot see.
ANY_SPEED = "--allow=slow-path"
BOTH_RAILS = ["IB on rxe0", "IB on rxe1"]


def plan(guests: Sequence[Guest], *flags: str, library: Path, env: Variables | None = None) -> Json:
    inherited = {"LD_LIBRARY_PATH": str(library.parent), **(env or {})}
    result = verdict(start_round(guests, PATIENCE, ANY_SPEED, *flags, env=inherited))
    assert result["evidence"] == "probed", result["findings"]
    return result


def measure(guests: Sequence[Guest]) -> Json:
    """The result of the first, which alone gets the table."""
    first, *_ = expect_all(start_round(guests, PATIENCE, "--probe=bandwidth"), 0)
    result: Json = json.loads(first.stdout)
    return result


def alone(guests: Sequence[Guest]) -> dict[Guest, Variables]:
    return {guests[0]: {}, guests[-1]: {}}


def planned(guests: Sequence[Guest], result: Json) -> dict[Guest, Variables]:
    return {guests[at]: result["nodes"][at]["env"] for at in (0, -1)}


def rails(result: Json, field: str = "device") -> list[list[str | int]]:
    return [[rail[field] for rail in node["rails"]] for node in result["nodes"]]
