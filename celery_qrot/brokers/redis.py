"""Redis and Valkey: a queue is one list for each priority, with its oldest message last."""

import random
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from math import ceil
from typing import Any

from pydantic_core import from_json
from redis import Redis, ResponseError

from ..planning.backlog import READ_WHOLE, Lane, Message
from . import envelope
from .generic import Reader

# For one tick, shared among the lists that hold messages.
MOST_SECONDS = 0.4
MOST_BYTES = 24_000_000
MOST_CARRIED = 8000  # Sampled messages that earlier ticks hand on.
MOST_SECONDS_COLD = 1.0  # For long lists that nothing is known of yet.
MOST_ABANDONED = 1000
# For one list.
MOST_SECONDS_SAMPLING = 0.08
COLD_WINDOWS = 4000
MOST_PUSHES_COUNTED = 100_000
LARGEST_BOOKMARK = 64_000
LARGEST_BATCH = 32  # Messages in one round trip, so that neither Redis nor memory is tied up.
GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass
class Progress:
    """What earlier ticks learned of one list."""

    length: int = 0
    newest: bytes | None = None
    sampled: bool = False  # Thoroughly, once.
    sample: dict[int, Message] = field(default_factory=dict)
    # It starts anywhere, so that each run from cron reads other windows.
    windows_read: int = field(default_factory=lambda: random.randrange(1_000_000))


class RedisReader(Reader):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        # kombu's own client adds the key prefix to only some commands.
        self._client = Redis(connection_pool=self.channel.pool)
        self._progress: dict[str, Progress] = {}
        self._has_lpos = True

    @staticmethod
    def time_limits(connection: Any, seconds: float) -> dict[str, Any]:
        return {"socket_timeout": seconds, "socket_connect_timeout": seconds}

    def read(self, queues: Sequence[str]) -> list[Lane]:
        channel = self.channel
        lists = {
            # The separator and steps are options, and only this method knows how they combine.
            channel.global_keyprefix + channel._q_for_pri(queue, step): (queue, step)
            for queue in queues
            for step in channel.priority_steps
        }
        pipeline = self._client.pipeline(transaction=False)
        for key in lists:
            pipeline.llen(key)
        filled = [key for key, length in zip(lists, pipeline.execute(), strict=True) if length]
        self._progress = {key: self._progress.get(key) or Progress() for key in filled}
        lanes = []
        for key, progress in self._progress.items():
            taken = self._catch_up(key, progress, share=1 / len(filled))
            self._sample(key, progress, share=1 / len(filled))
            queue, priority = lists[key]
            lanes.append(Lane(queue, progress.length, priority, taken, dict(progress.sample)))
        return lanes

    def abandoned(self, queues: Collection[str]) -> dict[str, list[Message]]:
        channel, found = self.channel, defaultdict(list)
        prefix, allowance = channel.global_keyprefix, MOST_BYTES
        index: Any = self._client.zrange(
            prefix + channel.unacked_index_key, 0, MOST_ABANDONED - 1, withscores=True
        )
        queues_for = cache(lambda *route: set(channel._lookup(*route)) & set(queues))
        while index and allowance > 0:
            batch, index = dict(index[:LARGEST_BATCH]), index[LARGEST_BATCH:]
            stored: Any = self._client.hmget(prefix + channel.unacked_key, list(batch))
            for taken_at, raw in zip(batch.values(), stored, strict=True):
                allowance -= len(raw or b"")
                with suppress(ValueError, TypeError):
                    payload, *route = from_json(raw)
                    message = envelope.read(payload)
                    due = max(taken_at + channel.visibility_timeout, message.eta or 0)
                    for queue in queues_for(*route):
                        found[queue].append(message._replace(eta=due))
        return found

    def _catch_up(self, key: str, progress: Progress, share: float) -> int | None:
        """Count the messages taken since the last tick, by where its newest one now stands."""
        pipeline: Any = self._client.pipeline()
        pipeline.llen(key).lindex(key, 0)
        if progress.newest and self._has_lpos:
            pipeline.lpos(key, progress.newest, maxlen=MOST_PUSHES_COUNTED)
        try:
            length, newest, *found = pipeline.execute(raise_on_error=False)
        except ResponseError:
            if not (progress.newest and self._has_lpos):
                raise
            self._has_lpos = False  # Redis before 6.0.6, or an ACL.
            return self._catch_up(key, progress, share)
        taken: int | None = None
        carried = {}
        if found == [None] and length <= MOST_PUSHES_COUNTED:
            taken = progress.length
        elif found and isinstance(found[0], int):
            taken = gone = max(0, progress.length + found[0] - length)
            if length > READ_WHOLE:
                latest = list(progress.sample.items())[-ceil(MOST_CARRIED * share) :]
                carried = {at - gone: each for at, each in latest if 0 <= at - gone < length}
        progress.length, progress.sample = length, carried
        progress.newest = newest if newest and len(newest) < LARGEST_BOOKMARK else None
        if newest:
            progress.sample[length - 1] = envelope.parse(newest)
        return taken

    def _sample(self, key: str, progress: Progress, share: float) -> None:
        """Read pairs of messages until the list or the budget runs out."""
        seconds, count = MOST_SECONDS * share, READ_WHOLE
        if progress.length > 10 * READ_WHOLE and not progress.sampled:
            seconds, count = MOST_SECONDS_COLD * share, COLD_WINDOWS
        elif progress.length > READ_WHOLE:
            seconds = min(seconds, MOST_SECONDS_SAMPLING)
        deadline, progress.sampled = (
            time.monotonic() + seconds,
            count == COLD_WINDOWS or progress.sampled,
        )
        allowance, batch = MOST_BYTES * share, 1
        windows = _windows(progress, count)
        while starts := list(islice(windows, batch)):
            pipeline = self._client.pipeline(transaction=False)
            for start in starts:
                pipeline.lrange(key, -start - 2, -start - 1)
            largest = 1
            for start, pair in zip(starts, pipeline.execute(), strict=True):
                for position, raw in enumerate(reversed(pair), start):
                    if position < progress.length:
                        progress.sample[position] = envelope.parse(raw)
                    allowance -= len(raw)
                    largest = max(largest, len(raw))
            batch = min(2 * batch, LARGEST_BATCH // 2, int(allowance / largest / 2))
            if batch <= 0 or time.monotonic() > deadline:
                return


def _windows(progress: Progress, count: int) -> Iterator[int]:
    """The head first, then an order that covers the list evenly wherever it is cut short.

    Like tasks come in runs, so many small windows estimate better than a few large ones.
    """
    yield 0
    if progress.length <= READ_WHOLE:
        yield from sorted(range(2, progress.length, 2), key=lambda at: at // 2 * GOLDEN_RATIO % 1)
        return
    for _ in range(count):
        progress.windows_read += 1
        yield int(progress.windows_read * GOLDEN_RATIO % 1 * progress.length)
