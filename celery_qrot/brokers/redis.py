"""Redis and Valkey: a queue is one list for each priority, with its oldest message last."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import ceil
from typing import Any

from redis import Redis

from ..planning.backlog import READ_WHOLE, Lane, Message
from . import envelope
from .generic import Reader

# For one tick, shared among the lists that hold messages.
MOST_SECONDS = 0.4
MOST_BYTES = 24_000_000
MOST_CARRIED = 8000  # Sampled messages that earlier ticks hand on.
# For one list.
MOST_SECONDS_SAMPLING = 0.08
MOST_PUSHES_COUNTED = 100_000
LARGEST_BOOKMARK = 64_000
LARGEST_BATCH = 32  # Messages in one round trip, so that neither Redis nor memory is tied up.
GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass
class Progress:
    """What earlier ticks learned of one list."""

    length: int = 0
    newest: bytes | None = None
    sample: dict[int, Message] = field(default_factory=dict)
    windows_read: int = 0


class RedisReader(Reader):
    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        # kombu's own client adds the key prefix to only some commands.
        self._client = Redis(connection_pool=self.channel.pool)
        self._progress: dict[str, Progress] = {}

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

    def _catch_up(self, key: str, progress: Progress, share: float) -> int:
        """Count the messages taken since the last tick, by where its newest one now stands."""
        pipeline: Any = self._client.pipeline()
        pipeline.llen(key).lindex(key, 0)
        if progress.newest:
            pipeline.lpos(key, progress.newest, maxlen=MOST_PUSHES_COUNTED)
        length, newest, *found = pipeline.execute(raise_on_error=False)
        taken, carried = 0, {}
        if found == [None] and length <= MOST_PUSHES_COUNTED:
            taken = progress.length
        elif found and isinstance(found[0], int):
            taken = progress.length + found[0] - length
            if length > READ_WHOLE:
                latest = list(progress.sample.items())[-ceil(MOST_CARRIED * share) :]
                carried = {at - taken: each for at, each in latest if 0 <= at - taken < length}
        progress.length, progress.sample = length, carried
        progress.newest = newest if newest and len(newest) < LARGEST_BOOKMARK else None
        if newest:
            progress.sample[length - 1] = envelope.parse(newest)
        return max(0, taken)

    def _sample(self, key: str, progress: Progress, share: float) -> None:
        """Read pairs of messages until the list or the budget runs out."""
        seconds = MOST_SECONDS if progress.length <= READ_WHOLE else MOST_SECONDS_SAMPLING
        deadline = time.monotonic() + min(seconds, MOST_SECONDS * share)
        allowance, batch = MOST_BYTES * share, 1
        windows = _windows(progress)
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


def _windows(progress: Progress) -> Iterator[int]:
    """The head first, then an order that covers the list evenly wherever it is cut short.

    Like tasks come in runs, so many small windows estimate better than a few large ones.
    """
    yield 0
    if progress.length <= READ_WHOLE:
        yield from sorted(range(2, progress.length, 2), key=lambda at: at // 2 * GOLDEN_RATIO % 1)
        return
    for _ in range(READ_WHOLE):
        progress.windows_read += 1
        yield int(progress.windows_read * GOLDEN_RATIO % 1 * progress.length)
