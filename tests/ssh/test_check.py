"""`check --ssh`, against real sshd."""

import json

from harness.sshd import OTHER_USER
from harness.verdicts import blamed


def check(login, *arguments, code=0):
    run = login.start("railcheck", "check", "--format=json", *arguments).expect(code)
    return json.loads(run.stdout)


def interfaces(result):
    return {node["name"]: node["env"]["GLOO_SOCKET_IFNAME"] for node in result["nodes"]}


def test_hosts_are_probed_with_no_port_open_to_the_launcher(ssh, hosts, login):
    ssh.connect(login, hosts)
    login.firewall("tcp flags == syn drop")
    for host in hosts:
        host.firewall(f"ip saddr {login.address} tcp dport != 22 drop")
    result = check(login, "--ssh", "n[1-3]")
    assert result["evidence"] == "probed"
    assert interfaces(result) == {host.name: host.interface for host in hosts}


def test_a_path_that_only_a_probe_can_fault_is_refused_and_exported(ssh, hosts, login):
    ssh.connect(login, hosts)
    hosts[2].firewall("ip saddr { 10.1.0.1, 10.1.0.2 } drop")
    live = check(login, "--ssh", "n1,n2,n3", "--export", "saved.json", code=3)
    assert blamed(live) == {"probe-failed": ["n3"]}
    replayed = login.start("railcheck", "plan", "--format=json", "saved.json").expect(3)
    assert json.loads(replayed.stdout)["findings"] == live["findings"]


def test_export_with_no_file_goes_to_stdout(ssh, hosts, login):
    ssh.connect(login, hosts[:2])
    run = login.start("railcheck", "check", "--ssh", "n1,n2", "--export").expect(0)
    assert [inventory["node"] for inventory in json.loads(run.stdout)] == ["n1", "n2"]
    assert "agreed" in run.stderr


def test_each_host_that_ssh_cannot_enter_is_named_with_its_cause(cluster, ssh, hosts, login):
    more = [cluster.add_host(f"n{number}") for number in range(4, 8)]
    for number, host in enumerate(more, start=4):
        host.attach(cluster.networks["lan"], "eth0", f"10.1.0.{number}/24")
    ssh.connect(login, hosts[:2])
    (cluster.folder / "banner").write_text("Authorised users only.\n")
    ssh.serve(hosts[2], "AuthorizedKeysFile none", f"Banner {cluster.folder / 'banner'}")
    more[0].firewall("tcp dport 22 drop")
    ssh.serve(more[2], shell="/usr/sbin/nologin")
    ssh.serve(more[3], "HostKey " + str(ssh.folder / "user"))

    result = check(login, "--ssh", "n[1-8]", "--connect-timeout=8s", code=3)
    assert blamed(result) == {"node-missing": [f"n{number}" for number in range(3, 9)]}
    causes = ["Permission denied", "no login in 8s", "Connection refused", "not available"]
    causes += ["Host key verification failed", "Could not resolve"]
    evidence = result["findings"][0]["evidence"]
    for number, (line, cause) in enumerate(zip(evidence, causes, strict=True), start=3):
        assert line.startswith(f"n{number} ") and cause in line, evidence
    assert result["node_count"] == 8
    assert result["alternative"]["exclude"] == blamed(result)["node-missing"]


def test_with_no_host_reached_there_is_no_verdict(ssh, hosts, login):
    ssh.add_client(login)
    assert "Connection refused" in check(login, "--ssh", "n1,n2", code=4)["error"]


def test_demands_bind_a_single_host(ssh, hosts, login):
    ssh.connect(login, hosts[:1])
    assert check(login, "--ssh", "n1")["node_count"] == 1
    assert check(login, "--ssh", "n1", "--transport=rdma", code=3)["verdict"] == "refused"


def test_a_hostfile_with_users_ports_and_aliases(ssh, hosts, login):
    by_hand = "RequestTTY force\nRemoteCommand tmux\nLocalForward 7000 localhost:7000\n"
    by_hand += "ExitOnForwardFailure yes"
    ssh.add_client(login, f"{by_hand}\nHost far\nHostName n3\nProxyJump n1")
    ssh.serve(hosts[0])
    ssh.serve(hosts[1], "Port 2222", f"AllowUsers {OTHER_USER}")
    ssh.serve(hosts[2])
    hosts[2].firewall(f"ip saddr {login.address} drop")
    (login.folder / "hostfile").write_bytes(
        b"\xef\xbb\xbf# ours\r\nn1:4\r\nn1:4\r\nubuntu@n2 slots=8 port=2222\r\nfar slots=8\r\n"
    )
    result = check(login, "--hostfile", "hostfile")
    assert interfaces(result) == {"n1": "eth0", "n2": "ens5", "far": "enp3s0"}
    both = login.start("railcheck", "check", "n1", "--hostfile", "hostfile").expect(2)
    assert "not both" in both.stderr


def test_one_machine_under_two_names_is_bad_input(ssh, hosts, login):
    ssh.connect(login, hosts[:1])
    run = login.start("railcheck", "check", "--ssh", "n1,10.1.0.1").expect(2)
    assert "n1 and 10.1.0.1 are the same machine" in run.stderr


def test_a_crowded_jump_host_is_tried_again(ssh, hosts, login):
    ssh.add_client(login, "Host n2 n3\nProxyJump n1")
    ssh.serve(hosts[0], "MaxStartups 1")
    for host in hosts[1:]:
        ssh.serve(host)
    assert check(login, "--ssh", "n[1-3]")["node_count"] == 3


def test_a_slow_host_is_named_while_it_is_awaited(ssh, hosts, login):
    ssh.connect(login, hosts[:2])
    hosts[1].firewall("tcp dport 22 drop")
    run = login.start("railcheck", "check", "--ssh", "n1,n2", "--connect-timeout=2m")
    run.wait_for("waiting for ssh to n")
    hosts[1].run("nft", "flush ruleset")
    assert "agreed" in run.expect(0).stdout
