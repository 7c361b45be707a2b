"""Sorting workers into pools, so that work is counted once however queues overlap."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .. import conf
from ..text import LONGEST_NAME, digest, printable
from ..worker.report import Report
from .state import PoolState

REMEMBERED_FOR = 3600  # A pool that was found, not configured, outlives its workers this long.


@dataclass
class Group:
    name: str
    queues: list[str]
    settings: conf.Pool
    members: list[Report] = field(default_factory=list)
    outsiders: list[Report] = field(default_factory=list)  # In no pool, but on its queues.
    shares: dict[str, float] = field(default_factory=dict)  # Its part of each queue's work.

    @property
    def strength(self) -> float:
        most = self.settings.max_concurrency
        if self.settings.scaler:
            return most or 0
        return min(most or float("inf"), sum(worker.ceiling for worker in self.members))


def group(
    config: conf.Config,
    reports: Sequence[Report],
    states: Mapping[str, PoolState],
    default_queue: str,
    now: float,
) -> list[Group]:
    if config.pools:
        groups = [Group(name, sorted(pool.queues), pool) for name, pool in config.pools.items()]
    else:
        found = _queue_sets(reports, states, now) or {(default_queue,)}
        groups = [Group(_name(queues), list(queues), conf.Pool()) for queues in sorted(found)]
    by_queues = {tuple(each.queues): each for each in groups}
    by_queue = defaultdict(list)
    for each in groups:
        for queue in each.queues:
            by_queue[queue].append(each)
    for report in reports:
        if own := by_queues.get(tuple(report.queues)):
            own.members.append(report)
            continue
        for each in groups:
            if not set(each.queues).isdisjoint(report.queues):
                each.outsiders.append(report)
    for queue, servers in by_queue.items():
        total = sum(each.strength for each in servers)
        for each in servers:
            each.shares[queue] = each.strength / total if total else 1 / len(servers)
    return groups


def _queue_sets(
    reports: Sequence[Report], states: Mapping[str, PoolState], now: float
) -> set[tuple[str, ...]]:
    remembered = (
        tuple(state.queues)
        for name, state in states.items()
        if now - state.active_at < REMEMBERED_FOR and name == _name(state.queues)
    )
    return {*(tuple(report.queues) for report in reports), *remembered} - {()}


def _name(queues: Sequence[str]) -> str:
    name = "+".join(queues)
    if len(name) > LONGEST_NAME:
        name = f"{name[: LONGEST_NAME - 9]}~{digest(name)[:8]}"
    return printable(name)
