"""A race that live tests reach only now and then."""

from types import SimpleNamespace
from unittest.mock import Mock

from celery_qrot.worker.pools import PreforkResizer


def test_the_closed_pipe_of_a_retiring_child_that_died_is_never_fed_again():
    children = {fd: Mock(inqW_fd=fd) for fd in (10, 11)}
    jobs = {
        fd: Mock(_write_to=c, _scheduled_for=c, _time_accepted=fd) for fd, c in children.items()
    }
    pool = SimpleNamespace(
        _pool=list(children.values()),
        _processes=2,
        _cache=jobs,
        _all_inqueues={10, 11},
        _busy_workers={10, 11},
        _fileno_to_inq=children,
    )
    resizer = PreforkResizer(Mock(pool=Mock(_pool=pool), semaphore=Mock(_waiting=[])))
    resizer.move_to(1)
    assert pool._all_inqueues == {10}
    del pool._fileno_to_inq[11]  # As Celery's on_inqueue_close does, leaving the child in _pool.
    resizer.move_to(2)
    assert pool._all_inqueues == {10}
