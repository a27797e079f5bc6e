"""railcheck's own services on namespace hosts."""

from collections.abc import Iterable

from harness.cluster import Host
from harness.process import Process
from harness.service import serve

PORT = 29617


def start_coordinator(host: Host) -> Process:
    return serve(host, "--insecure", f"--listen=0.0.0.0:{PORT}", "--state-dir=state")


def client_env(coordinator: Host) -> dict[str, str]:
    return {"RAILCHECK_COORDINATOR": f"{coordinator.address}:{PORT}", "RAILCHECK_INSECURE": "1"}


def start_fleet(coordinator: Host, nodes: Iterable[Host]) -> dict[str, str]:
    """A coordinator and agents. Returns the variables that lead a client to them."""
    start_coordinator(coordinator)
    for node in nodes:
        node.start("railcheck", "agent", env=client_env(coordinator))
    return client_env(coordinator)
