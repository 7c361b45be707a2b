"""What runs inside a prefork child: saying how long it took to start, and leaving cleanly."""

import atexit
import gc
import glob
import io
import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import resource_tracker, util
from typing import Any

import psutil
from billiard.process import current_process
from prometheus_client import multiprocess

# Messages to the main process, beside billiard's own.
STARTED, STAYING, LEAVING = "qrot started", "qrot staying", "qrot leaving"
HELPER_GRACE = 3.0

_forked_at = 0.0
_helpers: list[psutil.Process] = []  # Started while the child was set up, and not by a task.
predecessors: list[int] = []  # Children that have ended. The next one forked takes over the last.


class ExitMessage:
    """A child that unpickles this leaves if it can. It reads only between tasks, whereas a
    signal would not wait."""

    def __reduce__(self) -> tuple[Any, ...]:
        return leave_if_idle, ()


def after_fork(main_pid: int) -> None:
    global _forked_at
    if os.getppid() == main_pid:
        _forked_at = time.monotonic()
        # Inherited garbage and exit hooks are the main process's: they would close its files.
        gc.freeze()
        atexit._clear()


def take_over_metrics() -> None:
    """prometheus-client keeps files for each process id, and goes on from any that it finds."""
    if predecessors and (folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR")):
        old = f"_{predecessors[-1]}.db"
        for path in glob.glob(os.path.join(glob.escape(folder), f"*{old}")):
            new = f"{path.removesuffix(old)}_{os.getpid()}.db"
            if not os.path.exists(new):
                with suppress(OSError):
                    os.rename(path, new)


def note_ended(pid: int) -> None:
    if folder := os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
        with suppress(OSError):
            multiprocess.mark_process_dead(pid, folder)
        predecessors.append(pid)


def on_ready(**_: Any) -> None:
    if hasattr(getattr(current_process(), "_target", None), "outq"):  # Not the solo pool.
        _helpers[:] = _subprocesses()
        _tell(STARTED, time.monotonic() - _forked_at)


def leave_if_idle() -> tuple[()]:
    """Returns what billiard takes for no job."""
    if _has_busy_threads() or set(_subprocesses()) - set(_helpers):
        _tell(STAYING)
        return ()
    _tell(LEAVING)
    worker = current_process()._target
    handlers = worker.on_exit

    def on_exit(pid: int, code: int) -> None:
        # billiard ends with os._exit, which skips all that Python does on its way out.
        hooks = [atexit._run_exitfuncs, util._run_finalizers]  # type: ignore[attr-defined]
        _each([lambda: handlers(pid, code), *hooks, _flush, _stop_helpers])

    worker.on_exit = on_exit
    sys.exit(0)


def _tell(kind: str, *facts: float) -> None:
    current_process()._target.outq.put((kind, (os.getpid(), *facts)))


def _has_busy_threads() -> bool:
    """An executor's threads are not daemons, but have nothing to do while they wait for work."""
    frames, ours = sys._current_frames(), threading.current_thread()
    for thread in threading.enumerate():
        if frame := frames.get(thread.ident or 0):
            in_executor = frame.f_globals.get("__name__") == "concurrent.futures.thread"
            idle = in_executor and frame.f_code.co_name == "_worker"
            if thread is not ours and not thread.daemon and not idle:
                return True
    return False


def _subprocesses(recursive: bool = False) -> list[psutil.Process]:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # There is none, which spares reading the whole process table.
        return []
    alive, tracker = [], _idle_tracker()
    for process in psutil.Process().children(recursive):
        with suppress(psutil.Error):
            if process.pid != tracker and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def _idle_tracker() -> int | None:
    """Any multiprocessing lock starts a resource tracker, which ends with its parent. That is no
    loss unless it then unlinks shared memory."""
    if "multiprocessing.shared_memory" in sys.modules:
        return None
    return resource_tracker._resource_tracker._pid  # type: ignore[attr-defined]


def _flush() -> None:
    logging.shutdown()
    # Only what this child opened: inherited objects are frozen, and so not listed.
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    _each([each.flush for each in gc.get_objects() if type(each) in buffered])
    _each([stream.flush for stream in (sys.__stdout__, sys.__stderr__) if stream])


def _stop_helpers() -> None:
    helpers = _subprocesses(recursive=True)
    _each([helper.terminate for helper in helpers])
    _each([helper.kill for helper in psutil.wait_procs(helpers, HELPER_GRACE)[1]])


def _each(steps: Sequence[Callable[[], object]]) -> None:
    for step in steps:
        with suppress(Exception):
            step()
