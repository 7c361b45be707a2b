"""An Amazon ECS service's desired count, with scale-in protection for the tasks that stay."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import Any

from .base import TIMEOUT, CannotShrink, ReplicaScaler, require

PROTECTION_MINUTES = 5  # Short, because protection also holds up deployments.


class ECS(ReplicaScaler):
    def __init__(self, cluster: str, service: str, **client_options: Any) -> None:
        boto3 = require("boto3", extra="ecs")
        limits = require("botocore.config", extra="ecs").Config(
            connect_timeout=TIMEOUT,
            read_timeout=TIMEOUT,
            retries={"mode": "adaptive", "total_max_attempts": 2},  # Slows down when throttled.
        )
        self._ecs = boto3.Session().client("ecs", config=limits, **client_options)
        self._cluster, self._service = cluster, service

    def count(self) -> int:
        return self._describe()["desiredCount"]

    def unstarted(self) -> int:
        service = self._describe()
        return service["desiredCount"] - service["runningCount"] - service["pendingCount"]

    def scale(self, count: int, leaving: Sequence[str]) -> None:
        if leaving and count:
            self._refuse_if_rebalancing()
        if leaving:
            self._protect_all_but({name.partition(".")[0] for name in leaving})
        self._ecs.update_service(cluster=self._cluster, service=self._service, desiredCount=count)

    def _refuse_if_rebalancing(self) -> None:
        """A shrink can leave zones uneven, and ECS then stops tasks once their protection ends."""
        if self._describe().get("availabilityZoneRebalancing") == "ENABLED":
            raise CannotShrink(
                "ECS would then stop busy tasks to even out its zones; "
                "set the service's availabilityZoneRebalancing to DISABLED"
            )

    def _protect_all_but(self, leaving: set[str]) -> None:
        if len(self._describe()["deployments"]) > 1:
            raise CannotShrink("a deployment is under way")
        goes = {task["taskArn"]: bool(leaving & _host_names(task)) for task in self._tasks()}
        if sum(goes.values()) != len(leaving):
            raise CannotShrink(
                "workers cannot be matched to ECS tasks; set QROT_REPLICA to the task id"
            )
        for protect, expiry in ((True, {"expiresInMinutes": PROTECTION_MINUTES}), (False, {})):
            for tasks in batched((arn for arn in goes if goes[arn] != protect), 10, strict=False):
                reply = self._ecs.update_task_protection(
                    cluster=self._cluster, tasks=[*tasks], protectionEnabled=protect, **expiry
                )
                if reply.get("failures"):
                    raise CannotShrink(
                        f"ECS refused task protection: {reply['failures'][0]['reason']}"
                    )

    def _tasks(self) -> Iterator[dict[str, Any]]:
        pages = self._ecs.get_paginator("list_tasks")
        for page in pages.paginate(cluster=self._cluster, serviceName=self._service):
            if arns := page["taskArns"]:  # At most 100, which is also what one call describes.
                yield from self._ecs.describe_tasks(cluster=self._cluster, tasks=arns)["tasks"]

    def _describe(self) -> dict[str, Any]:
        found = self._ecs.describe_services(cluster=self._cluster, services=[self._service])
        if not found["services"]:
            raise LookupError(f"cluster {self._cluster} has no service {self._service}")
        return found["services"][0]


def _host_names(task: dict[str, Any]) -> set[str]:
    """A container is named after its address in awsvpc mode, and after its id in bridge mode."""
    details = (detail for each in task.get("attachments", ()) for detail in each["details"])
    return {
        task["taskArn"].rpartition("/")[2],
        *(c["runtimeId"][:12] for c in task.get("containers", ()) if "runtimeId" in c),
        *(
            "ip-" + d["value"].replace(".", "-")
            for d in details
            if d["name"] == "privateIPv4Address"
        ),
    }
