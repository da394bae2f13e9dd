"""The little that is needed of the autograd engine's own interface."""

from collections.abc import Callable
from typing import Any

import torch


def in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def shares_memory(gradient: torch.Tensor) -> bool:
    """Whether more than a gradient, and the tensor that it views, has its memory.

    For `x + weight[None]`, autograd gives the weight a view of the very gradient that goes on to x.
    """
    # Before PyTorch 2.8, only its builds for CUDA can tell.
    if not hasattr(torch._C, "_storage_Use_Count"):
        return True
    # Each count includes Python's own reference.
    holders = torch._C._storage_Use_Count(gradient.untyped_storage()._cdata) - 1
    base: Any = gradient._base
    return holders > 1 if base is None else holders > 2 or base._use_count() - 1 > 1


class _Queued:
    """A callback in the engine's hands. The engine drops it uncalled if the pass raises."""

    def __init__(self, on_call: Callable[[], None], on_drop: Callable[[], None] | None) -> None:
        self._on_call, self._on_drop = on_call, on_drop

    def __call__(self) -> None:
        self._on_drop = None
        self._on_call()

    def __del__(self) -> None:
        if self._on_drop is not None:
            self._on_drop()


class AfterBackward:
    """Runs a callback at the end of each backward pass during which it was asked to.

    If the pass raises, `on_failure` runs instead, as a finalizer: it must neither block nor raise.
    """

    def __init__(
        self, callback: Callable[[], None], on_failure: Callable[[], None] | None = None
    ) -> None:
        self._callback, self._on_failure = callback, on_failure
        self._asked_in = -1

    def ask(self, *_hook_arguments: object) -> None:
        task = torch._C._current_graph_task_id()
        if task not in (-1, self._asked_in):
            self._asked_in = task
            engine = torch.autograd.Variable._execution_engine
            engine.queue_callback(_Queued(self._run, self._on_failure))

    def _run(self) -> None:
        # A reentrant checkpoint runs a pass within a node of another, whose end is the real one.
        if node := torch._C._current_autograd_node():
            node.register_hook(self.ask)
        else:
            self._callback()
