"""Races with recycled children that live tests reach only now and then."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from celery.concurrency.asynpool import WORKER_UP

from celery_qrot.worker.pools import PreforkResizer


@pytest.fixture
def resizer(monkeypatch):
    """Two busy children, of which the one on pipe 11 is retiring."""
    monkeypatch.setattr("celery_qrot.worker.pools.Forker", Mock())
    children = {fd: Mock(inqW_fd=fd, _identity=[fd]) for fd in (10, 11)}
    pool = SimpleNamespace(
        _pool=list(children.values()),
        _processes=2,
        _track_child_process=Mock(),
        _cache={
            fd: Mock(_write_to=child, _scheduled_for=child, _time_accepted=fd)
            for fd, child in children.items()
        },
        _all_inqueues={10, 11},
        _busy_workers={10, 11},
        _fileno_to_inq=children,
        outbound_buffer=[],
        _result_handler=SimpleNamespace(state_handlers={WORKER_UP: None}),
    )
    resizer = PreforkResizer(Mock(pool=Mock(_pool=pool), semaphore=Mock(_waiting=[])))
    resizer.move_to(1, 1)
    assert pool._all_inqueues == {10}
    return resizer


def test_the_closed_pipe_of_a_retiring_child_that_died_is_never_fed_again(resizer):
    del resizer.pool._fileno_to_inq[11]  # As on_inqueue_close does, leaving the child in _pool.
    resizer.move_to(2, 2)
    assert resizer.pool._all_inqueues == {10}


def test_a_job_that_was_put_back_does_not_make_a_child_busy_for_ever(resizer):
    resizer.pool.outbound_buffer.append(resizer.pool._cache[11])
    resizer.move_to(2, 2)
    assert resizer.pool._all_inqueues - resizer.pool._busy_workers == {11}
