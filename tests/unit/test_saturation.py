"""A backlog whose tasks queue for a service, whenever and at whatever size it finds the pool."""

import heapq
import random
from collections import deque

import pytest

from celery_qrot.planning.saturation import Pressure, Saturation, Window, update

MAXIMUM = 48


def sizes(serves, seconds, interval, first_size, starts_at, ticks=30, forks=1000):
    """The size after each tick. The service takes `serves` calls at a time, in turn.

    The pool grows by at most `forks` a second.
    """
    rng, state, size = random.Random(1), Saturation(), first_size
    now, in_line, in_service = starts_at, deque(), []
    grown_from = starts_at, 4
    for tick in range(1, ticks + 1):
        runs = []
        while True:
            live = min(size, int(grown_from[1] + forks * (now - grown_from[0])))
            in_line.extend([now] * (live - len(in_line) - len(in_service)))
            while in_line and len(in_service) < serves:
                ends = now + seconds * rng.uniform(0.9, 1.1)
                heapq.heappush(in_service, (ends, in_line.popleft()))
            if in_service[0][0] > tick * interval:
                break
            now, began = heapq.heappop(in_service)
            runs.append((now - began, 1))
        now, running = tick * interval, len(in_line) + len(in_service)
        grown_from = now, running
        state = update(state, Pressure(now, interval, {"call": runs}, running, size, MAXIMUM, True))
        yield (size := min(MAXIMUM, state.cap or MAXIMUM))


@pytest.mark.parametrize("first_size", [8, MAXIMUM])
@pytest.mark.parametrize("seconds", [0.1, 0.3])
@pytest.mark.parametrize("forks", [4, 10, 1000])
def test_a_pool_settles_near_the_knee_whenever_the_backlog_comes(seconds, first_size, forks):
    for tenth in range(20):
        settled = list(sizes(10, seconds, 2, first_size, tenth / 10, forks=forks))[20:]
        assert 10 <= min(settled) <= max(settled) <= 20, tenth


@pytest.mark.parametrize("short_runs", [0, 10])
def test_a_cap_is_lifted_once_long_tasks_have_taken_its_slots(short_runs):
    crowded = Window(15, seconds=2, totals={"call": (66, 30, 14)})
    state = Saturation(cap=15, previous=crowded, baseline=crowded)
    runs = {"call": [(0.3, short_runs)]} if short_runs else {}
    for now in range(2, 70, 2):
        state = update(state, Pressure(now, 2, runs, 15, state.cap or MAXIMUM, MAXIMUM, True))
    assert state.cap is None
