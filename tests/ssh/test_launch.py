"""What `launch` gives a command, and what comes back."""

import json
import os
import sys

import pytest

from harness.sshd import OTHER_USER, PASSWORD
from harness.workloads import FOLDER, variables

AWKWARD = ["", "a b", "it's", '"x"', "$HOME", "`id`", "!!", "a\nb", "\\", "*", ";", "{a,b}", "é"]


def launch(login, hosts, *command, flags=(), env=None):
    return login.start("railcheck", "launch", hosts, *flags, "--", *command, env=env)


def of(host, output):
    """One host's lines, without their prefix."""
    lines = output.splitlines(keepends=True)
    return "".join(line.removeprefix(f"{host}: ") for line in lines if line.startswith(f"{host}: "))


def test_each_host_gets_its_place_and_its_plan(ssh, hosts, login):
    ssh.connect(login, hosts)
    run = launch(login, "n2,n1,n3", "env").expect(0)
    assert run.stderr.count("agreed") == 1
    seen = [variables(of(name, run.stdout)) for name in ("n2", "n1", "n3")]
    names = ["RANK", "NODE_RANK", "WORLD_SIZE", "NNODES", "MASTER_ADDR", "GLOO_SOCKET_IFNAME"]
    assert [" ".join(own[name] for name in names) for own in seen] == [
        "0 0 3 3 10.1.0.2 ens5",
        "1 1 3 3 10.1.0.2 eth0",
        "2 2 3 3 10.1.0.2 enp3s0",
    ]
    assert len({own["MASTER_PORT"] for own in seen}) == 1


def test_the_users_port_is_kept_for_torchrun_too(ssh, hosts, login):
    ssh.connect(login, hosts[:2])
    show = ["printenv", "MASTER_PORT", "PET_RDZV_ENDPOINT"]
    run = launch(login, "n1,n2", *show, flags=["-x", "MASTER_PORT=6000"]).expect(0)
    assert of("n1", run.stdout) == of("n2", run.stdout) == "6000\n10.1.0.1:6000\n"


def test_one_host_is_a_job_too(ssh, hosts, login):
    ssh.connect(login, hosts[:1])
    run = launch(login, "n1", "sh", "-c", "echo $RANK $WORLD_SIZE; cat", flags=["--transport=rdma"])
    assert run.expect(0).stdout == "n1: 0 1\n"


def test_arguments_survive_banners_chatty_rc_files_and_any_shell(cluster, ssh, hosts, login):
    ssh.add_client(login)
    (cluster.folder / "banner").write_text("Authorised users only.\n")
    shells = {"bash": ".bashrc", "tcsh": ".cshrc", "fish": ".config/fish/config.fish"}
    for host, (shell, rc_file) in zip(hosts, shells.items(), strict=True):
        ssh.serve(host, f"Banner {cluster.folder / 'banner'}", shell=f"/usr/bin/{shell}")
        (host.folder / rc_file).parent.mkdir(exist_ok=True, parents=True)
        (host.folder / rc_file).write_text("echo Welcome; ls /absent; printf 'no newline'\n")
        assert login.run("ssh", host.name, "true") == "Welcome\nno newline"
    words = [*AWKWARD, os.fsdecode(b"\xff\xfe")]
    show = "import json, sys; print(json.dumps(sys.argv[1:]))"
    run = launch(login, "n[1-3]", sys.executable, "-c", show, *words).expect(0)
    assert [json.loads(of(host.name, run.stdout)) for host in hosts] == [words] * 3
    assert len(run.stdout.splitlines()) == 3 and "Authorised" not in run.stderr


def test_the_active_environment_and_network_settings_follow(cluster, ssh, hosts, login):
    ssh.connect(login, hosts[:1])
    ssh.serve(hosts[1], shell="/bin/bash")
    (hosts[1].folder / ".bashrc").write_text("export NCCL_DEBUG=WARN NCCL_ALGO=Tree\n")
    (cluster.folder / "venv").mkdir()
    (cluster.folder / "venv/only-in-venv").symlink_to("/bin/sh")
    env = {
        "PATH": f"{cluster.folder}/venv:{cluster.path}",
        "NCCL_DEBUG": "INFO",
        "NCCL_ALGO": "Ring",
    }
    env |= {"HF_TOKEN": "private", "WANTED": "it's so", "NCCL_HOSTID": "login"}
    flags = ["-x", "WANTED", "--env=GIVEN=a=b,c", "-x", "NCCL_ALGO"]
    show = 'echo "$NCCL_DEBUG|$NCCL_ALGO|$HF_TOKEN$NCCL_HOSTID|$WANTED|$GIVEN"'
    run = launch(login, "n1,n2", "only-in-venv", "-c", show, flags=flags, env=env).expect(0)
    assert of("n1", run.stdout) == "INFO|Ring||it's so|a=b,c\n"
    assert of("n2", run.stdout) == "WARN|Ring||it's so|a=b,c\n"
    assert "a login on n2 sets its own NCCL_DEBUG, which stays" in run.stderr


def test_the_working_folder_is_kept_or_found_under_another_home(ssh, hosts, login):
    ssh.connect(login, hosts[:2])
    here, there = login.folder / "work/it's here", hosts[1].folder / OTHER_USER / "work/it's here"
    here.mkdir(parents=True)
    hosts[1].sh(f"mount -t tmpfs tmpfs {here.parent}")
    script = f"touch {login.folder}/started; pwd"
    command = ["env", "-C", here, "railcheck", "launch", f"n1,{OTHER_USER}@n2"]

    missing = login.start(*command, "--", "sh", "-c", script).expect(2)
    assert f"n2: there is no folder {here}" in missing.stderr
    assert not (login.folder / "started").exists()
    assert login.run(*command, "--chdir=/usr", "--", "pwd").count(": /usr\n") == 2
    there.mkdir(parents=True)
    output = login.run(*command, "--", "sh", "-c", script)
    assert sorted(output.splitlines()) == [f"n1: {here}", f"n2: {there}"]


@pytest.mark.parametrize(
    ("fault", "code", "said"),
    [
        ("mount -t tmpfs tmpfs ../login/bin", 2, "n2: bin/touch is missing"),
        (
            "ip neighbour add 10.1.0.1 lladdr 02:00:00:00:00:01 dev ens5",
            3,
            "probe-failed",
        ),
        ("echo >passwd", 3, "node-missing"),
    ],
    ids=["no program", "refused", "no login"],
)
def test_nothing_starts_unless_all_can(ssh, hosts, login, fault, code, said):
    ssh.connect(login, hosts[:2])
    (login.folder / "bin").mkdir()
    (login.folder / "bin/touch").symlink_to("/usr/bin/touch")
    hosts[1].sh(fault)
    assert said in launch(login, "n1,n2", "bin/touch", "started").expect(code).stderr
    assert not (login.folder / "started").exists()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("torchrun --standalone train.py", "and the hosts are 2"),
        ("torchrun --node-rank 0 train.py", "on n2: torchrun would take node rank 0"),
        ("mpirun --host n1,n2 ./app", "mpirun starts the other nodes itself"),
    ],
)
def test_a_script_that_would_not_make_one_job_starts_nowhere(ssh, hosts, login, line, said):
    ssh.connect(login, hosts[:2])
    (login.folder / "job.sh").write_text(f"touch started\n{line}\n")
    run = launch(login, "n1,n2", "sh", "job.sh").expect(2)
    assert said in run.stderr and "agreed" not in run.stderr
    assert not (login.folder / "started").exists()


def test_a_command_in_one_word_is_told_of_the_shell(ssh, hosts, login):
    ssh.connect(login, hosts[:1])
    assert "use sh -c" in launch(login, "n1", "python train.py").expect(2).stderr


def test_the_launcher_may_be_a_host_even_with_no_sshd(ssh, hosts):
    ssh.connect(hosts[0], hosts[1:2])
    expected = ["n1: n1 0 eth0", "n2: n2 1 ens5"]
    show = ["sh", "-c", "echo $(hostname) $RANK $GLOO_SOCKET_IFNAME"]
    assert sorted(launch(hosts[0], "n1,n2", *show).expect(0).stdout.splitlines()) == expected
    # Another port of this machine may be a tunnel.
    tunnel = launch(hosts[0], "localhost", *show, flags=["--ssh-command=ssh -p 2222"]).expect(4)
    assert "port 2222: Connection refused" in tunnel.stderr
    ssh.serve(hosts[0])
    assert sorted(launch(hosts[0], "n1,n2", *show).expect(0).stdout.splitlines()) == expected


def test_host_key_and_password_prompts_come_one_at_a_time(ssh, hosts, login):
    ssh.add_client(login, knows_hosts=False)
    for host in hosts:
        ssh.serve(host, "AuthorizedKeysFile none", "PasswordAuthentication yes")
    script = "trap 'echo saved; exit' INT; echo ready; while sleep 1; do :; done"
    answers = {r"fingerprint\]\)\? ": "yes\n", "password: ": f"{PASSWORD}\n"}
    answers["(?s)(ready.*){3}"] = "\x03"
    command = ["railcheck", "launch", "n[1-3]", "--", "sh", "-c", script]
    run = login.start(sys.executable, FOLDER / "on_terminal.py", json.dumps(answers), *command)
    screen = run.expect(130).stdout
    assert screen.count("password: ") == 3 and PASSWORD not in screen
    assert all(f"{host.name}: saved" in screen for host in hosts)


def test_long_binary_and_unfinished_lines_arrive_whole(ssh, hosts, login):
    ssh.connect(login, hosts[:2])
    script = r"""
import os
rank = os.environ["RANK"].encode()
out = open(1, "wb")
out.write(b"".join(rank * 500_000 + b"\n" for _ in range(20)))
out.write(bytes(byte for byte in range(256) if byte != 10) + b"\n")
out.write(rank + b" has no end")
os.write(2, b"on stderr\n")
"""
    command = ["railcheck", "launch", "n1,n2", "--", sys.executable, "-c", script]
    run = login.start("sh", "-c", '"$@" >output', "sh", *command).expect(0)
    lines = (login.folder / "output").read_bytes().split(b"\n")
    binary = bytes(byte for byte in range(256) if byte != 10)
    for prefix, rank in [(b"n1: ", b"0"), (b"n2: ", b"1")]:
        own = [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
        assert [len(line) for line in own[:20]] == [500_000] * 20
        assert own == [rank * 500_000] * 20 + [binary, rank + b" has no end"]
    assert "n1: on stderr\n" in run.stderr and "n2: on stderr\n" in run.stderr


def test_an_endless_line_is_passed_on_as_it_comes(ssh, hosts, login):
    ssh.connect(login, hosts[:1])
    run = launch(login, "n1", "sh", "-c", "head -c 20000000 /dev/zero; printf 50%%; sleep 600")
    assert run.wait_for("50%").stdout == "n1: " + "\0" * 20_000_000 + "50%"
