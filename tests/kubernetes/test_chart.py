"""The Helm chart on a real cluster. The tests share one installation."""

import base64
import json

import pytest
import yaml

from harness.process import wait_until
from harness.recipes import recipe
from kubernetes.lab.images import DEPLOY

IN_SITE = "--namespace=railcheck"
# What a cluster's storage provisioner would make.
STORAGE = """
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: local
  annotations: { storageclass.kubernetes.io/is-default-class: "true" }
provisioner: kubernetes.io/no-provisioner
---
apiVersion: v1
kind: PersistentVolume
metadata: { name: local }
spec:
  storageClassName: local
  capacity: { storage: 10Gi }
  accessModes: [ReadWriteOnce]
  local: { path: /var/lib/volume }
  nodeAffinity:
    required:
      nodeSelectorTerms:
        - matchExpressions: [{ key: kubernetes.io/hostname, operator: In, values: [n1] }]
"""
FETCH = """
import ssl, sys, urllib.request
url, ca, token = sys.argv[1:]
request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
print(urllib.request.urlopen(request, context=ssl.create_default_context(cadata=ca)).read())
"""


@pytest.fixture(scope="module")
def site(lab):
    lab.apply(yaml.safe_load_all(STORAGE))
    lab.sh(recipe("Install the chart", "kubernetes")[0])
    yield lab
    lab.sh(f"helm uninstall railcheck {IN_SITE} --wait")


def ask(site, *arguments):
    command = ["railcheck", *arguments, "--format=json"]
    return json.loads(site.start("exec", IN_SITE, "railcheck-0", "--", *command).wait().stdout)


def secret(site):
    data = site.get(IN_SITE, "secret/railcheck")["data"]
    return {key: base64.b64decode(value).decode() for key, value in data.items()}


def agent_on(site, node):
    selectors = ["-l=app.kubernetes.io/component=agent", f"--field-selector=spec.nodeName={node}"]
    (pod,) = site.get(IN_SITE, "pods", *selectors)["items"]
    return pod["metadata"]["name"]


@pytest.fixture(scope="module")
def outsider(site):
    """Flags with which the control host reaches the coordinator."""
    address = site.get(IN_SITE, "pod/railcheck-0")["status"]["podIP"]
    site.host.sh(f"echo {address} railcheck.railcheck.svc >>/etc/hosts")
    (site.host.folder / "site.pem").write_text(secret(site)["ca.crt"])
    return ["--coordinator=railcheck.railcheck.svc", "--ca=site.pem"]


def test_no_values_give_a_site_that_probes_both_nodes(site):
    assert "2 nodes, none odd" in site.sh(recipe("Install the chart", "kubernetes")[1])
    verdict = ask(site, "check", "n1,n2")
    assert (verdict["verdict"], verdict["evidence"]) == ("agreed", "probed")
    assert [node["control"]["address"] for node in verdict["nodes"]] == ["10.1.0.1", "10.1.0.2"]

    (coordinator,) = site.get(IN_SITE, "pod/railcheck-0")["spec"]["containers"]
    site.kubectl(
        "exec", IN_SITE, "railcheck-0", "--", *coordinator["livenessProbe"]["exec"]["command"]
    )
    script = "while read -r line; do echo $line; done </proc/1/status"
    for pod in ("railcheck-0", agent_on(site, "n2")):
        status = site.kubectl("exec", IN_SITE, pod, "--", "sh", "-c", script)
        assert "Uid: 65532" in status and f"CapBnd: {0:016}" in status and "Seccomp: 2" in status


def test_a_caller_needs_a_token(site, outsider):
    (site.host.folder / "guess").write_text("0123456789abcdef")
    (site.host.folder / "token").write_text(secret(site)["token-root"])
    for flags, cause in (
        (["--insecure"], "needs TLS"),
        (["--token-file=guess"], "the token is not known"),
    ):
        assert cause in site.host.start("railcheck", "nodes", *outsider, *flags).expect(4).stderr
    assert "n[1-2]" in site.host.run("railcheck", "nodes", *outsider, "--token-file=token")


def test_an_agent_speaks_only_for_its_own_node(site, outsider):
    def turned_away(node, cause, *request):
        (site.host.folder / "bound").write_text(site.kubectl("create", "token", IN_SITE, *request))
        flags = [*outsider, f"--node={node}", "--service-account-token=bound"]
        site.host.start("railcheck", "agent", *flags).wait_for(cause, timeout=30).kill()

    def bound_to(pod):
        return ["--bound-object-kind=Pod", f"--bound-object-name={pod}"]

    ours, of_n1 = "--audience=railcheck", ["railcheck-agent", *bound_to(agent_on(site, "n1"))]
    turned_away("n2", "the token is bound to n1, not n2", ours, *of_n1)
    turned_away("n1", "does not accept the token for railcheck", *of_n1)
    turned_away("n1", "the token names no node", ours, "railcheck-agent")
    other = ["railcheck-coordinator", *bound_to("railcheck-0")]
    turned_away("n1", "not the agents' account", ours, *other)


def test_prometheus_gets_the_metrics_by_the_service_monitor(site, outsider):
    options = "--set=serviceMonitor.enabled=true,alerts.enabled=true"
    made = site.sh(f"helm template railcheck {DEPLOY}/chart {IN_SITE} {options}")
    by_kind = {manifest["kind"]: manifest for manifest in yaml.safe_load_all(made)}
    rules = yaml.safe_load((DEPLOY.parent / "prometheus/alerts.yml").read_text())
    assert by_kind["PrometheusRule"]["spec"] == rules

    monitor = by_kind["ServiceMonitor"]["spec"]
    (endpoint,) = monitor["endpoints"]
    labels = ",".join(map("=".join, monitor["selector"]["matchLabels"].items()))
    (service,) = site.get(IN_SITE, "services", f"--selector={labels}")["items"]
    port = {port["name"]: port["port"] for port in service["spec"]["ports"]}[endpoint["port"]]
    ca, token = endpoint["tlsConfig"]["ca"]["configMap"], endpoint["authorization"]["credentials"]
    trusted = site.get(IN_SITE, "configmap", ca["name"])["data"][ca["key"]]
    shown = base64.b64decode(site.get(IN_SITE, "secret", token["name"])["data"][token["key"]])
    url = f"{endpoint['scheme']}://{endpoint['tlsConfig']['serverName']}:{port}/metrics"
    metrics = site.host.run("python3", "-c", FETCH, url, trusted, shown.decode())
    assert "railcheck_leader 1" in metrics


def test_an_upgrade_brings_the_layout_and_labels_and_keeps_the_history(site):
    assert ask(site, "check", "n1,n2", "--job=before")["verdict"] == "agreed"
    keys, pod = secret(site), site.get(IN_SITE, "pod/railcheck-0")["metadata"]["uid"]

    save, upgrade = recipe("Declare the layout", "kubernetes")
    site.sh(save)
    layout = site.host.folder / "layout.toml"
    assert "eth0" in layout.read_text()
    layout.write_text("[n1]\ninterfaces.eth0 = {}\n[n2]\ninterfaces.eth0 = { mtu = 9000 }\n")
    site.sh(upgrade)

    assert site.get(IN_SITE, "pod/railcheck-0")["metadata"]["uid"] != pod
    assert secret(site) == keys
    assert ask(site, "show", "before")["verdict"] == "agreed"
    verdict = ask(site, "check", "n1,n2")
    found = [(finding["code"], finding["nodes"]) for finding in verdict["findings"]]
    assert verdict["evidence"] == "probed" and ("layout-mismatch", ["n2"]) in found

    # The usual folder would be this machine's own.
    (label,) = recipe("Label the nodes", "kubernetes")
    site.sh(f"{label.strip()} --set nodeFeatures.folder=/mnt/node/features.d")
    for node, healthy in zip(site.nodes, ("true", "false"), strict=True):
        features = node.files / "features.d/railcheck"
        wait_until(features.exists, features)
        assert f"/healthy={healthy}\n" in features.read_text()


def test_an_upgrade_mends_a_bad_layout_and_takes_the_other_values(site):
    upgrade = f"helm upgrade railcheck deploy/kubernetes/chart {IN_SITE}"
    site.sh(f"{upgrade} --set layout=misspelt")
    restarts = "--output=jsonpath={.items[*].status.containerStatuses[0].lastState}"
    wait_until(lambda: "layout.toml" in site.kubectl("get", IN_SITE, "pods", restarts), "its error")

    values = "agent.privileged=true,users={ada},exclude={eth1,10.9.0.0/16}"
    site.sh(f"{upgrade} --wait --set '{values}'")
    assert ask(site, "check", "n1,n2")["evidence"] == "probed"
    assert f"ada {secret(site)['token-ada']}\n" in secret(site)["tokens"]
