"""A cluster of two nodes, whose control plane and DNS run as plain processes on a third host."""

import json
import secrets
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import downloads
from harness.cluster import Cluster
from harness.process import DEADLINE, Process, Word, wait_until
from harness.recipes import add_to_path
from kubernetes.lab.node import CONTROL, Node

# The `kubernetes` Service's address is the API server's own, so no kube-proxy is needed.
API = "10.96.0.1"
COREFILE = """. {
    kubernetes cluster.local {
        kubeconfig kubeconfig lab
    }
}
"""

Manifest = dict[str, Any]


class Kubernetes:
    def __init__(self, cluster: Cluster, cleanup: ExitStack) -> None:
        """`cleanup` must close after the cluster does."""
        self.cluster = cluster
        add_to_path(cluster, downloads.kubernetes())
        lan = cluster.add_network("lan")
        cluster.add_network("second")
        self.host = cluster.add_host("control", None)
        self.host.attach(lan, "eth0", f"{CONTROL}/24")
        self.host.sh(f"""
            ip address add {API}/32 dev lo
            for n in 1 2; do ip route add 10.244.$n.0/24 via 10.1.0.$n; done
        """)
        kubeconfig = self._make_credentials()
        self.host.env["KUBECONFIG"] = str(kubeconfig)
        self._start_control_plane()
        self.nodes = [Node(cluster, number, kubeconfig, cleanup) for number in (1, 2)]
        self.wait("--for=create", "node/n1", "node/n2", "serviceaccount/default")
        self.wait("--for=condition=Ready", "nodes", "--all")

    def start(self, *arguments: Word) -> Process:
        return self.host.start("kubectl", *arguments)

    def kubectl(self, *arguments: Word) -> str:
        return self.host.run("kubectl", *arguments)

    def get(self, *arguments: Word) -> Manifest:
        found: Manifest = json.loads(self.kubectl("get", "--output=json", *arguments))
        return found

    def wait(self, *arguments: Word) -> None:
        """Fails with the pods' states and logs."""
        waited = self.start("wait", "--timeout=100s", *arguments).wait()
        assert waited.code == 0, f"{waited}\n{self.state()}"

    def logs(self, pod: str, awaited: str = "") -> str:
        """Those of its main container, once they hold this text."""
        deadline = time.monotonic() + DEADLINE
        while awaited not in (text := self.start("logs", pod).wait().stdout):
            assert time.monotonic() < deadline, f"{pod} never said {awaited!r}\n{self.state()}"
            time.sleep(0.5)
        return text

    def sh(self, script: str) -> str:
        """Runs commands of the docs, in a folder that holds `deploy`."""
        ended = self.host.start("sh", "-ec", script)
        assert ended.has_ended_within(DEADLINE) and ended.code == 0, f"{ended}\n{self.state()}"
        return ended.stdout

    def state(self) -> str:
        script = """kubectl get pods -A -o wide; kubectl get events -A | grep Warning | tail
            for space in default railcheck; do
                kubectl logs -n $space -l '!none' --all-containers --prefix --tail=30
            done"""
        return self.host.start("sh", "-c", script).wait().output

    def apply(self, manifests: Iterable[Manifest], *flags: str) -> None:
        path = self.host.folder / "manifests.json"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(manifests)}))
        self.kubectl("apply", "--validate=strict", f"--filename={path}", *flags)

    def load(self, image: Path) -> None:
        for node in self.nodes:
            node.load(image)

    def _make_credentials(self) -> Path:
        """One certificate and one token serve all of Kubernetes' own parts."""
        token = secrets.token_hex()
        self.host.sh(f"""
            openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab-ca -keyout ca.key -out ca.pem
            openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=lab -keyout key.pem -out cert.pem \
                -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
                -addext subjectAltName=IP:{API}
            echo {token},admin,admin,system:masters >tokens.csv
            export KUBECONFIG=kubeconfig
            kubectl config set-cluster lab --server=https://{API} \
                --certificate-authority=ca.pem --embed-certs
            kubectl config set-credentials admin --token={token}
            kubectl config set-context lab --cluster=lab --user=admin
            kubectl config use-context lab
            chmod a+r kubeconfig
        """)
        return self.host.folder / "kubeconfig"

    def _start_control_plane(self) -> None:
        def start(command: str) -> None:
            self.host.start(*command.split())

        start("etcd --data-dir=/run/etcd")
        start(f"""kube-apiserver --etcd-servers=http://127.0.0.1:2379 --secure-port=443
            --advertise-address={CONTROL} --service-cluster-ip-range=10.96.0.0/16
            --tls-cert-file=cert.pem --tls-private-key-file=key.pem --token-auth-file=tokens.csv
            --service-account-key-file=key.pem --service-account-signing-key-file=key.pem
            --service-account-issuer=https://{API} --authorization-mode=RBAC --allow-privileged
            --kubelet-preferred-address-types=InternalIP""")
        wait_until(lambda: self.start("get", "--raw=/readyz").wait().code == 0, "the API server")
        alone = "--kubeconfig=kubeconfig --leader-elect=false --secure-port=0"
        start(f"kube-controller-manager {alone} --root-ca-file=ca.pem")
        start(f"kube-scheduler {alone}")
        (self.host.folder / "Corefile").write_text(COREFILE)
        start("coredns")
