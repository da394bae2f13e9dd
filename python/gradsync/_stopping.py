"""How all ranks come to stop at the same step."""

import os
import signal
import threading
import time

from gradsync import _collectives
from gradsync._job import Job, current

# The handlers that Python starts with. Any other is the script's own, or nohup's, and is kept.
_DEFAULT_HANDLERS: dict[signal.Signals, list[object]] = {
    signal.SIGHUP: [signal.SIG_DFL],
    signal.SIGTERM: [signal.SIG_DFL],
    # A shell starts its background jobs with SIGINT ignored.
    signal.SIGINT: [signal.default_int_handler, signal.SIG_DFL, signal.SIG_IGN],
}

# torchrun passes on a signal that its ranks may have got too. That is no second Ctrl-C.
_ECHO_SECONDS = 1

# When each signal first came. A signal is meant for the process, so this outlasts a job.
_caught_at: dict[signal.Signals, float] = {}


def _catch(number: signal.Signals) -> None:
    """Makes the signal a request to stop. A second SIGINT has its usual effect."""
    previous = signal.getsignal(number)
    if previous not in _DEFAULT_HANDLERS[number]:
        return
    listener = os.getpid()

    def record(_number: int, _frame: object) -> None:
        now = time.monotonic()
        is_repeated = now - _caught_at.setdefault(number, now) > _ECHO_SECONDS
        # A forked child inherits this handler, but polls nothing.
        if os.getpid() != listener or (number == signal.SIGINT and is_repeated):
            signal.signal(number, previous)
            signal.raise_signal(number)

    signal.signal(number, record)


class Stopping:
    """Whether this rank wants to stop, and what the ranks have agreed."""

    def __init__(self) -> None:
        self.is_polled = False
        # Set, on all ranks alike, if stop requests travelled with gradients since the last poll.
        self.agreed: bool | None = None
        self.stopped = False

    def wants_to_stop(self, job: Job) -> bool:
        return self.is_polled and (job.native.stop_requested() or bool(_caught_at))

    def listen(self, job: Job) -> None:
        self.is_polled = True
        # A script that is only being timed must not save a model of a few steps over a real one.
        trains = not job.launched or job.native.task == "TASK_TRAIN"
        if trains and threading.current_thread() is threading.main_thread():
            for number in _DEFAULT_HANDLERS:
                _catch(number)


def should_stop() -> bool:
    """Whether to save and exit: true on all ranks at the same call, which all must make.

    From the first call on, SIGTERM, SIGINT or SIGHUP to any process of the job makes it true
    instead of ending the script. A second Ctrl-C still ends the script.
    """
    job = current()
    stopping = job.part(Stopping)
    if not stopping.is_polled:
        stopping.listen(job)
        stopping.agreed = None
    agreed, stopping.agreed = stopping.agreed, None
    if agreed is None:
        agreed = _collectives.sum(int(stopping.wants_to_stop(job))) > 0
    if agreed and not stopping.stopped:
        stopping.stopped = True
        job.describe(stopped=True)
    return stopping.stopped
