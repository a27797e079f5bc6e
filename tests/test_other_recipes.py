"""The code blocks of the pages about commands, discovery, the fleet, installing and testing."""

import tomllib

from harness.munge import start_munged
from harness.process import expect_all
from harness.recipes import give_light_job, on_each, recipe, stand_in
from harness.workloads import ROOT, wrapped


def test_eval_of_env_keeps_a_refusals_exit_code(hosts):
    script = recipe("Joining a job", "commands")[0].strip() + " && printenv GLOO_SOCKET_IFNAME"
    script = f"export RAILCHECK_NODE_RANK=$NODE_RANK; {script}"
    job = {"RAILCHECK_NNODES": 3, "RAILCHECK_RENDEZVOUS": "n1"}
    ended = expect_all(on_each(hosts, script, job))
    assert [node.stdout for node in ended] == [f"{host.interface}\n" for host in hosts]
    expect_all(on_each(hosts, script, job | {"RAILCHECK_TRANSPORT": "rdma"}), 3)


def test_the_overview_shows_real_output(hosts):
    agreed, refused = recipe("Reading a verdict", "overview")
    for shown, code in [(agreed, 0), (refused, 3)]:
        command, output = shown.removeprefix("$ ").split("\n", 1)
        run = hosts[0].start("bash", "-c", f'cd "$0" && {command}', ROOT).expect(code)
        assert run.output == output


def test_the_sample_config_file_is_taken(hosts):
    (config,) = recipe("Variables and the config file", "commands")
    (hosts[0].folder / "config.toml").write_text(config)
    result = hosts[0].run("railcheck", "env", "--config=config.toml", "--format=json")
    assert all(f'"{pattern}"' in result for pattern in tomllib.loads(config)["exclude"])


def test_inventory_with_and_without_a_command(cluster, hosts):
    give_light_job(cluster)
    everything, for_python = map(hosts[0].sh, recipe("Discovery", "discovery")[0].splitlines())
    assert "eth0" in everything and "eth0" in for_python
    assert "Open MPI" in everything and "Open MPI" not in for_python


def test_the_packages_to_build_with_are_those_that_ci_builds_with(cluster, hosts):
    stand_in(cluster, "sudo", '"$@" --simulate >&2 && echo "${@:3}"')
    named = hosts[0].sh(recipe("From source", "install")[0]).split()
    lines = (ROOT / "scripts/packages/build").read_text().splitlines()
    assert sorted(named) == sorted(line for line in lines if line and not line.startswith("#"))


def test_the_sample_test_passes(hosts):
    names = {"wrapped": wrapped}
    exec(recipe("System tests", "testing")[0], names)
    names["test_a_blocked_host_is_refused"](hosts)


def test_a_site_is_pictured_and_browsed_and_revokes_a_key(cluster):
    head = cluster.add_host("head")
    head.attach(cluster.add_network("lan"), "eth0", "10.1.0.1/24")
    start_munged(head)
    head.sh("""
        mkdir upper; mount -t tmpfs tmpfs upper; mkdir upper/etc upper/work
        mount -t overlay overlay -o lowerdir=/etc,upperdir=upper/etc,workdir=upper/work /etc
        echo 127.0.0.1 localhost head >/etc/hosts
        railcheck certs 'gpu[01-04]' --coordinator head --out certs
        install -D certs/ca.pem /etc/railcheck/ca.pem
    """)
    head.env |= {"RAILCHECK_CA": "/etc/railcheck/ca.pem", "RAILCHECK_COORDINATOR": "head"}
    own = {"RAILCHECK_CERT": "certs/coordinator.pem", "RAILCHECK_KEY": "certs/coordinator.key"}
    serve, browse = recipe("The coordinator's page and metrics", "fleet")
    own["RAILCHECK_STATE_DIR"] = "state"
    on_loopback = head.start("sh", "-c", f"exec {serve}", env=own)
    head.wait_for_port(29616)
    assert "railcheck_leader" in head.sh("curl http://localhost:29616/metrics")
    on_loopback.kill()
    head.start("railcheck", "coordinator", "--http=0.0.0.0:29616", env=own)
    head.wait_for_port(29616)
    identity = ["--cert=certs/nodes/gpu04.pem", "--key=certs/nodes/gpu04.key"]
    agent = head.start("railcheck", "agent", "--node=gpu04", *identity)
    head.run("railcheck", "check", "gpu04", "--timeout=60s")

    assert "gpu04" in head.sh(browse)
    picture = on_each([head], recipe("A picture", "fleet")[0], {"RAILCHECK_TIMEOUT": "1s"})
    expect_all(picture, 3)
    assert "node-missing" in (head.folder / "verdict.html").read_text()
    head.sh(recipe("Certificates", "admin")[0])
    agent.wait_for("has been revoked")
