"""InfiniBand cards that are only a tree in a host's /sys/class, laid out as the kernel does."""

from pathlib import Path

from harness.cluster import Host

COUNTERS = (
    "counters/link_downed",
    "counters/symbol_error",
    "counters/local_link_integrity_errors",
    "counters/excessive_buffer_overrun_errors",
    "counters/link_error_recovery",
    "counters/port_rcv_errors",
    "hw_counters/local_ack_timeout_err",
)
PORT = {
    "state": "4: ACTIVE",
    "phys_state": "5: LinkUp",
    "link_layer": "InfiniBand",
    "rate": "400 Gb/sec (4X NDR)",
    "lid": "0x1a",
    "sm_lid": "0x1",
    **{f"pkeys/{slot}": "0x0000" if slot else "0xffff" for slot in range(128)},
    **{f"gids/{slot}": "fe80::" if slot else "fe80::1:2" for slot in range(8)},
    **dict.fromkeys(COUNTERS, "0"),
}
PCIE = {
    f"{which}_link_{what}": value
    for which in ("current", "max")
    for what, value in (("speed", "32.0 GT/s PCIe"), ("width", "16"))
}


def _write(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")


class Cards:
    """mlx5_0 and so on. Attach the host's interfaces first: later ones do not show in sysfs."""

    def __init__(self, host: Host, count: int) -> None:
        self.folder = host.folder / "infiniband"
        for card in range(count):
            slot = host.folder / f"pci0000:00/0000:00:{card:02x}.0"
            function = slot / f"0000:{card + 1:02x}:00.0"
            _write(slot, PCIE)
            _write(function, PCIE | {"vendor": "0x15b3", "device": "0x1021"})
            self.set(card, {"node_type": "1: CA", "fw_ver": "28.39.1002"})
            self.set_port(card, PORT)
            (self.folder / f"mlx5_{card}/device").symlink_to(function)
        host.sh(f"""
            cp -a /sys/class/net /run/net
            mount -t tmpfs tmpfs /sys/class
            mv /run/net /sys/class/net
            ln -s '{self.folder}' /sys/class/infiniband
        """)

    def set(self, card: int, files: dict[str, str]) -> None:
        _write(self.folder / f"mlx5_{card}", files)

    def set_port(self, card: int, files: dict[str, str]) -> None:
        _write(self.folder / f"mlx5_{card}/ports/1", files)
