"""Keeps the ranks' gradients and weights the same, from the first pass to the last step."""

import contextlib
import threading
import weakref
from collections.abc import Collection

import numpy as np
from torch import nn
from torch.optim import Optimizer

from gradsync._job import current
from gradsync._native import Error
from gradsync._stopping import Stopping
from gradsync.torch import _guards
from gradsync.torch._autograd import in_backward
from gradsync.torch._critical_section import CriticalSection
from gradsync.torch._gradients import GradientGroup, ParameterEntry, digest_gradients
from gradsync.torch._order import edited_unevenly
from gradsync.torch._passes import Passes
from gradsync.torch._registry import Registration, Registry, parameters_of
from gradsync.torch._rounds import Rounds
from gradsync.torch._status import Phase, Status, disagree
from gradsync.torch._steps import Steps
from gradsync.torch._weight_check import WeightCheck


class Averager:
    """The job's one averager, which takes a round of means for each backward pass, as DDP does.

    No rank can tell by itself whether its gradients are means: another may have run one more pass,
    or set a gradient by hand. So the ranks sum their statuses at the end of each pass and before
    each step. Whatever they do together follows from that sum, so all do the same:

    - A rank that is at its step while others are in a pass takes part in their round.
    - A gradient that the script has set or changed is compared, and averaged if it differs.
    - Where no one answer is right, all ranks raise.

    Gradients are sent while backward runs. Under full overlap, no status waits for them.
    """

    def __init__(self) -> None:
        self.job = current()
        self.registry = Registry(self.job, lambda entry: self._passes.set_hooks(entry))
        self.rounds = Rounds(self.job, self.registry)
        self._section = CriticalSection()
        self._passes: Passes = Passes(self.registry, self.rounds, self._section)
        self._weights = WeightCheck(self.job, self.registry, self.rounds)
        self.has_left = False
        self.job.before_leaving.append(self._leave)

    def register(
        self, model: nn.Module, optimizer: Optimizer, overlap: str, compression: str
    ) -> Registration:
        with self._section.working():
            self._passes.end_failed_pass()
        with self._section.exclusive():
            registration = self.registry.register(model, optimizer, overlap, compression)
        for each in (model, optimizer):
            weakref.finalize(each, self._on_deletion).atexit = False  # type: ignore[misc]
        if self.rounds.lead is None:
            self.job.part(Steps).describe_model(self.registry, overlap, compression)
        return registration

    def refresh(self) -> None:
        """Sets hooks on new parameters, so that their first pass is averaged too."""
        if not self.has_left and not self.rounds.is_sending():
            with self._section.exclusive():
                self.registry.refresh()

    def entries_of(self, optimizer: Optimizer) -> list[ParameterEntry]:
        """The entries of its registered parameters, even of those that were only just added."""
        if self.has_left:
            return []
        ids = list(map(id, parameters_of(optimizer)))
        if len(entries := self.registry.entries_of(ids)) == len(ids):
            return entries
        self.refresh()
        return self.registry.entries_of(ids)

    def synchronize(
        self, groups: Collection[GradientGroup], optimized: set[ParameterEntry]
    ) -> None:
        """Averages what `no_sync` or the script has left in gradients, and waits for the means."""
        with self._section.working():
            self._passes.end_failed_pass()
            for entry in self.registry.entries:
                is_new = entry.gradient is not None and not entry.has_same_tensor()
                if (is_new and entry.group in groups) or (
                    entry in optimized and entry.was_refilled()
                ):
                    entry.ask_for_key()
                    entry.group.has_unsent = True
            if unsent := [group for group in groups if group.has_unsent]:
                self.rounds.scan_models()
                self.rounds.agree(Phase.BACKWARD, unsent)
            for group in groups:
                group.wait()

    def before_step(self, entries: Collection[ParameterEntry], *, compares_weights: bool) -> None:
        """Returns once the gradients of `entries` are means, or tensors that will receive means."""
        if in_backward():
            raise Error("an optimizer stepped within a backward pass, which is not supported")
        with self._section.working():
            self._passes.end_failed_pass()
            self.rounds.scan_models()
            own, total = self._agree_on_gradients(set(entries), compares_weights)
            self.rounds.start_next_step()
            self._weights.before_update(own, total)

    def follow_other_ranks(self) -> None:
        """Adds zeros to the other ranks' rounds until all ranks are here."""
        with self._section.working():
            self._passes.end_failed_pass()
            self.rounds.scan_models()
            while self.rounds.agree(Phase.JOIN)[1].phases[Phase.JOIN] < self.job.size:
                pass
            for entry in self.rounds.listed:
                entry.settle()
                entry.forget_edits()
            self.rounds.start_next_step()
            self.job.part(Stopping).agreed = None

    def _agree_on_gradients(
        self, entries: set[ParameterEntry], compares: bool
    ) -> tuple[Status, Status]:
        """Returns the first status, and its sum, with no rank still in a backward pass."""

        def enter_unverified(status: Status) -> None:
            unverified = {
                entry for entry in entries if not (entry.is_mean or entry.group.has_unsent)
            }
            self._enter_gradients(status, unverified)
            self._weights.enter(status, compares=compares)

        stepping = {entry.group for entry in entries}
        while True:
            unsent = [group for group in stepping if group.has_unsent]
            own, total = self.rounds.agree(Phase.STEP, unsent, enter_unverified)
            if not total.wanted.any() and not total.phases[Phase.BACKWARD]:
                break
        first = own, total

        if total.partial(total.digested):
            unverified = self.rounds.where(total.digested + total.edited)
            own, total = self.rounds.agree(
                Phase.STEP, fill=lambda it: self._enter_gradients(it, unverified)
            )
        for entry in self.rounds.listed:
            entry.forget_edits()
        ranks = total.training_ranks
        differs = disagree(own.gradient_digest, total.gradient_digest, ranks)
        if ranks < self.job.size or ranks == 1:
            # Joined ranks must still add zeros, and a job of one needs a round to mark a step.
            by_hand = (total.digested > 0) & (total.has_gradient > 0) & (total.edited == 0)
            differs |= np.array(
                [by_hand[group.indices].any() for group in self.rounds.groups], bool
            )
        if not differs.any():
            return first
        groups = [
            group for group, is_apart in zip(self.rounds.groups, differs, strict=True) if is_apart
        ]
        # A rank that has run out of batches holds the mean too, but cannot make the same edit.
        for index in np.flatnonzero(total.edited).tolist() if ranks < self.job.size else []:
            if (entry := self.rounds.listed[index]).group in groups:
                raise edited_unevenly(entry)
        for entry in self.rounds.where(total.digested):
            if entry.gradient is not None:
                entry.ask_for_key()
        self.rounds.agree(Phase.STEP, groups)
        return first

    def _enter_gradients(self, status: Status, entries: set[ParameterEntry]) -> None:
        if not entries:
            return
        status.digested[:] = [entry in entries for entry in self.rounds.listed]
        for index, group in enumerate(self.rounds.groups):
            if self.job.size > 1 and (unverified := [s for s in group.entries if s in entries]):
                status.gradient_digest[index] = digest_gradients(unverified)

    def _on_deletion(self) -> None:
        """A finalizer, so it may run anywhere. The next scan releases what it skips."""
        is_idle = not (
            self._section.is_busy
            or self._passes.in_pass
            or self.rounds.is_sending()
            or self.has_left
        )
        is_main = threading.current_thread() is threading.main_thread()
        if is_idle and is_main and not self.job.is_forked:
            with contextlib.suppress(Error), self._section.working():
                self.registry.release_unused()

    def _leave(self) -> None:
        """Compares all weights, and leaves the models and optimizers as plain ones."""
        try:
            with self._section.working():
                self._passes.end_failed_pass()
                for entry in self.registry.entries:
                    entry.settle()
                    _guards.trigger(entry.parameter)
                self._weights.before_leaving()
        finally:
            self.has_left = True
            for entry in self.registry.entries:
                entry.remove_hooks()
                entry.parameter = None
