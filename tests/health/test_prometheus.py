"""The metrics and the shipped alert rules, under real promtool and Prometheus."""

import json
import re
from pathlib import Path

import pytest

from harness import downloads
from harness.process import wait_until
from harness.recipes import recipe
from harness.service import save_nodes, serve
from harness.workloads import ROOT

RULES = ROOT / "deploy/prometheus/alerts.yml"
TOKEN = "0123456789abcdef"
FETCH = """
import ssl, sys, urllib.request
headers = {"Authorization": f"Bearer {token}" for token in sys.argv[1:]}
request = urllib.request.Request("https://localhost:29616/metrics", headers=headers)
trust = ssl.create_default_context(cafile="certs/ca.pem")
print(urllib.request.urlopen(request, timeout=60, context=trust).read().decode(), end="")
"""


@pytest.fixture
def promtool():
    return downloads.promtool()


def test_the_rules_pass_their_unit_tests(node, promtool):
    node.run(promtool, "check", "rules", RULES)
    node.run(promtool, "test", "rules", Path(__file__).with_name("alerts_test.yml"))


def test_metrics_name_the_faults_to_a_scraper_with_a_token(node, promtool):
    node.run("railcheck", "certs", "n[0-1]", "--coordinator=localhost")
    node.sh(f"umask 077; echo prometheus {TOKEN} >tokens; echo {TOKEN} >token")
    node.env |= {"RAILCHECK_COORDINATOR": "localhost", "RAILCHECK_CA": "certs/ca.pem"}
    odd_name = 'we"ird\\'
    layout = f"[n0]\ninterfaces.eth0 = {{}}\n[n1]\ninterfaces.{json.dumps(odd_name)} = {{}}\n"
    (node.folder / "layout.toml").write_text(layout)

    def identity(name):
        return [f"--cert=certs/{name}.pem", f"--key=certs/{name}.key"]

    flags = ["--tokens=tokens", "--state-dir=state", "--http=29616", "--expect=layout.toml"]
    serve(node, *identity("coordinator"), *flags)
    save_nodes(node, 2)
    for name in ("n0", "n1"):
        saved = f"--inventory={name}.json"
        node.start("railcheck", "agent", saved, *identity(f"nodes/{name}")).wait_for("connected")

    named = node.run("python3", "-c", FETCH, TOKEN)
    assert re.findall("^railcheck_fault.*", named, re.MULTILINE) == [
        r'railcheck_fault{node="n1",port="we\"ird\\",code="link-down",severity="error"} 1'
    ]
    for metric in set(re.findall(r"railcheck_\w+", RULES.read_text())):
        assert re.search(rf"^{metric}[{{ ]", named, re.MULTILINE), metric

    counted = node.run("python3", "-c", FETCH)
    assert "n1" not in counted and "\nrailcheck_unnamed_faults 1\n" in counted
    assert "401" in node.start("python3", "-c", FETCH, "wrong").expect(1).stderr

    (config,) = recipe("Prometheus", "health")
    for usual, here in {
        "/usr/share/railcheck/prometheus-alerts.yml": RULES,
        "/etc/railcheck/ca.pem": "certs/ca.pem",
        "/etc/prometheus/railcheck-token": "token",
        "head:": "localhost:",
    }.items():
        config = config.replace(usual, str(here))
    (node.folder / "prometheus.yml").write_text(config + "global: { scrape_interval: 2s }\n")
    assert "6 rules found" in node.run(promtool, "check", "config", "prometheus.yml")
    node.start(
        promtool.with_name("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=db",
        "--web.listen-address=127.0.0.1:9090",
    )
    query = [promtool, "query", "instant", "-o", "json", "http://127.0.0.1:9090", "railcheck_fault"]
    (sample,) = wait_until(lambda: json.loads(node.start(*query).wait().stdout or "[]"), "a scrape")
    assert (sample["metric"]["node"], sample["metric"]["port"]) == ("n1", odd_name)
