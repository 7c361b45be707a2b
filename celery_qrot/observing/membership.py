"""Sorting workers into pools, so that work is counted once however queues overlap."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from .. import config as settings
from ..config import Config, is_pattern, matches
from ..text import LONGEST_NAME, digest, printable
from ..worker.report import Report
from .cluster import App

FOUND = settings.Pool()


@dataclass
class PoolMembers:
    name: str
    queues: list[str]  # Those that any of its workers may serve.
    settings: settings.Pool
    workers: list[Report] = field(default_factory=list)
    own_queues: dict[str, str] = field(default_factory=dict)  # Each one's only worker.
    shares: dict[str, float] = field(default_factory=dict)  # Its part of each queue's work.

    @property
    def found(self) -> bool:
        return self.settings is FOUND

    @property
    def max_slots(self) -> float:
        most = self.settings.max_concurrency
        if self.settings.scaler:
            return most or 0
        return min(most or float("inf"), sum(worker.ceiling for worker in self.workers))


def group(
    config: Config, app: App, reports: Sequence[Report], remembered: Mapping[str, Sequence[str]]
) -> list[PoolMembers]:
    """`remembered` has the queues of pools that are still watched, with or without workers."""
    pools = {
        name: PoolMembers(name, _named_queues(pool, app, remembered.get(name, ())), pool)
        for name, pool in config.pools.items()
    }
    consumers = Counter(queue for report in reports for queue in report.queues)
    for report in (each for each in reports if each.queues):
        sole = {q for q in report.queues if consumers[q] == 1 and q not in app.known_queues}
        own = {queue for queue in sole if _names_a_host(queue, report)}
        if len(own) == len(report.queues) or _name(report.queues) in remembered:
            own = set()
        shared = [queue for queue in report.queues if queue not in own]
        if name := _named_pool(config, report.queues) or _named_pool(config, shared):
            pool = pools[name]
            own = (own | sole) - pool.settings.queues.keys()
            pool.queues = sorted({*pool.queues, *report.queues} - own)
        elif is_foreign(report, app):
            continue
        else:
            pool = _found(pools, shared)
        pool.workers.append(report)
        pool.own_queues |= dict.fromkeys(filter(None, (*own, report.direct_queue)), report.name)
    for name, queues in remembered.items():
        if queues and name == _name(queues) and not _named_pool(config, queues):
            _found(pools, queues)
    if not pools:
        _found(pools, [app.default_queue])
    _divide_queues(pools.values())
    return sorted(pools.values(), key=lambda pool: pool.name)


def is_foreign(report: Report, app: App) -> bool:
    """Whether it belongs to another project on the same broker. One project's hosts may name
    their database differently, so that alone does not decide."""
    if not report.project or report.project == app.project:
        return False
    on_our_queues = any(queue in app.known_queues for queue in report.queues)
    return report.project.app != app.project.app or report.dry_run or not on_our_queues


def covers(patterns: Collection[str], queues: Collection[str]) -> bool:
    """Whether the patterns match all of these queues, and name none besides."""
    named_are_there = all(name in queues or is_pattern(name) for name in patterns)
    return named_are_there and all(any(matches(q, p) for p in patterns) for q in queues)


def _named_pool(config: Config, queues: Collection[str]) -> str | None:
    fitting = (name for name, pool in config.pools.items() if covers(pool.queues, queues))
    return min(fitting, key=lambda n: sum(map(is_pattern, config.pools[n].queues)), default=None)


def _named_queues(pool: settings.Pool, app: App, remembered: Sequence[str]) -> list[str]:
    patterns = [name for name in pool.queues if is_pattern(name)]
    seen = {q for q in (*app.known_queues, *remembered) if any(matches(q, p) for p in patterns)}
    return sorted(seen.union(pool.queues).difference(patterns))


def _names_a_host(queue: str, report: Report) -> bool:
    """Such as host-17, or one that is built around its worker's name."""
    name, _, host = report.node.partition("@")
    words = re.split(r"[\W_]+", queue)
    has_id = any(character.isdigit() for character in queue)
    has_host = any(each and each in queue for each in (host.partition(".")[0], report.replica))
    return has_id or has_host or (name in words[1:] and name != "celery")


def _found(pools: dict[str, PoolMembers], queues: Sequence[str]) -> PoolMembers:
    name = _name(queues)
    if name in pools and not pools[name].found:
        name = _name([*queues, "(found)"])  # A named pool has taken its name.
    return pools.setdefault(name, PoolMembers(name, list(queues), FOUND))


def _divide_queues(pools: Collection[PoolMembers]) -> None:
    servers = defaultdict(list)
    for pool in pools:
        for queue in pool.queues:
            servers[queue].append((pool, pool.max_slots))
    for queue, sizes in servers.items():
        total = sum(size for _, size in sizes)
        for pool, size in sizes:
            pool.shares[queue] = size / total if total else 1 / len(sizes)


def _name(queues: Sequence[str]) -> str:
    name = "+".join(queues)
    if len(name) > LONGEST_NAME:
        name = f"{name[: LONGEST_NAME - 9]}~{digest(name)[:8]}"
    return printable(name)
