"""A launcher that asks the coordinator for a plan, then starts a command on each node over ssh.

    pip install grpcio grpcio-tools
    python launcher.py head:29617 'gpu[01-04]' python train.py

Each node runs `railcheck agent`, and the coordinator has `--insecure`. docs/api.md shows TLS.
"""

import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import grpc

sys.path.append(str(Path(__file__).resolve().parent.parent / "proto/railcheck/v1"))
messages, services = grpc.protos_and_services("railcheck.proto")


def check(coordinator: str, nodes: str) -> Any:
    with grpc.insecure_channel(coordinator, [("grpc.max_receive_message_length", -1)]) as channel:
        request = messages.CheckRequest(nodes=nodes, timeout_ms=10_000)
        return services.CoordinatorStub(channel).Check(request, timeout=30).outcome


def start(plan: Any, node: Any, rank: int, command: list[str]) -> subprocess.Popen[bytes]:
    place = {"RANK": rank, "WORLD_SIZE": len(plan.nodes)}
    master = {"MASTER_ADDR": plan.head.address or "localhost", "MASTER_PORT": 29500}
    words = ["env", *(f"--unset={name}" for name in node.unset)]
    words += (f"{name}={value}" for name, value in {**node.env, **place, **master}.items())
    return subprocess.Popen(["ssh", "--", node.name, shlex.join(words + command)])


def main(coordinator: str, nodes: str, *command: str) -> int:
    try:
        outcome = check(coordinator, nodes)
    except grpc.RpcError as error:
        print(f"no verdict: {error.code().name}: {error.details()}", file=sys.stderr)
        return 4
    for finding in outcome.findings:
        print(f"{finding.code}: {finding.message}", file=sys.stderr)
    if outcome.verdict != messages.VERDICT_AGREED:
        return 3

    plan = outcome.plan
    head_first = sorted(plan.nodes, key=lambda node: node.name != plan.head.node)
    ranks = [start(plan, node, rank, list(command)) for rank, node in enumerate(head_first)]
    return max(abs(rank.wait()) for rank in ranks)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 3 else __doc__)
