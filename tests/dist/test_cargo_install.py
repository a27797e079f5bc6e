"""`cargo install --git`, of the last commit."""

from harness.builds import as_user, user_folder
from harness.workloads import ROOT, assert_runs_a_job


def test_it_gives_a_command_that_runs_a_job(hosts):
    with user_folder() as folder:
        source = ["--locked", "--git", ROOT.as_uri(), "railcheck"]
        # In the checkout's target folder, cargo would take the binary that is there as up to date.
        apart = ["--root", folder, "--target-dir", folder / "target"]
        as_user("cargo", "install", "--debug", *source, *apart)
        assert_runs_a_job(hosts, [[folder / "bin/railcheck"]] * 3)
