"""Compares the weights of the averager's models across the ranks, by digests in their statuses."""

from collections.abc import Collection, Iterable

from gradsync._job import Job
from gradsync.torch import _drift
from gradsync.torch._gradients import ParameterEntry
from gradsync.torch._registry import Registry
from gradsync.torch._rounds import Rounds
from gradsync.torch._status import Phase, Status, Total


class WeightCheck:
    """Compares all weights at the start and the end, and a slice of them at the steps between."""

    def __init__(self, job: Job, registry: Registry, rounds: Rounds) -> None:
        self._job, self._registry, self._rounds = job, registry, rounds
        self._slices = _drift.SliceCheck()

    def enter(self, status: Status, *, compares: bool) -> None:
        """Adds to the status of a step."""
        status.totals[Total.UNSETTLED] = not compares
        status.totals[Total.COMPARISONS_DUE] = self._rounds.comparison_due is not None
        self._slices.enter(status)
        # Reading a weight whose update another optimizer has deferred would wait for its mean.
        is_free = self._rounds.has_new_round or not any(
            entry.update_is_due for entry in self._rounds.listed
        )
        if is_free and self._job.size > 1:
            self._slices.offer(status)

    def before_update(self, own: Status, total: Status) -> None:
        """Runs just before an update: by then a script has undone what it did for one pass."""
        size = self._job.size
        if total.totals[Total.COMPARISONS_DUE]:
            self._rounds.comparison_due = self._rounds.comparison_due or _drift.AT_THE_START
        if self._slices.found_drift(own, total, size):
            self._rounds.comparison_due = self._rounds.comparison_due or _drift.IN_TRAINING
        if total.totals[Total.UNSETTLED]:
            return
        self._rounds.has_new_round = False
        ranks = total.training_ranks
        if ranks == size and (gone := self._rounds.where(total.gone == size)):
            try:
                self._compare(Phase.STEP, self._at_their_end(gone), size, _drift.AT_THE_END)
            finally:
                self._registry.entries = [
                    entry for entry in self._registry.entries if entry not in gone
                ]
                self._rounds.relist()
            total = self._rounds.status_allreduce.new_status(Phase.STEP)
        if self._rounds.comparison_due is not None:
            live = [entry for entry in self._rounds.listed if entry.parameter is not None]
            self._compare(Phase.STEP, live, ranks, self._rounds.comparison_due)
            self._rounds.comparison_due = None
        else:
            self._slices.cut(self._rounds.listed, total, size)
            self._slices.read()

    def before_leaving(self) -> None:
        if self._job.size > 1:
            self._job.prepare_to_leave()
        entries = self._at_their_end(set(self._rounds.listed))
        when = self._rounds.comparison_due or _drift.AT_THE_END
        self._compare(Phase.LEAVING, entries, self._job.size, when)

    def _at_their_end(self, entries: Collection[ParameterEntry]) -> list[ParameterEntry]:
        """Those of `entries` that should still hold what was trained."""
        return [
            entry
            for group in self._rounds.groups
            if group.has_averaged and not _drift.holds_other_weights(group.entries)
            for entry in group.entries
            if entry in entries
        ]

    def _compare(
        self, phase: Phase, entries: Iterable[ParameterEntry], ranks: int, when: str
    ) -> None:
        if self._job.size == 1:
            return
        chosen = set(entries)

        def enter(status: Status) -> None:
            _drift.enter_digests(
                status, [it for it in enumerate(self._rounds.listed) if it[1] in chosen]
            )

        own, total = self._rounds.agree(phase, fill=enter)
        if total.phases[phase] == ranks:
            _drift.compare_digests(self._rounds.listed, own, total, ranks, when)
