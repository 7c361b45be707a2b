"""A Deployment or StatefulSet, through its scale subresource."""

from collections.abc import Sequence
from typing import Any

from .base import TIMEOUT, CannotShrink, ReplicaScaler, highest_number_first, require

KINDS = {"Deployment": "deployment", "StatefulSet": "stateful_set"}
DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
COST_PATH = "/metadata/annotations/" + DELETION_COST.replace("/", "~1")


class Kubernetes(ReplicaScaler):
    def __init__(
        self, name: str, namespace: str, kind: str = "Deployment", kubeconfig: str | None = None
    ) -> None:
        if kind not in KINDS:
            raise ValueError(f"kind must be {' or '.join(KINDS)}")
        kubernetes = require("kubernetes", extra="kubernetes")
        settings = kubernetes.client.Configuration()
        if kubeconfig:
            kubernetes.config.load_kube_config(kubeconfig, client_configuration=settings)
        else:
            kubernetes.config.load_incluster_config(client_configuration=settings)
        settings.retries = 1  # urllib3 waits as long as a 429 asks.
        client = kubernetes.client.ApiClient(settings)
        self._apps = kubernetes.client.AppsV1Api(client)
        self._core = kubernetes.client.CoreV1Api(client)
        self._name, self._namespace, self._kind = name, namespace, kind

    def count(self) -> int:
        return self._call("read").spec.replicas or 0  # Zero is left out.

    def scale(self, count: int, leaving: Sequence[str]) -> None:
        if leaving and self._kind == "Deployment":
            self._mark_for_deletion(leaving)
        self._call("patch", [_add("/spec/replicas", count)])

    def removal_order(self, replicas: Sequence[str]) -> Sequence[str]:
        if self._kind == "StatefulSet":
            return highest_number_first(replicas, f"{self._name}-")
        return replicas

    def unstarted(self) -> int:
        pods = self._pods()
        if self._kind == "StatefulSet":
            return _unstarted_ordinals(pods, self.count())
        return sum(map(_pending, pods)) if len(_revisions(pods)) == 1 else 0

    def _mark_for_deletion(self, leaving: Sequence[str]) -> None:
        """A ReplicaSet deletes unready pods first, then those with the lowest deletion cost."""
        pods = self._pods()
        if not set(leaving) <= {pod.metadata.name for pod in pods}:
            raise CannotShrink(f"some workers' host names are not pods of {self._name}")
        if len(_revisions(pods)) > 1:
            raise CannotShrink("a rollout is under way")
        if any(pod.metadata.name not in leaving and not _ready(pod) for pod in pods):
            raise CannotShrink("a pod that is not ready would be deleted first")
        for pod in pods:
            name, annotations = pod.metadata.name, pod.metadata.annotations
            cost = "-1" if name in leaving else "0"
            if (annotations or {}).get(DELETION_COST, "0") != cost:
                patch = [] if annotations else [_add("/metadata/annotations", {})]
                self._core.patch_namespaced_pod(
                    name, self._namespace, [*patch, _add(COST_PATH, cost)], _request_timeout=TIMEOUT
                )

    def _pods(self) -> list[Any]:
        selector = self._call("read").status.selector
        found = self._core.list_namespaced_pod(
            self._namespace, label_selector=selector, _request_timeout=TIMEOUT
        )
        ended = ("Succeeded", "Failed")
        return [
            p
            for p in found.items
            if not p.metadata.deletion_timestamp and p.status.phase not in ended and self._owns(p)
        ]

    def _owns(self, pod: Any) -> bool:
        """Another workload's pods may match our selector."""
        ours = "StatefulSet", self._name
        if self._kind == "Deployment":
            ours = "ReplicaSet", f"{self._name}-{pod.metadata.labels.get('pod-template-hash')}"
        return any((o.kind, o.name) == ours for o in pod.metadata.owner_references or ())

    def _call(self, verb: str, *body: Any) -> Any:
        method = getattr(self._apps, f"{verb}_namespaced_{KINDS[self._kind]}_scale")
        return method(self._name, self._namespace, *body, _request_timeout=TIMEOUT)


def _add(path: str, value: Any) -> dict[str, Any]:
    return {"op": "add", "path": path, "value": value}


def _unstarted_ordinals(pods: Sequence[Any], count: int) -> int:
    """Unstarted pods go first only if they have the highest ordinals."""
    ordinals = {int(pod.metadata.name.rpartition("-")[2]): pod for pod in pods}
    # `ordinals.start` is not in the scale subresource, but shows once every pod exists.
    first = min(ordinals) if len(ordinals) == count > 0 else 0
    started = sorted(number for number, pod in ordinals.items() if not _pending(pod))
    return count - len(started) if started == [*range(first, first + len(started))] else 0


def _pending(pod: Any) -> bool:
    return pod.status.phase == "Pending"


def _ready(pod: Any) -> bool:
    return any(c.type == "Ready" and c.status == "True" for c in pod.status.conditions or ())


def _revisions(pods: Sequence[Any]) -> set[str]:
    return {pod.metadata.labels.get("pod-template-hash") for pod in pods}
