"""Takes the census, and the rounds of means that it calls for."""

from collections.abc import Callable, Collection

import numpy as np

from gradsync._job import Job
from gradsync._stopping import Stopping
from gradsync.torch import _drift, _guards
from gradsync.torch._census import Ballot, Census, Counts, Place, Total
from gradsync.torch._gradients import GradientGroup, Slot
from gradsync.torch._order import OrderCheck, changed_in_flight, failed_unevenly
from gradsync.torch._roster import Roster
from gradsync.torch._steps import Steps

# Adds to a rank's ballot, just before each census.
Filler = Callable[[Ballot], None]


class Rounds:
    """Whatever the ranks do together follows from the sums of a census, so all do the same."""

    def __init__(self, job: Job, roster: Roster) -> None:
        self._job, self._roster = job, roster
        self._steps = job.part(Steps)
        self.census = Census(job, 0)
        self.listed: list[Slot] = []  # In the census, as are these groups.
        self.groups: list[GradientGroup] = []
        self.lead: GradientGroup | None = None  # A step ends with each of its rounds.
        self.has_new_round = False  # Since the weights were last checked.
        self.comparison_due: str | None = None  # Of all weights, with what to say if they differ.
        self._step_has_ended = False  # Since the last update.
        self._order = OrderCheck()

    def is_sending(self) -> bool:
        return any(group.is_sending for group in self.groups)

    def start_next_step(self) -> None:
        for slot in self.listed:
            slot.carries_mean = False
        self._step_has_ended = False
        self._order.start_next_step()

    def end_failed_round(self) -> None:
        """Ends the round of a pass that raised. What the script has cleared since stays cleared."""
        if not self.is_sending():
            return
        own = self.census.ballot(Place.FAILED)
        own.sent[:] = [group.is_sending for group in self.groups]
        for index, slot in enumerate(self.listed):
            own.has_gradient[index] = is_kept = slot.sent and slot.has_same_tensor()
            if is_kept and not slot.is_untouched():
                raise changed_in_flight(slot)
        total = self.census.take(own)
        if total.places[Place.FAILED] < self._job.size or total.partial(total.has_gradient):
            raise failed_unevenly()
        for group, was_sent in zip(self.groups, total.sent, strict=True):
            if was_sent:
                group.send_the_rest(zeros=True)
                group.end_round(self.where(total.has_gradient))
                group.wait()

    def survey(self) -> None:
        """Notes what the script has done to the models. No round may be open."""
        self._roster.refresh()
        for group in self.groups:
            group.choose_overlap()
        for slot in self._roster.slots:
            if slot.key is not None and slot.is_outdated():
                slot.group.is_outdated = True
            if slot.parameter is not None and slot.parameter.requires_grad:
                slot.ask_for_key()

    def meet(
        self, place: Place, wanted: Collection[GradientGroup] = (), fill: Filler | None = None
    ) -> tuple[Ballot, Ballot]:
        """Takes a census and the rounds that it calls for. Returns this rank's part and the sum."""
        for group in wanted:
            if group.can_send:
                group.send_the_rest()
        while True:
            own = self._ballot(place, wanted)
            if fill is not None:
                fill(own)
            total = self.census.take(own)
            # A model that is garbage on some ranks is on all, and its gradients matter to none.
            total.edited[total.gone > 0] = 0
            if place == Place.LEAVING:
                return own, total
            if not total.totals[Total.UNLISTED]:
                break
            self.relist()
            self.comparison_due = _drift.AT_THE_START
        self._job.part(Stopping).agreed = bool(total.totals[Total.STOP])
        self._order.check(self.listed, own, total)
        self._take_rounds(place, total)
        return own, total

    def _ballot(self, place: Place, wanted: Collection[GradientGroup]) -> Ballot:
        ballot = self.census.ballot(place)
        ballot.totals[Total.STOP] = self._job.part(Stopping).own_wish(self._job)
        ballot.totals[Total.UNLISTED] = len(self._roster.slots) > len(self.listed)
        slots, groups = self.listed, self.groups
        ballot.gone[:] = [slot.parameter is None for slot in slots]
        ballot.outdated[:] = [group.is_outdated for group in groups]
        if place in (Place.JOIN, Place.LEAVING):
            return ballot
        ballot.totals[Total.STEP_HAS_ENDED] = self._step_has_ended
        for slot in slots:
            if not slot.sent:
                slot.notice_edits()
        ballot.has_gradient[:] = [s.sent_too_early or s.gradient is not None for s in slots]
        ballot.needs_key[:] = [slot.needs_key for slot in slots]
        ballot.carries_mean[:] = [slot.carries_mean for slot in slots]
        ballot.edited[:] = edited = [slot.edited for slot in slots]
        if any(edited):
            ballot.edit_digest[:] = [slot.edit_digest() for slot in slots]
        ballot.sent[:] = [group.is_sending for group in groups]
        ballot.wanted[:] = [group in wanted for group in groups]
        ballot.sent_too_early[:] = [any(s.sent_too_early for s in g.keyed) for g in groups]
        return ballot

    def relist(self) -> None:
        """Makes a census for the roster as it is now. All ranks call it at the same point."""
        self.listed = list(self._roster.slots)
        members: dict[GradientGroup, list[int]] = {}
        for index, slot in enumerate(self.listed):
            members.setdefault(slot.group, []).append(index)
        for group in self.groups:
            if group not in members:
                group.release_keys()
        self.groups = list(members)
        for group, indices in members.items():
            group.slots, group.indices = [self.listed[i] for i in indices], np.array(indices)
            # Older keys are more urgent, and the census must not queue behind gradients.
            group.must_renew_keys = True
        self.census.release()
        self.census = Census(self._job, len(self.listed), len(self.groups))

    def _take_rounds(self, place: Place, total: Ballot) -> None:
        averaged = [
            group for index, group in enumerate(self.groups) if self._average(index, place, total)
        ]
        for group in averaged:
            group.has_unsent, group.has_averaged = False, True
            group.missed_steps |= place == Place.JOIN
            goes_on = group.overlap == "full" and place != Place.JOIN and not group.was_read
            if goes_on and not _guards.compiler_is_used():
                for slot in group.keyed:
                    slot.guard_until_settled()
            else:
                group.wait()
        if not averaged:
            return
        self.has_new_round = True
        trained = (total.gone == 0) & (total.needs_key > 0)
        candidates = [group for group in self.groups if trained[group.indices].any()]
        lead = min(candidates, key=lambda group: group.age, default=None)
        if lead is not self.lead and lead is not None:
            self._steps.introduce(self._roster, lead.overlap, lead.compression)
        self.lead = lead
        is_new_step = total.places[Place.BACKWARD] or not total.totals[Total.STEP_HAS_ENDED]
        if lead in averaged and is_new_step:
            self._step_has_ended = True
            self._steps.end_round(self._roster)

    def _average(self, index: int, place: Place, total: Ballot) -> bool:
        """Does for one group what the census calls for, and says whether it was averaged."""
        group = self.groups[index]
        was_sent, is_wanted = bool(total.sent[index]), bool(total.wanted[index])
        if not was_sent and not is_wanted:
            return False
        if place == Place.JOIN:
            # Where the others add to an earlier mean, this rank must give that mean again.
            for slot, is_carried in zip(
                group.slots, total.carries_mean[group.indices], strict=True
            ):
                if slot.parameter is not None and not is_carried:
                    slot.parameter.grad = None
        had_gradients = self.where(total.has_gradient)
        if was_sent:
            group.send_the_rest()
            group.end_round(had_gradients)
        needed = (total.needs_key[group.indices] > 0) & (total.gone[group.indices] == 0)
        slots = [slot for slot, is_needed in zip(group.slots, needed, strict=True) if is_needed]
        lacks_keys = any(slot.key is None for slot in slots)
        if total.outdated[index]:
            self.comparison_due = _drift.AT_THE_START
        if slots != group.keyed or total.outdated[index] or group.must_renew_keys:
            group.make_keys(slots)
        # The mean of means is the same, so a second round adds just what the first lacked.
        if not was_sent or lacks_keys or total.sent_too_early[index]:
            group.send_the_rest()
            group.end_round(had_gradients)
        return True

    def where(self, counts: Counts) -> set[Slot]:
        return {self.listed[index] for index in np.flatnonzero(counts).tolist()}
