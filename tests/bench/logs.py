"""`diagnose` on logs of 2 GiB."""

import itertools
import statistics
from collections.abc import Callable, Iterator

from bench.measure import goal, report
from harness.cluster import Cluster
from harness.workloads import ROOT

SIZE = 2 << 30
STEP = (
    "2031-01-02 03:04:{0:02} | INFO | trainer | iteration {1:>8}/ 500000 | consumed samples: {2} |"
    " elapsed time per iteration (ms): 1843.2 | learning rate: 2.9E-04 | lm loss: 2.{1}E+00\n"
    "\x1b[36m(Worker pid=71)\x1b[0m {{'loss': 1.{1}, 'grad_norm': 0.{2}, 'epoch': 0.{0}}}\n"
    "\r {0}%|██████▌   | {1}/500000 [12:41<31:07:55,  1.84s/it, loss=2.{1}]"
    "\nSaving the checkpoint to /data/run/step-{1}, which can take some time\n"
)


def start_up(hosts: int) -> str:
    """Real NCCL's lines, under many hosts' names."""
    lines = (ROOT / "crates/diagnose/tests/samples/healthy-roce-2.21.log").read_text()
    pair = "n{0}a", "n{0}b"
    return "".join(
        lines.replace("host0", pair[0].format(number)).replace("host1", pair[1].format(number))
        for number in range(hosts // 2)
    )


def nccl_lines() -> Iterator[str]:
    """Nearly every line is one that has to be read in full."""
    return itertools.repeat(start_up(1024))


def training_output() -> Iterator[str]:
    yield start_up(1024)
    yield from itertools.repeat("".join(STEP.format(n % 60, n, n * 512) for n in range(20_000)))


def one_line() -> Iterator[str]:
    return itertools.repeat("." * (1 << 20))


def endless_hosts() -> Iterator[str]:
    """Each line differs from all before it, and each host says as much as is kept of one."""
    ports = " ".join(f"[{n}]mlx5_{n}:1/RoCE" for n in range(32))
    for host in itertools.count():
        prefix = f"{host:x<250}:7:7 [0] NCCL"
        gids = (f"Dev {n} Port 1 mtu 5 GID 3 (0/{host:04X}{n:02X}0AFFFF0000)" for n in range(8))
        yield f"{prefix} INFO NET/IB : Using {ports} [RO]; OOB eth0:fd00::{host % 65536:x}<0>\n"
        yield "".join(f"{prefix} INFO NET/IB: {gid}\n" for gid in gids)
        yield f"{prefix} WARN Connect to fd01::{host % 65536:x}<7> failed : No route to host\n"


LOGS: dict[str, Callable[[], Iterator[str]]] = {
    "NCCL's lines of 1,024 hosts": nccl_lines,
    "training output": training_output,
    "one line": one_line,
    "ever more hosts": endless_hosts,
}


def large_logs(cluster: Cluster) -> None:
    host = cluster.add_host("head")
    for title, parts in LOGS.items():
        with (host.folder / "job.out").open("wb") as log:
            for part in itertools.takewhile(lambda _: log.tell() < SIZE, parts()):
                log.write(part.encode())
            size = log.tell()
        timed = 'exec time -f "%e %M" railcheck diagnose --format=json job.out >/dev/null'
        runs = [host.start("sh", "-c", timed).wait().stderr.split()[-2:] for _ in range(3)]
        rate = size / statistics.median(float(seconds) for seconds, _ in runs) / 1e6
        mib = max(int(kib) for _, kib in runs) / 1024
        target = goal("200 MB/s, 100 MiB", rate >= 200 and mib < 100)
        report(f"`diagnose` on 2 GiB: {title}", f"{rate:,.0f} MB/s, {mib:.0f} MiB", target)
