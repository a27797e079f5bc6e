"""The three ways in with which the README opens, and the refusal that it shows."""

from harness.recipes import assert_ran, give_light_job, pretend_one_gpu, recipe
from harness.slurm import Slurm
from harness.workloads import ROOT, assert_gloo_dials_loopback, gloo_sum

BY_SCHEDULER, BY_SSH, BY_LOG = recipe("railcheck", "README")


def test_under_a_scheduler(cluster, hosts, login):
    give_light_job(cluster)
    assert_ran(Slurm(login, hosts).batch(BY_SCHEDULER), hosts)


def test_with_nothing_but_ssh(cluster, ssh, hosts, login):
    ssh.connect(login, hosts[:2])
    give_light_job(cluster)
    pretend_one_gpu(cluster)
    assert_ran(login.sh(BY_SSH), hosts[:2])


def test_from_the_log_of_a_real_job(hosts, login):
    log = assert_gloo_dials_loopback([Slurm(login, hosts).gloo_step(*gloo_sum())])
    (login.folder / "slurm-4711.out").write_text(log)
    assert "error[hostname-unreachable]" in login.start("sh", "-c", BY_LOG).expect(3).stdout


def test_the_refusal_is_that_of_the_demos_cluster(start):
    (shown,) = recipe("What it does", "README")
    refusal = start("plan", *sorted(ROOT.glob("examples/mixed-cluster/*.json"))).expect(3)
    assert refusal.stdout == shown
