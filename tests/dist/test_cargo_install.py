"""`cargo install --git`, of the last commit."""

from harness.builds import as_user, user_folder
from harness.workloads import ROOT, assert_runs_a_job


def test_it_gives_a_command_that_runs_a_job(hosts):
    # Unoptimised and in the same target folder, so that the dependencies are built already.
    quick = ["--debug", "--target-dir", ROOT / "target"]
    with user_folder() as folder:
        source = ["--locked", "--git", ROOT.as_uri(), "railcheck"]
        as_user("cargo", "install", *source, "--root", folder, *quick)
        assert_runs_a_job(hosts, [[folder / "bin/railcheck"]] * 3)
