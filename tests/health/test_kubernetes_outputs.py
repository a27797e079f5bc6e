"""What `railcheck health` tells Node Feature Discovery and node-problem-detector."""

import json
import re
from datetime import UTC, datetime, timedelta

from harness.cards import Cards
from harness.service import ask, serve
from harness.workloads import ROOT

POD = {"KUBERNETES_SERVICE_HOST": "unused"}
LAYOUT = '["*"]\nports."mlx5_[0-3]" = { gbps = 400 }\n'


def labels(node, code, *flags):
    (node.folder / "features.d").mkdir(exist_ok=True)
    command = ["railcheck", "health", "--feature-file=features.d/railcheck", *flags]
    node.start(*command, env=POD).expect(code)
    (file,) = (node.folder / "features.d").iterdir()
    assert file.stat().st_mode & 0o777 == 0o644
    expiry, *lines = file.read_text().splitlines()
    left = datetime.fromisoformat(expiry.removeprefix("# +expiry-time=")) - datetime.now(UTC)
    assert timedelta(minutes=55) < left <= timedelta(hours=1)
    return " ".join(line.removeprefix("railcheck.feature.node.kubernetes.io/") for line in lines)


def test_the_feature_file(node, cards):
    (node.folder / "layout.toml").write_text(LAYOUT)
    judged = "--expect=layout.toml"
    assert labels(node, 0, judged) == "healthy=true fabric=infiniband rails=4 gbps=400"
    cards.set_port(0, {"state": "1: DOWN"})
    cards.set_port(1, {"rate": "200 Gb/sec (4X HDR)"})
    assert labels(node, 3, judged) == "healthy=false fabric=infiniband rails=3 gbps=200"
    assert labels(node, 0, "--exclude=mlx5_*") == "healthy=true fabric=none rails=0"


def test_the_plugin_of_node_problem_detector(node, cards):
    config = json.loads((ROOT / "deploy/kubernetes/node-problem-detector.json").read_text())

    def plugin(code, *flags):
        env = POD | {"RAILCHECK_EXPECT": "layout.toml"}
        command = ["railcheck", *config["rules"][0]["args"], *flags]
        (line,) = node.start(*command, env=env).expect(code).stdout.splitlines()
        return line

    assert "layout.toml" in plugin(2)
    (node.folder / "layout.toml").write_text(LAYOUT)
    assert plugin(0) == "healthy"
    assert "absent/railcheck" in plugin(2, "--feature-file=absent/railcheck")
    cards.set_port(2, {"state": "1: DOWN", "phys_state": "2: Polling"})
    assert re.fullmatch(r"\w+: mlx5_2 is down \(Polling\)", plugin(1))


def test_agents_in_pods_without_devices_infer_the_rails(cluster, hosts):
    serve(hosts[0], "--state-dir=state", "--insecure")
    site = ["--coordinator=n1", "--insecure"]
    for host in hosts[:2]:
        Cards(host, 2).set_port(0, {"lid": f"0x{host.name[1]}"})
        host.start("railcheck", "agent", *site, env=POD).wait_for("connected")
    verdict = ask(hosts[0], "check", "n[1-2]", *site)
    print(hosts[0].run("railcheck", "check", "n[1-2]", *site))
    assert (verdict["transport"], len(verdict["nodes"][0]["rails"])) == ("infiniband", 2)
    assert verdict["evidence"] != "probed"
