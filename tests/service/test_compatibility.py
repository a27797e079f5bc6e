"""The .proto against the released one, on which users' launchers and stored verdicts rest."""

import subprocess

import pytest

from harness import downloads
from harness.process import DEADLINE
from harness.workloads import ROOT

PROTO = "railcheck/v1/railcheck.proto"


def compare_with_release(folder):
    command = [downloads.buf(), "breaking", folder, "--against", ROOT / "proto/released.binpb"]
    return subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)


def test_nothing_released_has_changed():
    compared = compare_with_release(ROOT / "proto")
    assert compared.returncode == 0, compared.stdout + compared.stderr


@pytest.mark.parametrize(("old", "new"), [("rpc Check(", "rpc Ask("), ("uint32 mtu", "string mtu")])
def test_a_break_is_caught(tmp_path, old, new):
    (tmp_path / PROTO).parent.mkdir(parents=True)
    (tmp_path / PROTO).write_text((ROOT / "proto" / PROTO).read_text().replace(old, new))
    compared = compare_with_release(tmp_path)
    assert compared.returncode == 100
    assert "Check" in compared.stdout or "mtu" in compared.stdout
