"""What a coordinator keeps, and whom it tells an admin to drain."""

import json
import signal

from harness.process import wait_until
from harness.service import ask, join, one_verdict, save_nodes, serve, start_agent

STATE = "--state-dir=state"


def change(box, node, **fields):
    path = box.folder / f"n{node}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def odd(box, *nodes):
    return box.run("railcheck", "nodes", "--odd", *nodes).strip()


def stop(process):
    process.signal(signal.SIGTERM)
    process.wait()


def with_history(box):
    coordinator = serve(box, STATE)
    one_verdict([join(box, "kept", rank) for rank in range(3)])
    stop(coordinator)


def test_a_retention_without_a_unit_deletes_nothing(box):
    with_history(box)
    (box.folder / "config.toml").write_text("[command.coordinator]\nretention = 7\n")
    misread = box.start("railcheck", "coordinator", STATE, "--config=config.toml")
    assert "needs a unit" in misread.expect(2, timeout=20).stderr
    serve(box, STATE)
    assert ask(box, "show", "kept")["verdict"] == "agreed"


def test_a_lost_database_does_not_pass_for_a_new_one(box):
    with_history(box)
    (box.folder / "state/rounds.redb").unlink()
    assert "is missing" in box.start("railcheck", "coordinator", STATE).expect(2, timeout=20).stderr


def test_changes_and_absences_outlast_restarts_that_make_nobody_odd(box):
    save_nodes(box, 5)
    coordinator = serve(box, STATE)
    agents = [start_agent(box, node) for node in range(5)]
    stop(agents[3])
    stop(agents[4])
    (interface,) = json.loads((box.folder / "n3.json").read_text())["interfaces"]
    change(box, 3, interfaces=[interface | {"mtu": 1400}])
    start_agent(box, 3)
    wait_until(lambda: odd(box) == "n[3-4]", "n4 to be gone", 20)
    changes = ask(box, "nodes")["changes"]
    assert [entry["node"] for entry in changes] == ["n3"]

    # In a large fleet, many agents take this long to come back.
    agents[1].signal(signal.SIGSTOP)
    stop(coordinator)
    serve(box, STATE)
    assert odd(box, "n[0-4]") == odd(box) == "n[3-4]"
    assert ask(box, "nodes")["changes"] == changes


def test_nodes_that_are_degraded_alike_are_odd(box):
    def adapters(rate):
        port = {"port": 1, "link": "infiniband", "state": "active", "rate_gbps": rate}
        return [{"name": f"mlx5_{index}", "ports": [port]} for index in range(2)]

    save_nodes(box, 14)
    serve(box, STATE)
    degraded = {0: adapters(200), 1: adapters(200), 2: [], 3: []}
    for node in range(14):
        change(box, node, rdma=degraded.get(node, adapters(400)), context={"peer_memory": True})
        start_agent(box, node)
    assert odd(box) == "n[0-3]"
