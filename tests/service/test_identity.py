"""A coordinator with TLS, real munged, and each way of being refused."""

import base64
import json
import sys
import time

import pytest

from harness.munge import start_munged
from harness.service import ask, join, one_verdict, serve

ADA, BOB = "ada-0123456789abcdef", "bob-0123456789abcdef"
SERVER = ["--cert=certs/coordinator.pem", "--key=certs/coordinator.key", "--state-dir=state"]


def identity(node, folder="certs"):
    return [f"--cert={folder}/nodes/{node}.pem", f"--key={folder}/nodes/{node}.key"]


def agent(box, node, *flags):
    return box.start("railcheck", "agent", f"--inventory={node}.json", *flags)


@pytest.fixture
def coordinator(box):
    """With n0's agent. At the end, no secret has been printed or put on a command line."""
    box.run("railcheck", "certs", "n[0-2]", "--coordinator=127.0.0.1")
    (box.folder / "tokens").write_text(f"\ufeff# users\r\nada {ADA}\r\n\r\nbob {BOB}  # him\r\n")
    for name, token in {"ada": ADA, "bob": BOB, "wrong": "eve-0123456789abcdef"}.items():
        (box.folder / name).write_text(f"{token}\n")
    box.env["RAILCHECK_CA"] = "certs/ca.pem"
    coordinator = serve(box, *SERVER, "--tokens=tokens", "--log-level=debug")
    agent(box, "n0", *identity("n0"), "--log-level=debug").wait_for("connected")
    yield coordinator
    printed = [
        path.read_text()
        for kind in ["out", "err"]
        for path in box.folder.glob(f"*railcheck.{kind}")
    ]
    assert len(printed) > 4
    for secret in ["0123456789abcdef", "PRIVATE KEY", "MUNGE:"]:
        assert not any(secret in text for text in printed)


def refused(box, *arguments, code=4):
    return box.start("railcheck", *arguments).expect(code).stderr


def test_a_token_lets_a_user_check_and_join_and_nothing_else_does(box, coordinator):
    assert ask(box, "check", "n0", "--token-file=ada")["verdict"] == "agreed"
    one_verdict([join(box, "j", rank, "--token-file=ada") for rank in range(3)])
    assert "the token is not known" in refused(box, "check", "n0", "--token-file=wrong")
    assert "no MUNGE credential" in refused(box, "check", "n0")
    assert "needs TLS" in refused(box, "check", "n0", "--token-file=ada", "--insecure")

    (box.folder / "tokens").write_text(f"bob {BOB}")
    assert "the token is not known" in refused(box, "check", "n0", "--token-file=ada")


def test_munge_names_the_user(box, coordinator):
    start_munged(box)
    box.sh("cp $(which railcheck) certs/ca.pem /run; chmod 755 /run/railcheck")
    as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups", "/run/railcheck"]
    box.run(*as_nobody, "check", "n0", "--job=theirs", "--ca=/run/ca.pem")
    box.run("railcheck", "check", "n0", "--job=ours")

    seen_by_root = [(it["user"], it["job"]) for it in ask(box, "jobs")["rounds"]]
    assert seen_by_root == [("root", "ours"), ("nobody", "theirs")]
    assert "ours" not in box.run(*as_nobody, "jobs", "--ca=/run/ca.pem")

    start_munged(box, folder="/run/elsewhere")
    foreign = "--munge-socket=/run/elsewhere/munge.socket.2"
    assert "MUNGE credential was not accepted" in refused(box, "check", "n0", foreign)


def test_another_users_job_can_be_neither_joined_nor_seen(box, coordinator):
    ada = join(box, "j", 0, "--token-file=ada", size=2).wait_for("waiting for node")
    intruder = join(box, "j", 1, "--token-file=bob", "--timeout=3s", size=2).expect(3)
    assert json.loads(intruder.stdout)["findings"][0]["nodes"] == ["rank0"]
    assert ada.code is None
    assert one_verdict([ada, join(box, "j", 1, "--token-file=ada", size=2)])[:2] == ("agreed", 1)

    assert "refused" in box.start("railcheck", "show", "j", "--token-file=bob").expect(3).stdout
    assert "cannot see others' jobs" in refused(box, "show", "j", "--user=ada", "--token-file=bob")


def test_a_join_leaves_the_agents_inventory_alone(box, coordinator):
    before = ask(box, "check", "n0", "--job=before", "--token-file=ada")
    (box.folder / "n0.json").write_text(
        (box.folder / "n0.json").read_text().replace("eth0", "evil")
    )
    one_verdict([join(box, "j", rank, "--token-file=bob") for rank in range(3)])
    assert ask(box, "check", "n0", "--job=after", "--token-file=ada")["digest"] == before["digest"]
    assert (
        ask(box, "show", "after", "--export", "--token-file=ada")[0]["interfaces"][0]["name"]
        == "eth0"
    )


def test_an_agent_needs_its_own_valid_certificate(box, coordinator):
    box.run("railcheck", "certs", "n1", "--out=other", "--coordinator=127.0.0.1")
    box.sh("""
        mkdir -p expired/nodes; cd expired/nodes; cp ../../certs/nodes/n1.key .
        openssl req -new -key n1.key -subj /CN=n1 -addext subjectAltName=DNS:n1 -out request
        openssl x509 -req -in request -copy_extensions copy -days -1 -out n1.pem \
            -CA ../../certs/ca.pem -CAkey ../../certs/ca.key
    """)
    attempts = {
        "no credential was shown": [],
        "DecryptError": identity("n1", "other"),
        "CertificateExpired": identity("n1", "expired"),
        "the certificate does not name n1": identity("n2"),
    }
    for cause, started in [(cause, agent(box, "n1", *flags)) for cause, flags in attempts.items()]:
        assert "connected" not in started.wait_for(cause).stderr
    assert coordinator.stderr.count("an agent connected") == 1


def test_a_certificate_that_expires_ends_its_connection_and_a_renewed_one_takes_over(
    box, coordinator
):
    soon = time.strftime("%Y%m%d%H%M%SZ", time.gmtime(time.time() + 10))
    settings = "database=index\nserial=serial\npolicy=ca\ndefault_md=sha256\ncopy_extensions=copy"
    (box.folder / "ca.cnf").write_text(f"[ca]\n[brief]\n{settings}\n")
    box.sh(f"""
        touch index; echo 01 >serial; key=certs/nodes/n1.key
        openssl req -new -key $key -subj /CN=n1 -addext subjectAltName=DNS:n1 -out request
        openssl ca -batch -notext -config ca.cnf -name brief -outdir . -preserveDN \\
            -enddate {soon} -cert certs/ca.pem -keyfile certs/ca.key -in request -out brief.pem
    """)
    node = agent(box, "n1", "--cert=brief.pem", "--key=certs/nodes/n1.key").wait_for("connected")
    box.sh("cp certs/nodes/n1.pem brief.pem")
    node.wait_for("certificate has expired", timeout=40).wait_for("connected", count=2)


def test_a_client_trusts_only_its_own_ca_and_the_name_it_called(box, coordinator):
    box.run("railcheck", "certs", "--out=other", "--coordinator=127.0.0.1")
    check = ["check", "n0", "--token-file=ada"]
    assert "invalid peer certificate" in refused(box, *check, "--ca=other/ca.pem")
    assert "not valid for name" in refused(box, *check, "--coordinator=localhost")


def test_a_sites_own_ca_takes_over_without_a_restart(box, coordinator):
    waiting = agent(box, "n1", *identity("n1", "certs"), "--node=n2").wait_for("does not name n2")
    (box.folder / "certs/coordinator.key").write_text("half written")
    assert ask(box, "check", "n0", "--token-file=ada")["verdict"] == "agreed"
    coordinator.wait_for("keeping what was loaded before")

    box.sh("""
        new() {
            name=$1; shift
            openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=$(basename $name) \
                -keyout certs/$name.key -out certs/$name.pem "$@"
        }
        new ca
        signed="-CA certs/ca.pem -CAkey certs/ca.key -addext basicConstraints=CA:FALSE"
        new coordinator $signed -addext subjectAltName=IP:127.0.0.1
        new nodes/n1 $signed -addext subjectAltName=DNS:n2
    """)
    waiting.wait_for("connected")
    assert ask(box, "check", "n2", "--token-file=ada")["verdict"] == "agreed"
    assert "is not a CA that" in refused(box, "certs", "n3", code=2)


EAVESDROP = """
import os, re, socket, time
while not (found := re.search(r"@(railcheck/\\S+)", open("/proc/net/unix").read())):
    time.sleep(0.05)
os.setuid(65534)
connection = socket.socket(socket.AF_UNIX)
connection.connect("\\0" + found[1])
try:
    connection.sendall((1).to_bytes(4, "big"))
    print(len(connection.recv(9999)))
except ConnectionError:
    print(0)
"""


def test_another_user_cannot_take_a_ranks_place_on_its_node(box):
    def rank(node, local):
        world = {"SIZE": 3, "RANK": node * 2 + local, "LOCAL_SIZE": 2 - node, "LOCAL_RANK": local}
        env = {f"OMPI_COMM_WORLD_{name}": value for name, value in world.items()}
        flags = ["--job=j", f"--node-rank={node}", f"--inventory=n{node}.json"]
        return box.start("railcheck", "env", *flags, env=env)

    serve(box, "--state-dir=state")
    first = rank(0, 0)
    rank(1, 0).expect(0)
    assert box.run(sys.executable, "-c", EAVESDROP) == "0\n"
    assert rank(0, 1).expect(0).stdout == first.expect(0).stdout != ""


def test_a_revoked_key_is_shut_out_at_once_and_so_are_its_nodes_older_ones(box, coordinator):
    box.sh("cp -r certs stolen; railcheck certs n1")
    thief = agent(box, "n1", *identity("n1", "stolen")).wait_for("connected")
    assert "no certificate of n7" in refused(box, "certs", "revoke", "n1,n7", code=2)
    box.run("railcheck", "certs", "revoke", "n1")
    thief.wait_for("has been revoked")
    agent(box, "n1", *identity("n1")).wait_for("has been revoked")
    assert (
        "n1 has no live agent"
        in box.start("railcheck", "check", "n1", "--token-file=ada").expect(3).stdout
    )

    box.sh("mv certs ca; railcheck certs revoke --out=ca --file=stolen/nodes/n2.pem; mv ca certs")
    box.run("railcheck", "certs", "n1")
    coordinator.kill()
    serve(box, *SERVER, "--tokens=tokens")
    agent(box, "n2", *identity("n2")).wait_for("has been revoked")
    agent(box, "n1", *identity("n1")).wait_for("connected")
    assert ask(box, "check", "n[0-1]", "--token-file=ada")["verdict"] == "agreed"
    assert thief.stderr.count("connected") == 1
    assert "Revoked Certificates" in box.sh("openssl crl -in certs/ca.pem -noout -text")
    assert "not an administrator" in refused(box, "nodes", "--forget", "n2", "--token-file=ada")


GET = """
import ssl, sys, urllib.error, urllib.request
request = urllib.request.Request(sys.argv[1], headers={"Authorization": it for it in sys.argv[2:]})
try:
    page = urllib.request.urlopen(request, context=ssl.create_default_context(cafile="ca.pem"))
except urllib.error.HTTPError as error:
    page = error
print(page.status, page.headers["WWW-Authenticate"], page.read().decode())
"""


def test_pages_show_a_job_only_to_its_user_and_to_administrators(hosts, login):
    login.run("railcheck", "certs", "--coordinator=login,localhost")
    login.sh(f"printf 'ada {ADA}\\nbob {BOB}' > tokens; echo {ADA} > ada; cp certs/ca.pem .")
    hosts[0].sh(f"cp '{login.folder}/ca.pem' .")
    start_munged(login)
    serve(login, *SERVER, "--ca=ca.pem", "--tokens=tokens", "--http=0.0.0.0:8000")
    check = ["check", "n1", "--job=secret", "--timeout=1s", "--coordinator=localhost"]
    refused(login, *check, "--ca=ca.pem", "--token-file=ada", code=3)

    def get(url, *credential, host=hosts[0]):
        return host.run(sys.executable, "-c", GET, url, *credential)

    password = "Basic " + base64.b64encode(f"ada:{ADA}".encode()).decode()
    for path in ["/", "/job?job=secret&user=ada"]:
        url = f"https://login:8000{path}"
        root = "Munge " + login.run("munge", "-s", "railcheck").strip()
        for credential in [f"Bearer {ADA}", password, root]:
            page = get(url, credential)
            assert page.startswith("200") and "secret" in page
        for credential in [[], ["Bearer eve-0123456789abcdef"], ["Basic !"]]:
            assert get(url, *credential).startswith('401 Basic realm="railcheck"')
        assert "secret" not in get(url, f"Bearer {BOB}")
        assert get(f"http://login:8000{path}").startswith("403 None")
        assert get(f"http://localhost:8000{path}", host=login).startswith("401")
        assert get(f"http://localhost:8000{path}", password, host=login).startswith("200")
    assert get("https://login:8000/job?job=secret", f"Bearer {BOB}").startswith("404")
    assert "railcheck_leader 1" in get("http://login:8000/metrics")
