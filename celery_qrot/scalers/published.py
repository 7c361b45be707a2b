"""For KEDA or an HPA: the count is only published, as `qrot_pool_desired_replicas`."""

from collections.abc import Sequence

from .base import ReplicaScaler


class Published(ReplicaScaler):
    delay = 90.0  # Prometheus scrapes each minute by default, and an HPA looks every 15 s.
    tolerance = 0.1

    def count(self) -> None:
        return None

    def scale(self, count: int, leaving: Sequence[str]) -> None:
        """The tick records the count, and the metrics view serves it."""

    def removal_order(self, replicas: Sequence[str]) -> None:
        return None
