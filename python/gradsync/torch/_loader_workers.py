"""Keeps a DataLoader's workers alive through a signal that is sent to every process.

PyTorch lets such a signal kill them, and then raises in the script, which never gets to save.
"""

import multiprocessing

from torch.utils.data._utils import signal_handling

from gradsync import _native


def shield_loader_workers() -> None:
    """From now on, only its parent's SIGTERM ends a worker. It still exits when its parent does."""
    # PyTorch has no public hook that runs in the workers of every loader. Each calls this first.
    name = "_set_worker_signal_handlers"
    set_handlers = getattr(signal_handling, name, None)
    if set_handlers is None:
        return

    def set_handlers_and_shield() -> None:
        set_handlers()
        parent = multiprocessing.parent_process()
        if parent is not None and parent.pid is not None:
            _native.leave_stop_signals_to(parent.pid)

    setattr(signal_handling, name, set_handlers_and_shield)
