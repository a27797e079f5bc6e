"""How railcheck comes to a host that lacks it."""

import shutil

import pytest

from harness.process import wait_until
from harness.sshd import Ssh


@pytest.fixture
def ssh(cluster):
    """Every host has an empty cache."""
    return Ssh(cluster)


def check(login, hosts="n1", code=0):
    return login.start("railcheck", "check", "--ssh", hosts).expect(code).output


def files(host, folder="/run/cache/"):
    """Each with its inode."""
    return host.run("find", folder, "-type", "f", "-printf", "%f %i\n").splitlines()


def bytes_received(host):
    return int(host.run("cat", f"/sys/class/net/{host.interface}/statistics/rx_bytes"))


def add_program(host, name, script):
    """Puts it first on the PATH of a login with bash."""
    (host.folder / ".bashrc").write_text("PATH=$HOME/bin:$PATH\n")
    (host.folder / "bin").mkdir(exist_ok=True)
    (host.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (host.folder / "bin" / name).chmod(0o755)


def test_a_copy_is_made_once_and_a_damaged_one_is_replaced(ssh, hosts, login, railcheck):
    ssh.connect(login, hosts[:2])
    assert login.start("ssh", "n1", "command -v railcheck").wait().code != 0
    check(login, "n1,n2")
    first = [files(host) for host in hosts[:2]]
    hosts[1].sh("truncate -s 1M /run/cache/railcheck/bin/*/railcheck")
    before = bytes_received(hosts[0])
    check(login, "n1,n2")
    assert files(hosts[0]) == first[0] and bytes_received(hosts[0]) - before < 1 << 20
    for host in hosts[:2]:
        assert len(files(host)) == 1
        host.sh(f"cmp /run/cache/railcheck/bin/*/railcheck {railcheck}")


def test_a_shared_home_gets_one_copy_even_from_racing_launchers(cluster, hosts, login, railcheck):
    shared = cluster.folder / "shared"
    shared.mkdir()
    Ssh(cluster, shared).connect(login, hosts)
    check(login, "n[1-3]")
    assert sum(map(bytes_received, hosts)) < 1.5 * railcheck.stat().st_size
    shutil.rmtree(shared / "railcheck")
    for run in [login.start("railcheck", "check", "--ssh", host.name) for host in hosts]:
        run.expect(0)
    assert len(files(hosts[0], shared)) == 1
    shutil.rmtree(shared)


def test_an_interrupted_copy_leaves_nothing(ssh, hosts, login):
    ssh.connect(login, hosts[:1])
    login.sh("tc qdisc add dev eth0 root tbf rate 20mbit burst 64k latency 1s")
    run = login.start("railcheck", "check", "--ssh", "n1")
    wait_until(lambda: bytes_received(hosts[0]) > 1 << 20, run)
    assert len(files(hosts[0])) == 1
    run.kill()
    wait_until(lambda: not files(hosts[0]), "the part to be removed", timeout=30)


@pytest.mark.parametrize(
    ("option", "cause"), [("noexec", "noexec"), ("size=1M", "No space"), ("ro", "Read-only")]
)
def test_a_cache_that_cannot_serve_gives_way_to_tmp(ssh, hosts, login, option, cause):
    ssh.connect(login, hosts[:1])
    hosts[0].sh(f"mount -t tmpfs -o {option} tmpfs /run/cache")
    check(login)
    assert len(files(hosts[0], "/run/tmp/railcheck-0")) == 1

    hosts[0].sh(f"mount -t tmpfs -o {option} tmpfs /run/tmp")
    said = check(login, code=4)
    assert cause in said and "install railcheck" in said
    assert files(hosts[0]) == files(hosts[0], "/run/tmp") == []


def test_another_users_folder_in_tmp_is_not_used(ssh, hosts, login):
    ssh.connect(login, hosts[:1])
    check(login)
    hosts[0].sh("""
        mv /run/cache/railcheck/bin /run/tmp/railcheck-0
        chown 1234 /run/tmp/railcheck-0
        mount -t tmpfs -o noexec tmpfs /run/cache
    """)
    assert "noexec" in check(login, code=4)


def test_the_same_railcheck_is_not_copied(ssh, hosts, login, railcheck):
    ssh.connect(login, hosts[:1])
    (hosts[0].folder / ".local/bin").mkdir(parents=True)
    (hosts[0].folder / ".local/bin/railcheck").symlink_to(railcheck)
    check(login)
    assert files(hosts[0]) == []


def test_an_older_railcheck_is_passed_over(ssh, hosts, login):
    ssh.add_client(login)
    ssh.serve(hosts[0], shell="/bin/bash")
    add_program(hosts[0], "railcheck", "echo unrecognized subcommand >&2; exit 2")
    check(login)
    assert len(files(hosts[0])) == 1


def test_another_architecture_needs_its_own_build(ssh, hosts, login, railcheck):
    ssh.add_client(login)
    ssh.serve(hosts[0], shell="/bin/bash")
    add_program(hosts[0], "uname", "echo Linux riscv64")
    assert "it is Linux riscv64, and this railcheck is for Linux" in check(login, code=4)
    add_program(hosts[0], "railcheck", f'exec {railcheck} "$@"')
    check(login)
    assert files(hosts[0]) == []


def test_system_libraries_that_are_too_old_are_named(ssh, hosts, login):
    """The loader's complaint of symbol versions is that of an old glibc, without which sshd could
    not run here. So the old library is libgcc, which only railcheck loads."""
    ssh.connect(login, hosts[:1])
    hosts[0].sh("""
        echo 'GCC_1.0 { global: *; };' >versions
        echo 'int old;' | cc -x c -shared -nostdlib -Wl,--version-script=versions -o old.so -
        mount --bind old.so "$(realpath "$(cc -print-file-name=libgcc_s.so.1)")"
    """)
    said = check(login, code=4)
    assert "the copy does not run there" in said and "version `GCC_" in said
    assert files(hosts[0]) == []
