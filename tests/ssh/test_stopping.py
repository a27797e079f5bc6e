"""However a launched job ends, none of its processes is left."""

import signal
import sys

import pytest

from harness.process import wait_until

# Leaves a process in a session of its own, whose parent has gone.
STRAY = "(setsid sleep 4711 &);"
WAIT = "echo ready; sleep 4711 & wait"


@pytest.fixture(autouse=True)
def servers(ssh, hosts, login):
    ssh.connect(login, hosts[:2])


def launch(login, script, *flags, prefix=()):
    return login.start(*prefix, "railcheck", "launch", "n1,n2", *flags, "--", "sh", "-c", script)


def left_over(login):
    """All hosts share one table of processes."""
    commands = login.run("ps", "-eo", "args=").splitlines()
    signs = ("sleep 4711", "railcheck ssh-host", "ssh -T", "yes ")
    return [command for command in commands if command.startswith(signs)]


def test_the_first_failure_is_the_exit_code_and_stops_the_rest(login):
    script = f"""{STRAY}
        [ $RANK = 0 ] && trap 'echo saved; exit 9' TERM && touch up && {{ {WAIT}; }}
        until [ -e up ]; do sleep 0.1; done; echo broken >&2; exit 7"""
    run = launch(login, script).expect(7)
    assert "n1: saved" in run.stdout and "n2: broken" in run.stderr
    assert run.stderr.endswith("exited with 7 on n2, so the job was stopped\n")
    assert left_over(login) == []


def test_a_signal_is_an_exit_code_as_in_a_shell(login):
    launch(login, f"[ $RANK = 0 ] && kill -SEGV $$; {WAIT}").expect(128 + signal.SIGSEGV)


def test_what_one_host_leaves_running_lasts_until_all_have_finished(login):
    script = """
        [ $RANK = 0 ] && { (sleep 2; touch served; exec sleep 4711) & exit; }
        until [ -e served ]; do sleep 0.1; done"""
    launch(login, script).expect(0)
    assert left_over(login) == []


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_a_signal_is_passed_on(login, name):
    run = launch(login, f"{STRAY} trap 'echo got {name}; exit' {name}; {WAIT}").wait_for("ready", 2)
    assert len(left_over(login)) >= 6
    run.signal(signal.Signals[f"SIG{name}"])
    assert run.expect(128 + signal.Signals[f"SIG{name}"]).stdout.count(f"got {name}") == 2
    assert left_over(login) == []


@pytest.mark.parametrize("name", ["INT", "TERM"])
def test_a_rank_that_saves_its_work_gets_one_signal_and_strays_get_theirs(login, name):
    """The shell around the rank dies at once."""
    (login.folder / "rank.py").write_text(f"""if True:
        import signal, time
        signal.signal(signal.SIG{name}, signal.default_int_handler)
        try:
            print("ready")
            time.sleep(600)
        except KeyboardInterrupt:
            time.sleep(1)
            print("saved")
    """)
    stray = """sh -c 'trap "echo stopped; exit" TERM; echo ready; while :; do sleep 0.1; done'"""
    run = launch(login, f"(setsid {stray} &); {stray} & {sys.executable} rank.py; true")
    run.wait_for("ready", 6).signal(signal.Signals[f"SIG{name}"])
    assert (run.wait().stdout.count("saved"), run.stdout.count("stopped")) == (2, 4), run


def test_a_master_connection_is_used_and_left_as_it_was(ssh, login):
    ssh.add_client(login, "ControlMaster auto\nControlPath /run/tmp/%h\nControlPersist 10m")
    launch(login, "true").expect(0)
    (ssh.folder / "user").unlink()
    launch(login, f"{STRAY} {WAIT}").wait_for("ready", 2).kill()
    wait_until(lambda: not left_over(login), "the job to end", timeout=30)
    launch(login, "true").expect(0)


def test_nohup_keeps_the_job_running(login):
    script = "echo ready; until [ -e go ]; do sleep 0.1; done; sleep 1"
    run = launch(login, script, prefix=["nohup"]).wait_for("ready", 2)
    run.signal(signal.SIGHUP)
    (login.folder / "go").touch()
    run.expect(0)


def test_ranks_that_ignore_signals_are_killed(login):
    run = launch(login, f"trap '' INT TERM; {STRAY} {WAIT}").wait_for("ready", 2)
    run.signal(signal.SIGTERM)
    assert "no word" not in run.expect(143).stderr
    assert left_over(login) == []


def test_a_second_ctrl_c_does_not_wait(login):
    run = launch(login, f"trap '' INT TERM; {STRAY} (sleep 8; echo late) & {WAIT}")
    run.wait_for("ready", 2).signal(signal.SIGINT)
    run.wait_for("Ctrl-C again").signal(signal.SIGINT)
    assert "late" not in run.expect(130).stdout
    assert left_over(login) == []


def test_a_launcher_that_is_killed_takes_the_job_with_it(login):
    script = f"{STRAY} trap 'seq 100000 && touch saved-$RANK; exit' TERM; {WAIT}"
    launch(login, script).wait_for("ready", 2).kill()
    wait_until(lambda: not left_over(login), "the job to end", timeout=30)
    assert len(list(login.folder.glob("saved-*"))) == 2


def test_a_silent_connection_ends_the_job_at_both_ends(hosts, login):
    script = f"{STRAY} sleep 6; echo ready; while echo $RANK; do sleep 0.1; done"
    run = launch(login, script, "--max-silence=4s").wait_for("ready", 2)
    hosts[1].firewall("tcp dport 22 drop")
    assert "lost the connection to n2: it was silent for 4s" in run.expect(255).stderr
    wait_until(lambda: not left_over(login), "n2 to notice", timeout=30)


def test_a_closed_connection_ends_the_job(hosts, login):
    run = launch(login, f"{STRAY} [ $RANK = 1 ] && echo supervisor $PPID; {WAIT}")
    supervisor = run.wait_for("ready", 2).stdout.split("supervisor ")[1].split()[0]
    hosts[1].sh(f"kill -KILL $(ps -o ppid= -p {supervisor})")
    assert "lost the connection to n2" in run.expect(255).stderr
    wait_until(lambda: not left_over(login), "n2 to notice", timeout=30)


def piped_to(reader):
    return ["bash", "-c", f'"$@" | {reader}; exit ${{PIPESTATUS[0]}}', "bash"]


def test_a_closed_stdout_ends_the_job_as_in_a_pipeline(login):
    run = launch(login, f"{STRAY} yes more", prefix=piped_to("head -1")).expect(141)
    assert run.stdout.endswith(": more\n")
    assert left_over(login) == []


def test_a_reader_that_pauses_loses_nothing_and_stops_nothing(login):
    reader = piped_to("{ sleep 8; wc -l; }")
    run = launch(login, "yes $(seq 100) | head -100000", "--max-silence=4s", prefix=reader)
    assert run.expect(0).stdout == "200000\n"


def test_a_full_disk_does_not_stop_the_job(login):
    to_full_disk = ["sh", "-c", '"$@" >/dev/full', "sh"]
    run = launch(login, "echo lost; sleep 1; touch done-$RANK", prefix=to_full_disk).expect(0)
    assert run.stderr.count("output is lost") == 1
    assert len(list(login.folder.glob("done-*"))) == 2
