"""What NCCL did, from the ranks' logs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nccl.rig.machine import Machine, Nic, address, lid

QUEUE_PAIR = re.compile(r"^RIG qp (\S+) (\d+) (\d+) (\S+) (\d+)$", re.MULTILINE)


@dataclass(frozen=True, order=True)
class End:
    host: int
    nic: str
    rail: int
    partition: str


@dataclass
class Connections:
    # Every rank came through its set-up.
    is_finished: bool
    # Each holds an end, and the end that it was pointed at.
    pairs: set[tuple[End, End]]
    # Queue pairs that were pointed at nothing, or at a NIC which does not hold their peer.
    misdirected: int
    # A host and its NIC, which was given the memory of a GPU on another socket.
    far_gpudirect: set[tuple[int, str]]
    # For each host, the names of the transports that its ranks took.
    networks: list[set[str]]
    log: str

    @property
    def crossed(self) -> list[tuple[End, End]]:
        return sorted((a, b) for a, b in self.pairs if a.rail != b.rail and a < b)

    @property
    def works(self) -> bool:
        partitions_agree = all(a.partition == b.partition for a, b in self.pairs)
        return self.is_finished and not self.crossed and not self.misdirected and partitions_agree

    @property
    def nics(self) -> set[tuple[int, str]]:
        return {(end.host, end.nic) for end, _ in self.pairs}

    @property
    def rails(self) -> set[int]:
        return {end.rail for end, _ in self.pairs}

    def __repr__(self) -> str:
        warnings = re.findall(r"(?:NCCL WARN|RIG failed).*", self.log)
        told = [line for line in dict.fromkeys(warnings) if "mlx5dv" not in line][:4]
        crossed = [f"{a.host}/{a.nic}-{b.host}/{b.nic}" for a, b in self.crossed]
        state = "finished" if self.is_finished else "unfinished"
        return f"{state}, rails {self.rails}, {crossed=}, {self.misdirected} misdirected, {told}"


def read(machines: Sequence[Machine], logs: Sequence[str], is_finished: bool) -> Connections:
    """`logs` has those of each host's ranks, joined."""
    owners: dict[str, tuple[int, Nic]] = {}
    for host, machine in enumerate(machines):
        for place, nic in enumerate(machine.nics):
            owners[f"lid{lid(host, place)}"] = owners[f"::ffff:{address(host, nic)}"] = (host, nic)

    queue_pairs: dict[int, tuple[End, str, int]] = {}
    far_gpudirect = set()
    for host, (machine, log) in enumerate(zip(machines, logs, strict=True)):
        nics = {nic.name: nic for nic in machine.nics}
        for name, number, pkey, peer, peer_number in QUEUE_PAIR.findall(log):
            # One that loops back to itself only flushes the GPU's memory.
            if number != peer_number:
                end = End(host, name, nics[name].rail, nics[name].pkeys[int(pkey)])
                queue_pairs[int(number)] = end, peer, int(peer_number)
        for name, gpu in set(re.findall(r"^RIG gpudirect (\S+) (\S+)$", log, re.MULTILINE)):
            if machine.socket(nics[name].switch) != machine.socket_of_gpu(gpu):
                far_gpudirect.add((host, name))

    pairs, misdirected = set(), 0
    for end, peer, peer_number in queue_pairs.values():
        # The ranks may end before the last connections are answered.
        answer = queue_pairs.get(peer_number)
        if peer not in owners or peer_number == 0:
            misdirected += 1
            continue
        host, nic = owners[peer]
        other = End(host, nic.name, nic.rail, answer[0].partition if answer else end.partition)
        misdirected += answer is not None and answer[0] != other
        pairs |= {(end, other), (other, end)}
    networks = [set(re.findall(r"NCCL INFO Using network (\S+)", log)) for log in logs]
    return Connections(is_finished, pairs, misdirected, far_gpudirect, networks, "".join(logs))
