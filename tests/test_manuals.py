"""The man pages that the systemd units name, and the shell completions."""


def test_manuals_cover_the_commands(cluster):
    host = cluster.add_host("n1")
    host.run("railcheck", "manuals", "share")
    pages = host.folder / "share/man/man1"
    assert "rendezvous" in (pages / "railcheck-run.1").read_text()
    assert (pages / "railcheck-agent.1").exists()
    assert (pages / "railcheck-coordinator.1").exists()

    complete = """
        . share/bash-completion/completions/railcheck.bash
        COMP_WORDS=(railcheck run --rend) COMP_CWORD=2
        _railcheck railcheck --rend run
        echo "${COMPREPLY[@]}"
    """
    assert host.run("bash", "-c", complete) == "--rendezvous\n"
