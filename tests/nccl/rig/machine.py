"""An imagined machine: its GPUs and NICs, where they sit, and what Linux shows of them."""

import os
from dataclasses import dataclass, field
from pathlib import Path

BRIDGE, GPU, NIC = "0x060400", "0x030200", "0x020700"
VENDORS = {BRIDGE: "0x10b5", GPU: "0x10de", NIC: "0x15b3"}
STORAGE = 99
PARTITION = "0x8001"


@dataclass
class Nic:
    name: str
    # None for a card in a slot of the CPU's own, on the first socket.
    switch: int | None
    card: int
    function: int
    # The network that its cable leads to.
    rail: int
    gbps: int
    pkeys: tuple[str, ...] = ("0xffff",)


@dataclass
class Machine:
    gpus: int
    gpus_a_switch: int = 1
    nics: list[Nic] = field(default_factory=list)
    # Each switch has one more below it for its GPUs and one for its NICs, as in a DGX A100.
    is_nested: bool = False
    sockets: int = 2
    has_nvlink: bool = True
    is_infiniband: bool = False
    is_hopper: bool = True
    # The job's GPUs. None means all.
    held: list[int] | None = None
    # As in a container, the driver shows only those. Otherwise CUDA_VISIBLE_DEVICES names them.
    hides_other_gpus: bool = False
    env: dict[str, str] = field(default_factory=dict)

    @property
    def switches(self) -> int:
        return -(-self.gpus // self.gpus_a_switch)

    @property
    def job_gpus(self) -> list[int]:
        return list(range(self.gpus)) if self.held is None else self.held

    @property
    def shown_gpus(self) -> list[int]:
        return self.job_gpus if self.hides_other_gpus else list(range(self.gpus))

    def with_rails(self, cards: int = 1, ports: int = 1) -> "Machine":
        """Puts cards under each switch, and cables the k-th port to rail k."""
        gbps = (400 if self.is_hopper else 200) // ports
        for switch in range(self.switches):
            for card in range(cards):
                for function in range(ports):
                    rail = len(self.nics)
                    self.nics.append(Nic(f"mlx5_{rail}", switch, card, function, rail, gbps))
        return self

    def with_storage(self, gbps: int) -> "Machine":
        self.nics.append(Nic(f"mlx5_{len(self.nics)}", None, 0, 0, STORAGE, gbps))
        return self

    def recable(self, rails: list[int]) -> None:
        for nic, rail in zip(self.nics, rails, strict=False):
            nic.rail = rail

    def socket(self, switch: int | None) -> int:
        return (switch or 0) * self.sockets // self.switches

    def socket_of_gpu(self, address: str) -> int:
        gpu = next(gpu for gpu in range(self.gpus) if self.gpu_path(gpu)[-1] == address)
        return self.socket(gpu // self.gpus_a_switch)

    def gpu_path(self, gpu: int) -> list[str]:
        return self._path(*divmod(gpu, self.gpus_a_switch), is_nic=False)

    def nic_path(self, nic: Nic) -> list[str]:
        if nic.switch is None:
            return ["0000:04:01.0", f"0000:05:00.{nic.function}"]
        *bridges, card = self._path(nic.switch, nic.card, is_nic=True)
        return [*bridges, f"{card[:-1]}{nic.function}"]

    def _path(self, switch: int, place: int, is_nic: bool) -> list[str]:
        """PCI addresses from the root port down. A switch is two bridges."""
        bus, slot = 0x10 + 0x18 * switch, 4 * is_nic + place
        steps = [(bus, 1), (bus + 1, 0)]
        if self.is_nested:
            lower = bus + 3 + 2 * is_nic
            steps += [(bus + 2, is_nic), (lower, 0), (lower + 1, slot)]
        else:
            steps += [(bus + 2, slot)]
        return [f"0000:{bus:02x}:{slot:02x}.0" for bus, slot in [*steps, (bus + 8 + slot, 0)]]


def put(folder: Path, **files: object) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(f"{text}\n")


def link(path: Path, target: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def lid(host: int, place: int) -> int:
    return 1 + host * 32 + place


def address(host: int, nic: Nic) -> str:
    return f"10.0.{nic.rail}.{host + 1}"


def write_files(machine: Machine, host: int, root: Path) -> None:
    """Fills `sys`, `driver` (for /proc/driver) and `dev` under `root`."""
    sys = root / "sys"
    for socket in range(machine.sockets):
        put(sys / f"devices/system/node/node{socket}", cpumap="ffffffff", cpulist=socket)
        put(sys / f"devices/system/cpu/cpu{socket}/topology", physical_package_id=socket)
    # NCCL asks the real CPU what it is.
    put(sys / "devices/system/cpu", modalias=Path("/sys/devices/system/cpu/modalias").read_text())
    put(sys / "module/nvidia_peermem", version=1)
    put(sys / "kernel/mm/memory_peers/nv_mem", version=1)
    put(root / "dev/shm")
    if machine.has_nvlink:
        put(sys / "bus/pci/drivers/nvidia-nvswitch/0000:fd:00.0")
    for gpu in range(machine.gpus):
        socket = machine.socket(gpu // machine.gpus_a_switch)
        folder = _add_function(machine, sys, machine.gpu_path(gpu), GPU, socket)
        link(sys / "bus/pci/drivers/nvidia" / folder.name, folder)
        information = f"GPU UUID: \t GPU-{gpu:08x}-{host:04x}\nDevice Minor: \t {gpu}"
        put(root / "driver/nvidia/gpus" / folder.name, information=information)
    put(root / "dev", **{f"nvidia{gpu}": "" for gpu in machine.shown_gpus})
    for place, nic in enumerate(machine.nics):
        socket = machine.socket(nic.switch)
        # NCCL takes a card by its first function, which is there even if its port is not.
        path = machine.nic_path(nic)
        _add_function(machine, sys, [*path[:-1], path[-1][:-1] + "0"], NIC, socket)
        function = _add_function(machine, sys, path, NIC, socket)
        device = function / "infiniband" / nic.name
        card = f"{nic.switch if nic.switch is not None else 0xFF:02x}{nic.card:02x}"
        put(device, sys_image_guid=f"0002:c903:{host:04x}:{card}", node_type="1: CA")
        link(device / "device", function)
        link(sys / "class/infiniband" / nic.name, device)
        _add_port(machine, device / "ports/1", nic, lid(host, place), address(host, nic))


def _add_function(machine: Machine, sys: Path, path: list[str], kind: str, socket: int) -> Path:
    at = sys / "devices" / f"pci{path[0][:7]}"
    for step in path:
        bus, at = at / "pci_bus" / step[:7], at / step
        if not bus.exists():
            put(bus)
            link(sys / "class/pci_bus" / bus.name, bus)
        if not at.exists():
            own = kind if step == path[-1] else BRIDGE
            speed = "32.0 GT/s PCIe" if machine.is_hopper else "16.0 GT/s PCIe"
            put(at, **{"class": own}, vendor=VENDORS[own], device="0x0001", numa_node=socket)
            put(at, max_link_speed=speed, max_link_width=16)
            link(at / "subsystem", sys / "bus/pci")
            link(sys / "bus/pci/devices" / step, at)
    return at


def _add_port(machine: Machine, port: Path, nic: Nic, lid: int, address: str) -> None:
    put(port, state="4: ACTIVE", rate=f"{nic.gbps} Gb/sec")
    put(port / "pkeys", **{str(index): key for index, key in enumerate(nic.pkeys)})
    local = f"fe80::{lid:x}"
    if machine.is_infiniband:
        # Each plane has a subnet manager of its own.
        put(port, link_layer="InfiniBand", lid=hex(lid), sm_lid=hex(1000 + nic.rail))
        put(port / "gids", **{"0": local})
        return
    put(port, link_layer="Ethernet", lid="0x0")
    for index, gid in enumerate([local, local, f"::ffff:{address}", f"::ffff:{address}"]):
        put(port / "gids", **{str(index): gid})
        put(port / "gid_attrs/types", **{str(index): "RoCE v2" if index % 2 else "IB/RoCE v1"})
        put(port / "gid_attrs/ndevs", **{str(index): f"net_{nic.name}"})
