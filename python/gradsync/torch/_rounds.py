"""Sums the ranks' statuses, and runs the rounds that they call for.

A round averages the gradients of one group of parameters once.
"""

from collections.abc import Callable, Collection

import numpy as np

from gradsync._job import Job
from gradsync._stopping import Stopping
from gradsync.torch import _drift, _guards
from gradsync.torch._gradients import GradientGroup, ParameterEntry
from gradsync.torch._order import OrderCheck, changed_in_flight, failed_unevenly
from gradsync.torch._registry import Registry
from gradsync.torch._status import Counts, Phase, Status, StatusAllreduce, Total
from gradsync.torch._steps import Steps

# Adds to a rank's status, just before it is summed.
Filler = Callable[[Status], None]


class Rounds:
    """Whatever the ranks do together follows from their summed status, so all do the same."""

    def __init__(self, job: Job, registry: Registry) -> None:
        self._job, self._registry = job, registry
        self._steps = job.part(Steps)
        self.status_allreduce = StatusAllreduce(job, 0)
        self.listed: list[ParameterEntry] = []  # The entries that a status lists.
        self.groups: list[GradientGroup] = []
        self.lead: GradientGroup | None = None  # A step ends with each of its rounds.
        self.has_new_round = False  # Since the weights were last checked.
        self.comparison_due: str | None = None  # The error's end, if all weights are due a check.
        self._step_has_ended = False  # Since the last update.
        self._order = OrderCheck()

    def is_sending(self) -> bool:
        return any(group.is_sending for group in self.groups)

    def start_next_step(self) -> None:
        for entry in self.listed:
            entry.carries_mean = False
        self._step_has_ended = False
        self._order.start_next_step()

    def end_failed_round(self) -> None:
        """Ends the round of a pass that raised. What the script has cleared since stays cleared."""
        if not self.is_sending():
            return
        own = self.status_allreduce.new_status(Phase.FAILED)
        own.sent[:] = [group.is_sending for group in self.groups]
        for index, entry in enumerate(self.listed):
            own.has_gradient[index] = is_kept = entry.sent and entry.has_same_tensor()
            if is_kept and not entry.is_untouched():
                raise changed_in_flight(entry)
        total = self.status_allreduce.take(own)
        if total.phases[Phase.FAILED] < self._job.size or total.partial(total.has_gradient):
            raise failed_unevenly()
        for group, was_sent in zip(self.groups, total.sent, strict=True):
            if was_sent:
                group.send_the_rest(zeros=True)
                group.end_round(self.where(total.has_gradient))
                group.wait()

    def scan_models(self) -> None:
        """Notes what the script has done to the models. No round may be open."""
        self._registry.refresh()
        for group in self.groups:
            group.choose_overlap()
        for entry in self._registry.entries:
            if entry.key is not None and entry.is_outdated():
                entry.group.is_outdated = True
            if entry.parameter is not None and entry.parameter.requires_grad:
                entry.ask_for_key()

    def agree(
        self, phase: Phase, wanted: Collection[GradientGroup] = (), fill: Filler | None = None
    ) -> tuple[Status, Status]:
        """Sums the statuses and runs the rounds they call for. Returns this rank's and the sum."""
        for group in wanted:
            if group.can_send:
                group.send_the_rest()
        while True:
            own = self._own_status(phase, wanted)
            if fill is not None:
                fill(own)
            total = self.status_allreduce.take(own)
            # A model that some ranks have collected is garbage on all, so its edits do not count.
            total.edited[total.gone > 0] = 0
            if phase == Phase.LEAVING:
                return own, total
            if not total.totals[Total.UNLISTED]:
                break
            self.relist()
            self.comparison_due = _drift.AT_THE_START
        self._job.part(Stopping).agreed = bool(total.totals[Total.STOP])
        self._order.check(self.listed, own, total)
        self._take_rounds(phase, total)
        return own, total

    def _own_status(self, phase: Phase, wanted: Collection[GradientGroup]) -> Status:
        status = self.status_allreduce.new_status(phase)
        status.totals[Total.STOP] = self._job.part(Stopping).wants_to_stop(self._job)
        status.totals[Total.UNLISTED] = len(self._registry.entries) > len(self.listed)
        entries, groups = self.listed, self.groups
        status.gone[:] = [entry.parameter is None for entry in entries]
        status.outdated[:] = [group.is_outdated for group in groups]
        if phase in (Phase.JOIN, Phase.LEAVING):
            return status
        status.totals[Total.STEP_HAS_ENDED] = self._step_has_ended
        for entry in entries:
            if not entry.sent:
                entry.notice_edits()
        status.has_gradient[:] = [s.sent_too_early or s.gradient is not None for s in entries]
        status.needs_key[:] = [entry.needs_key for entry in entries]
        status.carries_mean[:] = [entry.carries_mean for entry in entries]
        status.edited[:] = edited = [entry.edited for entry in entries]
        if any(edited):
            status.edit_digest[:] = [entry.edit_digest() for entry in entries]
        status.sent[:] = [group.is_sending for group in groups]
        status.wanted[:] = [group in wanted for group in groups]
        status.sent_too_early[:] = [any(s.sent_too_early for s in g.keyed) for g in groups]
        return status

    def relist(self) -> None:
        """Lists the current entries in the status. All ranks call it at the same point."""
        self.listed = list(self._registry.entries)
        members: dict[GradientGroup, list[int]] = {}
        for index, entry in enumerate(self.listed):
            members.setdefault(entry.group, []).append(index)
        for group in self.groups:
            if group not in members:
                group.release_keys()
        self.groups = list(members)
        for group, indices in members.items():
            group.entries, group.indices = [self.listed[i] for i in indices], np.array(indices)
            # Older keys are more urgent, and the status must not queue behind gradients.
            group.must_renew_keys = True
        self.status_allreduce.release()
        self.status_allreduce = StatusAllreduce(self._job, len(self.listed), len(self.groups))

    def _take_rounds(self, phase: Phase, total: Status) -> None:
        averaged = [
            group for index, group in enumerate(self.groups) if self._average(index, phase, total)
        ]
        for group in averaged:
            group.has_unsent, group.has_averaged = False, True
            group.missed_steps |= phase == Phase.JOIN
            goes_on = group.overlap == "full" and phase != Phase.JOIN and not group.was_read
            if goes_on and not _guards.compiler_is_used():
                for entry in group.keyed:
                    entry.guard_until_settled()
            else:
                group.wait()
        if not averaged:
            return
        self.has_new_round = True
        trained = (total.gone == 0) & (total.needs_key > 0)
        candidates = [group for group in self.groups if trained[group.indices].any()]
        lead = min(candidates, key=lambda group: group.age, default=None)
        if lead is not self.lead and lead is not None:
            self._steps.describe_model(self._registry, lead.overlap, lead.compression)
        self.lead = lead
        is_new_step = total.phases[Phase.BACKWARD] or not total.totals[Total.STEP_HAS_ENDED]
        if lead in averaged and is_new_step:
            self._step_has_ended = True
            self._steps.end_round(self._registry)

    def _average(self, index: int, phase: Phase, total: Status) -> bool:
        """Does for one group what the summed status calls for, and says whether it was averaged."""
        group = self.groups[index]
        was_sent, is_wanted = bool(total.sent[index]), bool(total.wanted[index])
        if not was_sent and not is_wanted:
            return False
        if phase == Phase.JOIN:
            # Where the others add to an earlier mean, this rank must give that mean again.
            for entry, is_carried in zip(
                group.entries, total.carries_mean[group.indices], strict=True
            ):
                if entry.parameter is not None and not is_carried:
                    entry.parameter.grad = None
        had_gradients = self.where(total.has_gradient)
        if was_sent:
            group.send_the_rest()
            group.end_round(had_gradients)
        needed = (total.needs_key[group.indices] > 0) & (total.gone[group.indices] == 0)
        entries = [
            entry for entry, is_needed in zip(group.entries, needed, strict=True) if is_needed
        ]
        lacks_keys = any(entry.key is None for entry in entries)
        if total.outdated[index]:
            self.comparison_due = _drift.AT_THE_START
        if entries != group.keyed or total.outdated[index] or group.must_renew_keys:
            group.make_keys(entries)
        # Averaging a mean again leaves it as it is, so a second round adds only what is missing.
        if not was_sent or lacks_keys or total.sent_too_early[index]:
            group.send_the_rest()
            group.end_round(had_gradients)
        return True

    def where(self, counts: Counts) -> set[ParameterEntry]:
        return {self.listed[index] for index in np.flatnonzero(counts).tolist()}
