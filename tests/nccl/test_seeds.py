"""The planner and its model of NCCL, judged by NCCL itself on generated hosts."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from harness import downloads
from harness.workloads import ROOT
from nccl import seeds

FIRST, END = map(int, os.environ.get("RAILCHECK_TEST_SEEDS", "0:12").split(":"))
BINARY = Path(os.environ.get("RAILCHECK_TEST_BINARY", ROOT / "target/debug/railcheck"))


def fault_by_the_model(job):
    command = [BINARY.with_name("railcheck-bench"), "nccl-alone", *job.inventories()]
    return json.loads(subprocess.check_output(command, timeout=120))["fault"]


@pytest.mark.parametrize("version", downloads.NCCL_VERSIONS)
@pytest.mark.parametrize("seed", range(FIRST, END))
def test_nccl_does_what_the_model_and_the_plan_say(job_on, record_property, seed, version):
    machines = seeds.job(seed)
    job = job_on(machines, version)
    alone = job.alone()
    planned, told = job.under_railcheck()
    # For counting a long run, with --junitxml.
    record_property("kind", f"works alone: {alone.works}, refused: {'refused' in told}")

    if "refused" in told:
        assert not alone.works, told
    else:
        assert planned.works, told
    if alone.works:
        assert planned.nics == alone.nics, told
    assert (fault_by_the_model(job) is None) == alone.works, machines
