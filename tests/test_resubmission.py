"""A job that one of another job's ranks submitted, and that so inherits that rank's variables."""

from harness.process import wait_until
from harness.slurm import Slurm

WORKER = "TORCHELASTIC_RUN_ID=none GROUP_WORLD_SIZE=3 GROUP_RANK=0 MASTER_ADDR=n1"
SCRIPT = """#!/bin/bash
echo inherited $SLURM_STEP_NUM_NODES $GROUP_WORLD_SIZE
railcheck run --timeout=20s -- echo script started
srun railcheck run --timeout=20s -- printenv GLOO_SOCKET_IFNAME
echo ended
"""


def test_it_waits_for_none_of_the_old_jobs_nodes(login, hosts):
    slurm = Slurm(login, hosts)
    script, output = login.folder / "next.sh", login.folder / "next.out"
    script.write_text(SCRIPT)
    output.write_text("")
    submit = f"{WORKER} sbatch --nodes=3 --ntasks-per-node=2 --output={output} {script}"
    slurm.srun("sh", "-c", f"[ $SLURM_PROCID != 0 ] || {submit}").expect(0)
    wait_until(lambda: "ended" in output.read_text(), output)
    expected = {"inherited 3 3", "script started", *(host.interface for host in hosts)}
    assert expected <= set(output.read_text().splitlines())
