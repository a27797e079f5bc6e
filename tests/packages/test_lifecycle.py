"""Installing, upgrading and removing each kind of package, under real systemd."""

import shutil
from contextlib import closing

import pytest

from harness.packages import pack
from harness.recipes import recipe
from harness.systemd import Machine

UNITS = ["railcheck-coordinator", "railcheck-agent"]
CONFIG = 'coordinator = "127.0.0.1"\n'
DEB = "apt-get install ./{}/*_$(dpkg --print-architecture).deb"
# Debian's rpm does not know that this machine has a C library.
RPM = "rpm --upgrade --nodeps {}/*.$(uname -m).rpm"


@pytest.fixture(scope="module")
def shared(railcheck, packages, tmp_path_factory):
    shared = tmp_path_factory.mktemp("shared")
    pack(railcheck, "0.0.1", shared / "old")
    shutil.copytree(packages, shared / "new")
    return shared


@pytest.fixture
def machine(hosts, shared):
    with closing(Machine(hosts[0], shared)) as machine:
        yield machine


def start_services(machine):
    machine.sh(f"""
        printf '{CONFIG}' >/etc/railcheck/config.toml
        systemctl enable --now {" ".join(UNITS)}
        railcheck check n1 --job before
    """)


def pids(machine):
    return {machine.property(unit, "MainPID") for unit in UNITS}


@pytest.mark.parametrize(
    ("install", "remove"),
    [(DEB, "dpkg --purge railcheck"), (RPM, "rpm --erase railcheck")],
    ids=["deb", "rpm"],
)
def test_an_upgrade_and_a_removal_keep_config_and_history(machine, install, remove):
    machine.sh(install.format("old"))
    assert pids(machine) == {"0"}
    start_services(machine)
    old = pids(machine)

    machine.sh(install.format("new"))
    assert not pids(machine) & {"0", *old}
    assert machine.sh(f"systemctl is-enabled {' '.join(UNITS)}") == "enabled\n" * 2
    assert machine.sh("railcheck show before").startswith("agreed")
    machine.sh("railcheck check n1")

    machine.sh(remove)
    assert pids(machine) == {"0"}
    assert machine.sh("find /usr /etc/systemd -name '*railcheck*'") == ""
    assert machine.sh("cat /etc/railcheck/config.toml") == CONFIG
    machine.sh(f"{install.format('new')}; systemctl start {UNITS[0]}; railcheck show before")


def test_the_tarballs_units_run_from_usr_local(machine):
    machine.sh(f"cd new\n{recipe('The tarball', 'install')[0]}")
    start_services(machine)
    for pid in pids(machine):
        assert machine.sh(f"readlink /proc/{pid}/exe") == "/usr/local/bin/railcheck\n"


def test_the_extras_are_where_their_readers_look(machine):
    machine.sh(DEB.format("new"))
    assert "rendezvous" in machine.sh("man railcheck-run")
    completion = ". /usr/share/bash-completion/bash_completion; __load_completion railcheck"
    assert "_railcheck" in machine.sh(f"{completion}; complete -p railcheck")
    assert "==== tokio " in machine.sh("cat /usr/share/doc/railcheck/NOTICE")
    machine.sh(f"test -x {recipe('The TaskProlog', 'slurm')[0].removeprefix('TaskProlog=')}")

    example = "/usr/share/railcheck/config.example.toml"
    machine.sh(f"sed -E 's/^#([^ ])/\\1/' {example} >/etc/railcheck/config.toml")
    assert "/etc/railcheck/ca.pem" in machine.start("railcheck nodes").expect(2).stderr
