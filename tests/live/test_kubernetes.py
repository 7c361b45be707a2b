"""A real API server and controllers, under the docs' RBAC role. Tests play the kubelet."""

import json
import subprocess
import uuid
from contextlib import ExitStack

import pytest
import requests
import urllib3
import yaml

from celery_qrot.scalers import CannotShrink
from celery_qrot.scalers.kubernetes import Kubernetes

from ..servers import TOOLS, Process, free_port, listening, program, wait_for
from ..site import ROOT

pytestmark = pytest.mark.xdist_group("kubernetes")

PODS = "api/v1/namespaces/shop/pods"
APPS = "apis/apps/v1/namespaces/shop"


class Cluster(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.port = folder, free_port()
        self.url, self.authority = f"https://127.0.0.1:{self.port}", f"{folder}/apiserver.crt"

    def start(self):
        folder, key = self.folder, self.folder / "accounts.key"
        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        subprocess.run([program("openssl"), "genrsa", "-out", key], check=True, capture_output=True)
        (folder / "tokens").write_text("admin,admin,1,system:masters\n")
        self.run(
            f"etcd --data-dir={folder}/etcd --unsafe-no-fsync --listen-client-urls={clients} "
            f"--advertise-client-urls={clients} --listen-peer-urls={peers}"
        )
        self.run(
            f"kube-apiserver --etcd-servers={clients} --cert-dir={folder} --bind-address=127.0.0.1 "
            f"--secure-port={self.port} --advertise-address=127.0.0.1 --authorization-mode=RBAC "
            f"--token-auth-file={folder}/tokens --endpoint-reconciler-type=none "
            f"--service-account-key-file={key} --service-account-signing-key-file={key} "
            "--service-account-issuer=tests --disable-admission-plugins=ServiceAccount"
        ).until(lambda: listening(self.port) and self.call("GET", "readyz", check=False).ok)
        self.run(
            f"kube-controller-manager --kubeconfig={self.kubeconfig('admin')} --secure-port=0 "
            "--leader-elect=false --controllers=deployment,replicaset,statefulset"
        )
        self.call("POST", "api/v1/namespaces", {"metadata": {"name": "shop"}})
        for each in yaml.safe_load_all((ROOT / "docs/deploy/rbac.yml").read_text()):
            group = "api/v1" if each["apiVersion"] == "v1" else f"apis/{each['apiVersion']}"
            self.call("POST", f"{group}/namespaces/shop/{each['kind'].lower()}s", each)
        issued = self.call("POST", "api/v1/namespaces/shop/serviceaccounts/qrot/token", {})
        self.restricted = self.kubeconfig(issued.json()["status"]["token"])

    def run(self, command):
        name, *options = command.split()
        binary = program(name, TOOLS / "kubernetes/bin")
        return self.enter_context(Process([binary, *options], self.folder / f"{name}.log"))

    def kubeconfig(self, token):
        parts = {
            "cluster": {"server": self.url, "certificate-authority": self.authority},
            "user": {"token": token},
            "context": {"cluster": "tests", "user": "tests"},
        }
        config = {f"{kind}s": [{"name": "tests", kind: part}] for kind, part in parts.items()}
        path = self.folder / uuid.uuid4().hex
        path.write_text(json.dumps({"apiVersion": "v1", "current-context": "tests", **config}))
        return str(path)

    def call(self, method, path, body=None, check=True):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Authorization": "Bearer admin", "Content-Type": f"application/{kind}"}
        url = f"{self.url}/{path}"
        response = requests.request(method, url, json=body, headers=headers, verify=self.authority)
        assert response.ok or not check, response.text
        return response

    def pods(self, count):
        def staying():
            pods = self.call("GET", f"{PODS}?labelSelector=app={self.label}").json()["items"]
            names = [
                p["metadata"]["name"] for p in pods if "deletionTimestamp" not in p["metadata"]
            ]
            return len(names) == count and [names]

        return wait_for(staying)[0]

    def mark_running(self, pod, ready=True):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}]}
        self.call("PATCH", f"{PODS}/{pod}/status", {"status": status})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        cluster.start()
        yield cluster


@pytest.fixture
def workload(cluster):
    with ExitStack() as stack:

        def create(kind, replicas, name="worker", **more):
            cluster.label = uuid.uuid4().hex
            labels, path = {"app": cluster.label}, f"{APPS}/{kind.lower()}s"
            pod = {"nodeName": "node", "containers": [{"name": "worker", "image": "none"}]}
            spec = {
                "replicas": replicas,
                "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels}, "spec": pod},
                **({"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}),
                **more,
            }
            cluster.call("POST", path, {"metadata": {"name": name}, "spec": spec})
            stack.callback(cluster.call, "DELETE", f"{path}/{name}")
            for each in cluster.pods(replicas):
                cluster.mark_running(each)
            return Kubernetes(name, "shop", kind, cluster.restricted)

        yield create


def test_a_deployment_wakes_from_zero_and_its_pending_pods_count_as_unstarted(cluster, workload):
    scaler = workload("Deployment", 0)
    assert scaler.count() == 0
    scaler.scale(3, [])
    cluster.mark_running(cluster.pods(3)[0])
    assert (scaler.count(), scaler.unstarted()) == (3, 2)


def test_a_deployment_deletes_exactly_the_drained_pods(cluster, workload):
    scaler = workload("Deployment", 10)
    pods = cluster.pods(10)
    staying = [pods.pop(7), pods.pop(2)]
    scaler.scale(2, pods)
    assert set(cluster.pods(2)) == set(staying)
    scaler.scale(0, staying)
    assert cluster.pods(0) == []


def test_a_deployment_holds_when_kubernetes_would_choose_another_pod(cluster, workload):
    scaler = workload("Deployment", 2)
    busy, drained = cluster.pods(2)
    with pytest.raises(CannotShrink, match="not pods of worker"):
        scaler.scale(1, ["elsewhere"])
    cluster.mark_running(busy, ready=False)
    with pytest.raises(CannotShrink, match="not ready"):
        scaler.scale(1, [drained])
    cluster.mark_running(busy)
    restart = {"spec": {"template": {"metadata": {"annotations": {"restarted": "now"}}}}}
    cluster.call("PATCH", f"{APPS}/deployments/worker", restart)
    cluster.pods(3)
    with pytest.raises(CannotShrink, match="rollout"):
        scaler.scale(1, [drained])
    assert scaler.count() == 2


def test_a_stateful_set_deletes_in_the_order_that_the_scaler_predicts(cluster, workload):
    scaler = workload("StatefulSet", 11)
    order = scaler.removal_order(cluster.pods(11))
    scaler.scale(9, order[:2])
    assert set(cluster.pods(9)) == set(order[2:])


def test_a_stateful_set_that_does_not_start_at_zero_shows_its_unstarted_pods(cluster, workload):
    scaler = workload("StatefulSet", 2, ordinals={"start": 50})
    scaler.scale(4, [])
    cluster.pods(4)
    assert scaler.unstarted() == 2


def test_another_workloads_pod_that_matches_the_selector_does_not_hold_a_shrink(cluster, workload):
    scaler = workload("Deployment", 2)
    drained, staying = cluster.pods(2)
    spec = {"containers": [{"name": "migrate", "image": "none"}]}
    cluster.call(
        "POST", PODS, {"metadata": {"name": "job", "labels": {"app": cluster.label}}, "spec": spec}
    )
    assert scaler.unstarted() == 0
    scaler.scale(1, [drained])
    assert set(cluster.pods(2)) == {staying, "job"}


def test_the_time_limit_is_one_that_every_client_honours(workload, monkeypatch):
    scaler, limits = workload("Deployment", 0), []
    real = urllib3.PoolManager.request
    monkeypatch.setattr(
        urllib3.PoolManager, "request", lambda *a, **k: limits.append(k["timeout"]) or real(*a, **k)
    )
    scaler.count()
    assert [type(limit.total) for limit in limits] == [int]


def test_the_role_reaches_no_other_workload(workload):
    with pytest.raises(Exception, match="403"):
        workload("Deployment", 0, name="web").scale(1, [])


def test_a_tick_wakes_a_deployment(cluster, workload, deploy):
    workload("Deployment", 0)
    options = {"name": "worker", "namespace": "shop", "kubeconfig": cluster.restricted}
    scaler = {"BACKEND": "celery_qrot.scalers.kubernetes.Kubernetes", "OPTIONS": options}
    pool = {"SCALER": scaler, "MAX_CONCURRENCY": 12, "REPLICA_CONCURRENCY": 4}
    site = deploy({"POOLS": {"main": pool}})
    site.send(500, 1)
    site.beat()
    site.until(lambda status: status["replicas"] == 3, "main")
    assert len(cluster.pods(3)) == 3
