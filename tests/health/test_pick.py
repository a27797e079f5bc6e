"""`check --pick` on live hosts, where only a probe shows the fault."""

from harness.daemons import start_fleet
from harness.recipes import recipe
from harness.slurm import Slurm


def test_a_host_that_probes_cannot_reach_is_passed_over_and_slurm_takes_the_list(hosts, login):
    login.env |= start_fleet(login, hosts)
    slurm = Slurm(login, hosts)
    pick = ["railcheck", "check", "n[1-3]", "--timeout=60s"]
    assert login.run(*pick, "--pick=2") == "n[1-2]\n"

    hosts[0].firewall("ip saddr { 10.1.0.2, 10.1.0.3 } drop")
    assert login.start(*pick, "--pick=3").expect(3).stdout == ""
    (script,) = recipe("Pick the best nodes", "health")
    script = script.replace("--pick 16", "--pick 2").replace("sbatch", "srun")
    ran = slurm.start("sh", "-ec", script.replace("job.sh", "hostname").replace("gpu", "all"))
    assert sorted(ran.expect(0).stdout.split()) == ["n2", "n3"]
