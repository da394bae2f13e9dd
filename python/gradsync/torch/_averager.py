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
from gradsync.torch._census import Ballot, Place, disagree
from gradsync.torch._gradients import GradientGroup, Slot, digest_gradients
from gradsync.torch._order import edited_unevenly
from gradsync.torch._passes import Passes
from gradsync.torch._roster import Enrolment, Roster, parameters_of
from gradsync.torch._rounds import Rounds
from gradsync.torch._section import Section
from gradsync.torch._steps import Steps
from gradsync.torch._weight_check import WeightCheck


class Averager:
    """The job's one averager, which takes a round of means for each backward pass, as DDP does.

    No rank can tell by itself whether its gradients are means: another may have run one more pass,
    or set a gradient by hand. So the ranks take a census at the end of each pass and before each
    step. Whatever they do together follows from its sums, so all do the same:

    - A rank that is at its step while others are in a pass takes part in their round.
    - A gradient that the script has set or changed is compared, and averaged if it differs.
    - Where no one answer is right, all ranks raise.

    Gradients leave while backward runs. Under full overlap no census waits for them.
    """

    def __init__(self) -> None:
        self.job = current()
        self.roster = Roster(self.job, lambda slot: self._passes.set_hooks(slot))
        self.rounds = Rounds(self.job, self.roster)
        self._section = Section()
        self._passes: Passes = Passes(self.roster, self.rounds, self._section)
        self._weights = WeightCheck(self.job, self.roster, self.rounds)
        self.has_left = False
        self.job.before_leaving.append(self._leave)

    def enrol(
        self, model: nn.Module, optimizer: Optimizer, overlap: str, compression: str
    ) -> Enrolment:
        with self._section.working():
            self._passes.end_failed_pass()
        with self._section.exclusive():
            enrolment = self.roster.enrol(model, optimizer, overlap, compression)
        for each in (model, optimizer):
            weakref.finalize(each, self._on_deletion).atexit = False  # type: ignore[misc]
        if self.rounds.lead is None:
            self.job.part(Steps).introduce(self.roster, overlap, compression)
        return enrolment

    def refresh(self) -> None:
        """Sets hooks on new parameters, so that their first pass is averaged too."""
        if not self.has_left and not self.rounds.is_sending():
            with self._section.exclusive():
                self.roster.refresh()

    def slots_of(self, optimizer: Optimizer) -> list[Slot]:
        """The slots of its enrolled parameters, even of those that were only just added."""
        if self.has_left:
            return []
        ids = list(map(id, parameters_of(optimizer)))
        if len(slots := self.roster.slots_of(ids)) == len(ids):
            return slots
        self.refresh()
        return self.roster.slots_of(ids)

    def synchronize(self, groups: Collection[GradientGroup], optimized: set[Slot]) -> None:
        """Averages what `no_sync` or the script has left in gradients, and waits for the means."""
        with self._section.working():
            self._passes.end_failed_pass()
            for slot in self.roster.slots:
                is_new = slot.gradient is not None and not slot.has_same_tensor()
                if (is_new and slot.group in groups) or (slot in optimized and slot.was_refilled()):
                    slot.ask_for_key()
                    slot.group.has_unsent = True
            if unsent := [group for group in groups if group.has_unsent]:
                self.rounds.survey()
                self.rounds.meet(Place.BACKWARD, unsent)
            for group in groups:
                group.wait()

    def before_step(self, slots: Collection[Slot], *, compares_weights: bool) -> None:
        """Returns once the gradients of `slots` are means, or are tensors that means are due in."""
        if in_backward():
            raise Error("an optimizer stepped within a backward pass, which is not supported")
        with self._section.working():
            self._passes.end_failed_pass()
            self.rounds.survey()
            own, total = self._agree_on_gradients(set(slots), compares_weights)
            self.rounds.start_next_step()
            self._weights.before_update(own, total)

    def shadow(self) -> None:
        """Adds zeros to the other ranks' rounds until all ranks are here."""
        with self._section.working():
            self._passes.end_failed_pass()
            self.rounds.survey()
            while self.rounds.meet(Place.JOIN)[1].places[Place.JOIN] < self.job.size:
                pass
            for slot in self.rounds.listed:
                slot.settle()
                slot.forget_edits()
            self.rounds.start_next_step()
            self.job.part(Stopping).agreed = None

    def _agree_on_gradients(self, slots: set[Slot], compares: bool) -> tuple[Ballot, Ballot]:
        """Returns the first census at which no rank was still in a backward pass."""

        def enter_doubts(ballot: Ballot) -> None:
            doubted = {slot for slot in slots if not (slot.is_mean or slot.group.has_unsent)}
            self._enter_gradients(ballot, doubted)
            self._weights.enter(ballot, compares=compares)

        stepping = {slot.group for slot in slots}
        while True:
            unsent = [group for group in stepping if group.has_unsent]
            own, total = self.rounds.meet(Place.STEP, unsent, enter_doubts)
            if not total.wanted.any() and not total.places[Place.BACKWARD]:
                break
        first = own, total

        if total.partial(total.digested):
            doubted = self.rounds.where(total.digested + total.edited)
            own, total = self.rounds.meet(
                Place.STEP, fill=lambda it: self._enter_gradients(it, doubted)
            )
        for slot in self.rounds.listed:
            slot.forget_edits()
        ranks = total.training_ranks
        differs = disagree(own.gradient_digest, total.gradient_digest, ranks)
        if ranks < self.job.size or ranks == 1:
            # Ranks that have run out owe their zeros, and a job of one marks its steps by rounds.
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
            if (slot := self.rounds.listed[index]).group in groups:
                raise edited_unevenly(slot)
        for slot in self.rounds.where(total.digested):
            if slot.gradient is not None:
                slot.ask_for_key()
        self.rounds.meet(Place.STEP, groups)
        return first

    def _enter_gradients(self, ballot: Ballot, slots: set[Slot]) -> None:
        if not slots:
            return
        ballot.digested[:] = [slot in slots for slot in self.rounds.listed]
        for index, group in enumerate(self.rounds.groups):
            if self.job.size > 1 and (doubted := [s for s in group.slots if s in slots]):
                ballot.gradient_digest[index] = digest_gradients(doubted)

    def _on_deletion(self) -> None:
        """A finalizer, so it may run anywhere. What it leaves, the next survey releases."""
        is_idle = not (
            self._section.is_busy
            or self._passes.in_pass
            or self.rounds.is_sending()
            or self.has_left
        )
        is_main = threading.current_thread() is threading.main_thread()
        if is_idle and is_main and not self.job.is_forked:
            with contextlib.suppress(Error), self._section.working():
                self.roster.release_unused()

    def _leave(self) -> None:
        """Compares all weights, and leaves the models and optimizers as plain ones."""
        try:
            with self._section.working():
                self._passes.end_failed_pass()
                for slot in self.roster.slots:
                    slot.settle()
                    _guards.trip(slot.parameter)
                self._weights.before_leaving()
        finally:
            self.has_left = True
            for slot in self.roster.slots:
                slot.remove_hooks()
                slot.parameter = None
