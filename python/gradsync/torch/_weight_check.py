"""Compares the weights of the averager's models across the ranks, by digests in its census."""

from collections.abc import Collection, Iterable

from gradsync._job import Job
from gradsync.torch import _drift
from gradsync.torch._census import Ballot, Place, Total
from gradsync.torch._gradients import Slot
from gradsync.torch._roster import Roster
from gradsync.torch._rounds import Rounds


class WeightCheck:
    """Compares all weights at the start and the end, and a slice of them at the steps between."""

    def __init__(self, job: Job, roster: Roster, rounds: Rounds) -> None:
        self._job, self._roster, self._rounds = job, roster, rounds
        self._rotation = _drift.Rotation()

    def enter(self, ballot: Ballot, *, compares: bool) -> None:
        """Adds to the ballot of a step."""
        ballot.totals[Total.UNSETTLED] = not compares
        ballot.totals[Total.COMPARISONS_DUE] = self._rounds.comparison_due is not None
        self._rotation.enter(ballot)
        # To read a weight that another optimizer has just deferred is to wait for its mean.
        is_free = self._rounds.has_new_round or not any(
            slot.update_is_due for slot in self._rounds.listed
        )
        if is_free and self._job.size > 1:
            self._rotation.offer(ballot)

    def before_update(self, own: Ballot, total: Ballot) -> None:
        """Runs just before an update: by then a script has undone what it did for one pass."""
        size = self._job.size
        if total.totals[Total.COMPARISONS_DUE]:
            self._rounds.comparison_due = self._rounds.comparison_due or _drift.AT_THE_START
        if self._rotation.found_drift(own, total, size):
            self._rounds.comparison_due = self._rounds.comparison_due or _drift.IN_TRAINING
        if total.totals[Total.UNSETTLED]:
            return
        self._rounds.has_new_round = False
        ranks = total.training_ranks
        if ranks == size and (gone := self._rounds.where(total.gone == size)):
            try:
                self._compare(Place.STEP, self._at_their_end(gone), size, _drift.AT_THE_END)
            finally:
                self._roster.slots = [slot for slot in self._roster.slots if slot not in gone]
                self._rounds.relist()
            total = self._rounds.census.ballot(Place.STEP)
        if self._rounds.comparison_due is not None:
            live = [slot for slot in self._rounds.listed if slot.parameter is not None]
            self._compare(Place.STEP, live, ranks, self._rounds.comparison_due)
            self._rounds.comparison_due = None
        else:
            self._rotation.cut(self._rounds.listed, total, size)
            self._rotation.read()

    def before_leaving(self) -> None:
        if self._job.size > 1:
            self._job.prepare_to_leave()
        slots = self._at_their_end(set(self._rounds.listed))
        when = self._rounds.comparison_due or _drift.AT_THE_END
        self._compare(Place.LEAVING, slots, self._job.size, when)

    def _at_their_end(self, slots: Collection[Slot]) -> list[Slot]:
        """Those of `slots` that should still hold what was trained."""
        return [
            slot
            for group in self._rounds.groups
            if group.has_averaged and not _drift.holds_other_weights(group.slots)
            for slot in group.slots
            if slot in slots
        ]

    def _compare(self, place: Place, slots: Iterable[Slot], ranks: int, when: str) -> None:
        if self._job.size == 1:
            return
        chosen = set(slots)

        def enter(ballot: Ballot) -> None:
            _drift.enter_digests(
                ballot, [it for it in enumerate(self._rounds.listed) if it[1] in chosen]
            )

        own, total = self._rounds.meet(place, fill=enter)
        if total.places[place] == ranks:
            _drift.compare_digests(self._rounds.listed, own, total, ranks, when)
