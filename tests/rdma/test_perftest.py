"""`--probe bandwidth` beside `ib_write_bw`, in turns."""

import statistics

import pytest

from harness.links import rates
from rdma.lab.plans import measure


def ib_write_bw_gbps(sender, receiver):
    # It spins, and would take a third or more of the one core on which Soft-RoCE moves the data.
    command = ["chrt", "--idle", "0", "ib_write_bw"]
    command += ["-d", "rxe0", "-x", "1", "-n", "300", "-F", "--report_gbits"]
    server = receiver.start(*command)
    receiver.sh("until ss -Hltn sport = 18515 | grep -q .; do sleep 0.2; done")
    report = sender.run(*command, receiver.address)
    server.expect(0)
    # Its own figure has two decimals, and that of messages a microsecond has six.
    size, *_, messages = next(
        row for row in map(str.split, report.splitlines()) if row[:1] == ["65536"]
    )
    return int(size) * 8 * float(messages) / 1000


@pytest.fixture(params=[None, 20])
def turns(request, lab, guests):
    """Unless the link is shaped, the emulated core sets the rate, which then varies widely."""
    if request.param is None:
        yield 15
        return
    qdisc = f"dev {guests[1].cable('rail0')} root"
    lab.switch.sh(f"tc qdisc add {qdisc} tbf rate {request.param}mbit burst 16kb limit 4mb")
    yield 3
    lab.switch.sh(f"tc qdisc del {qdisc}")


def test_bandwidth_is_within_25_percent_of_ib_write_bw(guests, turns):
    ours, theirs = [], []
    for _ in range(turns):
        ours.append(rates(measure(guests[:2]), "rail 0")["g1"]["send_gbps"])
        theirs.append(ib_write_bw_gbps(*guests[:2]))
    print(f"\nrailcheck {ours}, ib_write_bw {[round(rate, 3) for rate in theirs]} Gb/s")
    assert statistics.median(ours) == pytest.approx(statistics.median(theirs), rel=0.25)
