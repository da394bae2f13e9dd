"""Overlap into the next forward: each parameter is updated just before its next use."""

import contextlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gradsync._keys import Pending
from gradsync.torch import _guards
from gradsync.torch._gradients import ParameterEntry
from gradsync.torch._registry import Registry
from gradsync.torch._steps import Steps


@dataclass(frozen=True)
class _Update:
    entry: ParameterEntry
    parameter: Tensor
    gradient: Tensor
    pending: Pending | None
    group: int


def can_defer(kind: type[Optimizer]) -> bool:
    """PyTorch's own optimizers treat each parameter by itself. Others may not."""
    return kind.__module__.startswith("torch.optim.")


class DeferredUpdates:
    """One optimizer's updates that are waiting for their means, or for their parameters' use.

    A stand-in makes them. It shares the optimizer's state, but does not keep the optimizer alive.
    """

    def __init__(self, kind: type[Optimizer], registry: Registry, steps: Steps) -> None:
        self._kind = kind
        self._registry = registry
        self._steps = steps
        self._due: dict[int, _Update] = {}  # By the ids of their parameters.
        self._gradients: dict[int, Tensor] = {}  # Those parameters, by their gradients' ids.
        self._attributes: dict[str, Any] = {}
        self._settings: list[dict[str, Any]] = []

    def defer(self, attributes: dict[str, Any]) -> Optimizer:
        """Takes on the step of the optimizer with these attributes, and returns an idle stand-in.

        The gradients stay where they are. To read or change one applies its update first.
        """
        self.flush()
        self._attributes = attributes
        groups = attributes["param_groups"]
        # A scheduler is about to change these, some of them in place.
        self._settings = [
            {key: it.clone() if isinstance(it, Tensor) else it for key, it in group.items()}
            for group in groups
        ]
        for index, group in enumerate(groups):
            for entry in self._registry.entries_of(map(id, group["params"])):
                parameter, gradient = entry.parameter, entry.gradient
                if parameter is None or gradient is None:
                    continue
                self._due[id(parameter)] = _Update(entry, parameter, gradient, entry.take(), index)
                self._gradients[id(gradient)] = parameter
                entry.update_is_due = True
                _guards.guard(parameter, self._before_use)
                _guards.guard(gradient, self._before_use)
        idle = self._stand_in([])
        self._forget_if_done()
        return idle

    def replace_gradients(self) -> None:
        """Gives zeros in place of the gradients that updates still need, which saves the wait."""
        with _guards.bypassed():
            for update in self._due.values():
                if update.parameter.grad is update.gradient:
                    update.parameter.grad = torch.zeros_like(update.gradient)
                    update.entry.remember_gradient()

    def flush(self, *_hook_arguments: object) -> None:
        if self._due:
            self._apply(list(self._due.values()))

    def _stand_in(self, groups: list[dict[str, Any]]) -> Optimizer:
        optimizer = object.__new__(self._kind)
        vars(optimizer).update(self._attributes, param_groups=groups)
        return optimizer

    def _forget_if_done(self) -> None:
        """The attributes refer back to this, and the cycle would outlive the optimizer."""
        if not self._due:
            self._attributes, self._settings = {}, []

    def _before_use(self, tensor: Tensor) -> None:
        parameter = self._gradients.get(id(tensor), tensor)
        # One call for all means that have arrived is cheaper, and uses time otherwise spent idle.
        self._apply_arrived()
        if update := self._due.get(id(parameter)):
            assert update.pending is not None
            update.pending.wait()
            self._apply_arrived()

    def _apply_arrived(self) -> None:
        self._apply([it for it in self._due.values() if it.pending is None or it.pending.done()])

    def _apply(self, updates: list[_Update]) -> None:
        if not updates:
            return
        for update in updates:
            if update.pending is not None:
                update.pending.wait()
        groups: list[dict[str, Any]] = [settings | {"params": []} for settings in self._settings]
        with contextlib.ExitStack() as restore:
            for update in updates:
                parameter = update.parameter
                del self._due[id(parameter)], self._gradients[id(update.gradient)]
                update.entry.update_is_due = False
                _guards.unguard(parameter, self._before_use)
                _guards.unguard(update.gradient, self._before_use)
                groups[update.group]["params"].append(parameter)
                restore.callback(setattr, parameter, "grad", parameter.grad)
                parameter.grad = update.gradient
            stand_in = self._stand_in([group for group in groups if group["params"]])
            self._forget_if_done()
            # It may be in the middle of any forward pass, even one that torch.jit.trace records.
            if tracer := torch._C._get_tracing_state():
                set_tracer = torch._C._set_tracing_state  # type: ignore[attr-defined]
                restore.callback(set_tracer, tracer)
                set_tracer(None)
            with (
                torch.inference_mode(False),
                torch.autocast(updates[0].gradient.device.type, enabled=False),
                _guards.bypassed(),
                self._steps.updating(),
            ):
                # The hooks around it ran when the script called it.
                self._kind.step.__wrapped__(stand_in)  # type: ignore[attr-defined]
                for update in updates:
                    update.entry.note_update()
