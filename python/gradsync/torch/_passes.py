"""Follows each backward pass through autograd's hooks, and sends its gradients as they come."""

from functools import partial

import torch
from torch import Tensor

from gradsync._native import Error
from gradsync.torch import _guards
from gradsync.torch._autograd import AfterBackward, shares_memory
from gradsync.torch._critical_section import CriticalSection
from gradsync.torch._gradients import ParameterEntry
from gradsync.torch._order import changed_in_flight
from gradsync.torch._registry import Registry
from gradsync.torch._rounds import Rounds
from gradsync.torch._status import Phase


class Passes:
    """Opens a round with a pass's first gradient, and sums the ranks' statuses at its end."""

    def __init__(self, registry: Registry, rounds: Rounds, section: CriticalSection) -> None:
        self._registry, self._rounds, self._section = registry, rounds, section
        self._after_backward = AfterBackward(self._on_pass_end, self._on_pass_failure)
        self.in_pass = False
        self._pass_has_failed = False
        self._guarded_by_failure: list[Tensor] = []

    def set_hooks(self, entry: ParameterEntry) -> None:
        parameter = entry.parameter
        assert parameter is not None
        can_train = _guards.can_guard(parameter) and parameter.is_floating_point()
        if not can_train or parameter.is_inference():
            return
        # A hook can be set only on what requires a gradient, but it stays.
        requires_grad = parameter.requires_grad
        parameter.requires_grad_(True)
        entry.hooks = [
            parameter.register_hook(partial(self._before_gradient, entry)),  # type: ignore[no-untyped-call]
            parameter.register_post_accumulate_grad_hook(partial(self._on_gradient, entry)),  # type: ignore[no-untyped-call]
        ]
        parameter.requires_grad_(requires_grad)

    def _before_gradient(self, entry: ParameterEntry, gradient: Tensor | None) -> Tensor | None:
        if entry.update_is_due:
            raise Error(
                f"parameter '{entry.name}' was used by code that Python cannot see, such as "
                "TorchScript, before its update; use overlap='backward'"
            )
        if self._pass_has_failed:
            self._on_use_after_failure()
        if entry.parameter is None:
            return None
        if not entry.sent:
            entry.catch_up()
        elif not entry.sent_too_early:
            # Reentrant checkpoints that share a weight give it several gradients in one pass.
            entry.sent_too_early = True
            entry.parameter.grad = None
        if gradient is None or entry.gradient is not None or gradient.layout != torch.strided:
            return None
        # It is about to become `grad` as it is, and be overwritten while backward goes on.
        return gradient.clone() if shares_memory(gradient) else None

    def _on_gradient(self, entry: ParameterEntry, parameter: Tensor) -> None:
        group = entry.group
        entry.remember_gradient()
        entry.ask_for_key()
        entry.is_mean, group.has_unsent = False, True
        if group.pauses:
            return
        if not self.in_pass:
            with self._section.working():
                self._rounds.scan_models()
            self.in_pass = True
        self._after_backward.ask()
        leaves_now = group.overlap != "none" and group.can_send and entry.key is not None
        # A gradient that shares its memory may change with any other.
        if leaves_now and not (entry.sent or entry.is_shared) and entry.gradient is not None:
            group.send(entry)

    def _on_pass_end(self) -> None:
        if not self.in_pass:
            return
        with self._section.working():
            self.in_pass = False
            for entry in self._rounds.listed:
                if entry.sent and not entry.sent_too_early and not entry.is_untouched():
                    raise changed_in_flight(entry)
            groups = dict.fromkeys(entry.group for entry in self._registry.entries)
            self._rounds.agree(Phase.BACKWARD, [g for g in groups if g.has_unsent and not g.pauses])

    def _on_pass_failure(self) -> None:
        """The library still has some gradients, so the round must end before any is used."""
        self.in_pass, self._pass_has_failed = False, True
        for entry in self._rounds.listed:
            if entry.sent and (gradient := entry.gradient) is not None:
                self._guarded_by_failure.append(gradient)
                _guards.guard(gradient, self._on_use_after_failure)

    def _on_use_after_failure(self, _gradient: Tensor | None = None) -> None:
        with self._section.working():
            self.end_failed_pass()

    def end_failed_pass(self) -> None:
        """Ends the round of a pass that raised. What the script has cleared since stays cleared."""
        self.in_pass = self._pass_has_failed = False
        while self._guarded_by_failure:
            _guards.unguard(self._guarded_by_failure.pop(), self._on_use_after_failure)
        self._rounds.end_failed_round()
