"""Keeps the ranks' gradients and weights the same, from the first pass to the last step."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradsync._job import DriftError, current
from gradsync._native import Error
from gradsync._stopping import Stopping
from gradsync.torch import _drift, _guards
from gradsync.torch._autograd import AfterBackward, in_backward, shares_memory
from gradsync.torch._census import Ballot, Census, Counts, Place, Total, disagree
from gradsync.torch._gradients import GradientGroup, Slot, digest_gradients
from gradsync.torch._roster import Enrolment, Roster, parameters_of
from gradsync.torch._steps import Steps

# Adds to a rank's ballot, just before each census.
type Filler = Callable[[Ballot], None]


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
        self.roster = Roster(self.job, self._set_hooks)
        self._steps = self.job.part(Steps)
        self._census = Census(self.job, 0)
        self._listed: list[Slot] = []  # In the census, as are these groups.
        self._groups: list[GradientGroup] = []
        self.lead: GradientGroup | None = None  # A step ends with each of its rounds.

        self._after_backward = AfterBackward(self._on_pass_end, self._on_pass_failure)
        self._in_pass = False
        self._pass_has_failed = False
        self._guarded_by_failure: list[Tensor] = []
        # Since the last step:
        self._step_has_ended = False
        self._passes_were_uneven = False
        self._edited: Slot | None = None

        self._rotation = _drift.Rotation()
        self._has_new_round = False  # Since the weights were last checked.
        self._comparison_due: str | None = None  # Of all weights, with what to say if they differ.

        self._is_busy = False
        self._failure: str | None = None
        self.has_left = False
        self.job.before_leaving.append(self._leave)

    def enrol(
        self, model: nn.Module, optimizer: Optimizer, overlap: str, compression: str
    ) -> Enrolment:
        with self._working():
            self._end_failed_pass()
        with self._exclusive():
            enrolment = self.roster.enrol(model, optimizer, overlap, compression)
        for each in (model, optimizer):
            weakref.finalize(each, self._on_deletion).atexit = False  # type: ignore[misc]
        if self.lead is None:
            self._steps.introduce(self, overlap, compression)
        return enrolment

    def refresh(self) -> None:
        """Sets hooks on new parameters, so that their first pass is averaged too."""
        if not self.has_left and not self._is_sending():
            with self._exclusive():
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

    def named_parameters(self) -> dict[str, Tensor]:
        models: dict[GradientGroup, dict[str, Tensor]] = {}
        for slot in self.roster.slots:
            if slot.parameter is not None and slot.needs_key:
                models.setdefault(slot.group, {})[slot.name] = slot.parameter
        return {
            f"{number}/{name}" if len(models) > 1 else name: parameter
            for number, model in enumerate(models.values())
            for name, parameter in model.items()
        }

    def synchronize(self, groups: Collection[GradientGroup], optimized: set[Slot]) -> None:
        """Averages what `no_sync` or the script has left in gradients, and waits for the means."""
        with self._working():
            self._end_failed_pass()
            for slot in self.roster.slots:
                is_new = slot.gradient is not None and not slot.has_same_tensor()
                if (is_new and slot.group in groups) or (slot in optimized and slot.was_refilled()):
                    slot.ask_for_key()
                    slot.group.has_unsent = True
            if unsent := [group for group in groups if group.has_unsent]:
                self._survey()
                self._meet(Place.BACKWARD, unsent)
            for group in groups:
                group.wait()

    def before_step(self, slots: Collection[Slot], *, compares_weights: bool) -> None:
        """Returns once the gradients of `slots` are means, or are tensors that means are due in."""
        if in_backward():
            raise Error("an optimizer stepped within a backward pass, which is not supported")
        with self._working():
            self._end_failed_pass()
            self._survey()
            own, total = self._agree_on_gradients(set(slots), compares_weights)
            for slot in self._listed:
                slot.carries_mean = False
            self._step_has_ended = self._passes_were_uneven = False
            self._edited = None
            self._check_weights(own, total)

    def shadow(self) -> None:
        """Adds zeros to the other ranks' rounds until all ranks are here."""
        with self._working():
            self._end_failed_pass()
            self._survey()
            while self._meet(Place.JOIN)[1].places[Place.JOIN] < self.job.size:
                pass
            for slot in self._listed:
                slot.settle()
                slot.carries_mean = slot.edited = False
            self._step_has_ended = self._passes_were_uneven = False
            self._edited = None
            self.job.part(Stopping).agreed = None

    # The backward pass

    def _set_hooks(self, slot: Slot) -> None:
        parameter = slot.parameter
        assert parameter is not None
        can_train = _guards.can_guard(parameter) and parameter.is_floating_point()
        if not can_train or parameter.is_inference():
            return
        # A hook can be set only on what requires a gradient, but it stays.
        requires_grad = parameter.requires_grad
        parameter.requires_grad_(True)
        slot.hooks = [
            parameter.register_hook(partial(self._before_gradient, slot)),  # type: ignore[no-untyped-call]
            parameter.register_post_accumulate_grad_hook(partial(self._on_gradient, slot)),  # type: ignore[no-untyped-call]
        ]
        parameter.requires_grad_(requires_grad)

    def _before_gradient(self, slot: Slot, gradient: Tensor | None) -> Tensor | None:
        if slot.update_is_due:
            raise Error(
                f"parameter '{slot.name}' was used by code that Python cannot see, such as "
                "TorchScript, before its update; use overlap='backward'"
            )
        if self._pass_has_failed:
            self._on_use_after_failure()
        if slot.parameter is None:
            return None
        if not slot.sent:
            slot.catch_up()
        elif not slot.sent_too_early:
            # Reentrant checkpoints that share a weight give it several gradients in one pass.
            slot.sent_too_early = True
            slot.parameter.grad = None
        if gradient is None or slot.gradient is not None or gradient.layout != torch.strided:
            return None
        # It is about to become `grad` as it is, and be overwritten while backward goes on.
        return gradient.clone() if shares_memory(gradient) else None

    def _on_gradient(self, slot: Slot, parameter: Tensor) -> None:
        group = slot.group
        slot.remember_gradient()
        slot.ask_for_key()
        slot.is_mean, group.has_unsent = False, True
        if group.pauses:
            return
        if not self._in_pass:
            with self._working():
                self._survey()
            self._in_pass = True
        self._after_backward.ask()
        leaves_now = group.overlap != "none" and group.can_send and slot.key is not None
        # A gradient that shares its memory may change with any other.
        if leaves_now and not (slot.sent or slot.is_shared) and slot.gradient is not None:
            group.send(slot)

    def _on_pass_end(self) -> None:
        if not self._in_pass:
            return
        with self._working():
            self._in_pass = False
            for slot in self._listed:
                if slot.sent and not slot.sent_too_early and not slot.is_untouched():
                    raise _changed_in_flight(slot)
            groups = dict.fromkeys(slot.group for slot in self.roster.slots)
            self._meet(Place.BACKWARD, [g for g in groups if g.has_unsent and not g.pauses])

    def _on_pass_failure(self) -> None:
        """The library still has some gradients, so the round must end before any is used."""
        self._in_pass, self._pass_has_failed = False, True
        for slot in self._listed:
            if slot.sent and (gradient := slot.gradient) is not None:
                self._guarded_by_failure.append(gradient)
                _guards.guard(gradient, self._on_use_after_failure)

    def _on_use_after_failure(self, _gradient: Tensor | None = None) -> None:
        with self._working():
            self._end_failed_pass()

    def _end_failed_pass(self) -> None:
        """Ends the round of a pass that raised. What the script has cleared since stays cleared."""
        self._in_pass = self._pass_has_failed = False
        while self._guarded_by_failure:
            _guards.lift(self._guarded_by_failure.pop(), self._on_use_after_failure)
        if not self._is_sending():
            return
        own = self._census.ballot(Place.FAILED)
        own.sent[:] = [group.is_sending for group in self._groups]
        for index, slot in enumerate(self._listed):
            own.has_gradient[index] = is_kept = slot.sent and slot.has_same_tensor()
            if is_kept and not slot.is_untouched():
                raise _changed_in_flight(slot)
        total = self._census.take(own)
        if total.places[Place.FAILED] < self.job.size or self._partial(total.has_gradient, total):
            raise _failed_unevenly()
        for group, was_sent in zip(self._groups, total.sent, strict=True):
            if was_sent:
                group.send_the_rest(zeros=True)
                group.end_round(self._where(total.has_gradient))
                group.wait()

    # The census

    def _survey(self) -> None:
        """Notes what the script has done to the models. No round may be open."""
        self.roster.refresh()
        for slot in self.roster.slots:
            if slot.key is not None and slot.is_outdated():
                slot.group.is_outdated = True
            if slot.parameter is not None and slot.parameter.requires_grad:
                slot.ask_for_key()

    def _meet(
        self, place: Place, wanted: Collection[GradientGroup] = (), fill: Filler | None = None
    ) -> tuple[Ballot, Ballot]:
        """Takes a census and the rounds that it calls for. Returns this rank's part and the sum."""
        for group in wanted:
            if group.can_send:
                group.send_the_rest()
            self._steps.await_gpu(group.device)
        while True:
            own = self._ballot(place, wanted)
            if fill is not None:
                fill(own)
            total = self._census.take(own)
            # A model that is garbage on some ranks is on all, and its gradients matter to none.
            total.edited[total.gone > 0] = 0
            if place == Place.LEAVING:
                return own, total
            if total.places[Place.LEAVING]:
                continue  # The next census fails, with the name of the rank that has left.
            if not total.totals[Total.UNLISTED]:
                break
            self._relist()
            self._comparison_due = _drift.AT_THE_START
        self.job.part(Stopping).agreed = bool(total.totals[Total.STOP])
        self._check_order(place, total)
        self._take_rounds(place, total)
        return own, total

    def _ballot(self, place: Place, wanted: Collection[GradientGroup]) -> Ballot:
        ballot = self._census.ballot(place)
        ballot.totals[Total.STOP] = self.job.part(Stopping).own_wish(self.job)
        ballot.totals[Total.UNLISTED] = len(self.roster.slots) > len(self._listed)
        slots, groups = self._listed, self._groups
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
        ballot.edited[:] = [slot.edited for slot in slots]
        ballot.sent[:] = [group.is_sending for group in groups]
        ballot.wanted[:] = [group in wanted for group in groups]
        ballot.sent_too_early[:] = [any(s.sent_too_early for s in g.keyed) for g in groups]
        return ballot

    def _relist(self) -> None:
        """Makes a census for the roster as it is now. All ranks call it at the same point."""
        self._listed = list(self.roster.slots)
        members: dict[GradientGroup, list[int]] = {}
        for index, slot in enumerate(self._listed):
            members.setdefault(slot.group, []).append(index)
        for group in self._groups:
            if group not in members:
                group.release_keys()
        self._groups = list(members)
        for group, indices in members.items():
            group.slots, group.indices = [self._listed[i] for i in indices], np.array(indices)
            # Older keys are more urgent, and the census must not queue behind gradients.
            group.must_renew_keys = True
        self._census.release()
        self._census = Census(self.job, len(self._listed), len(self._groups))

    def _check_order(self, place: Place, total: Ballot) -> None:
        """Raises if the ranks have done things in orders that no mean can reconcile."""
        if total.places[Place.FAILED]:
            raise _failed_unevenly()
        if (total.sent * total.outdated).any():
            raise Error("only some ranks changed the type, shape or device of a parameter")
        if place == Place.JOIN:
            return  # This rank does not know where the others' steps begin.
        if total.edited.any():
            self._edited = self._listed[int(total.edited.argmax())]
        if total.places[Place.BACKWARD] and total.places[Place.STEP]:
            self._passes_were_uneven = True
        if self._passes_were_uneven and self._edited is not None:
            raise Error(
                "some ranks had fewer backward passes that reached a parameter than others, and "
                f"the gradient of '{self._edited.name}' was clipped, cleared or changed before "
                "they caught up. Give every rank the same passes and steps: where a rank has no "
                "loss, multiply the model's output by 0"
            )
        if total.wanted.any() and (slots := self._partial(total.edited, total)):
            raise _edited_unevenly(slots[0])

    def _take_rounds(self, place: Place, total: Ballot) -> None:
        averaged = [
            group for index, group in enumerate(self._groups) if self._average(index, place, total)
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
        self._has_new_round = True
        trained = (total.gone == 0) & (total.needs_key > 0)
        candidates = [group for group in self._groups if trained[group.indices].any()]
        lead = min(candidates, key=lambda group: group.age, default=None)
        if lead is not self.lead and lead is not None:
            self._steps.introduce(self, lead.overlap, lead.compression)
        self.lead = lead
        is_new_step = total.places[Place.BACKWARD] or not total.totals[Total.STEP_HAS_ENDED]
        if lead in averaged and is_new_step:
            self._step_has_ended = True
            self._steps.end_round(self)

    def _average(self, index: int, place: Place, total: Ballot) -> bool:
        """Does for one group what the census calls for, and says whether it was averaged."""
        group = self._groups[index]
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
        had_gradients = self._where(total.has_gradient)
        if was_sent:
            group.send_the_rest()
            group.end_round(had_gradients)
        needed = (total.needs_key[group.indices] > 0) & (total.gone[group.indices] == 0)
        slots = [slot for slot, is_needed in zip(group.slots, needed, strict=True) if is_needed]
        lacks_keys = any(slot.key is None for slot in slots)
        if total.outdated[index]:
            self._comparison_due = _drift.AT_THE_START
        if slots != group.keyed or total.outdated[index] or group.must_renew_keys:
            group.make_keys(slots)
        # The mean of means is the same, so a second round adds just what the first lacked.
        if not was_sent or lacks_keys or total.sent_too_early[index]:
            group.send_the_rest()
            group.end_round(had_gradients)
        return True

    def _where(self, counts: Counts) -> set[Slot]:
        return {self._listed[index] for index in np.flatnonzero(counts).tolist()}

    def _partial(self, counts: Counts, total: Ballot) -> list[Slot]:
        """The slots for which some of the ranks that train have set a flag, but not all."""
        ranks = self.job.size - total.places[Place.JOIN]
        return [self._listed[index] for index in np.flatnonzero((counts > 0) & (counts < ranks))]

    # The step

    def _agree_on_gradients(self, slots: set[Slot], compares: bool) -> tuple[Ballot, Ballot]:
        """Returns the first census at which no rank was still in a backward pass."""

        def enter_doubts(ballot: Ballot) -> None:
            doubted = {slot for slot in slots if not (slot.is_mean or slot.group.has_unsent)}
            self._enter_gradients(ballot, doubted)
            ballot.totals[Total.UNSETTLED] = not compares
            ballot.totals[Total.COMPARISONS_DUE] = self._comparison_due is not None
            self._rotation.enter(ballot)
            # To read a weight that another optimizer has just deferred is to wait for its mean.
            is_free = self._has_new_round or not any(slot.update_is_due for slot in self._listed)
            if is_free and self.job.size > 1:
                self._rotation.offer(ballot)

        stepping = {slot.group for slot in slots}
        while True:
            unsent = [group for group in stepping if group.has_unsent]
            own, total = self._meet(Place.STEP, unsent, enter_doubts)
            if not total.wanted.any() and not total.places[Place.BACKWARD]:
                break
        first = own, total

        if self._partial(total.digested, total) or self._partial(total.edited, total):
            doubted = self._where(total.digested + total.edited)
            own, total = self._meet(Place.STEP, fill=lambda it: self._enter_gradients(it, doubted))
        for slot in self._listed:
            slot.edited = False
        ranks = self.job.size - int(total.places[Place.JOIN])
        differs = disagree(own.gradient_digest, total.gradient_digest, ranks)
        if ranks < self.job.size or ranks == 1:
            # Ranks that have run out owe their zeros, and a job of one marks its steps by rounds.
            by_hand = (total.digested > 0) & (total.has_gradient > 0) & (total.edited == 0)
            differs |= np.array([by_hand[group.indices].any() for group in self._groups], bool)
        if not differs.any():
            return first
        groups = [group for group, is_apart in zip(self._groups, differs, strict=True) if is_apart]
        uneven = self._partial(total.edited, total)
        for slot in uneven if ranks == self.job.size else self._where(total.edited):
            if slot.group in groups:
                raise _edited_unevenly(slot)
        for slot in self._where(total.digested):
            if slot.gradient is not None:
                slot.ask_for_key()
        self._meet(Place.STEP, groups)
        return first

    def _enter_gradients(self, ballot: Ballot, slots: set[Slot]) -> None:
        if not slots:
            return
        ballot.digested[:] = [slot in slots for slot in self._listed]
        for index, group in enumerate(self._groups):
            if self.job.size > 1 and (doubted := [s for s in group.slots if s in slots]):
                ballot.gradient_digest[index] = digest_gradients(doubted)

    # The weights

    def _check_weights(self, own: Ballot, total: Ballot) -> None:
        """Runs just before an update: by then a script has undone what it did for one pass."""
        size = self.job.size
        if total.totals[Total.COMPARISONS_DUE]:
            self._comparison_due = self._comparison_due or _drift.AT_THE_START
        if self._rotation.found_drift(own, total, size):
            self._comparison_due = self._comparison_due or _drift.IN_TRAINING
        if total.totals[Total.UNSETTLED]:
            return
        self._has_new_round = False
        ranks = size - int(total.places[Place.JOIN])
        if ranks == size and (gone := self._where(total.gone == size)):
            try:
                self._compare(Place.STEP, self._at_their_end(gone), size, _drift.AT_THE_END)
            finally:
                self.roster.slots = [slot for slot in self.roster.slots if slot not in gone]
                self._relist()
            total = self._census.ballot(Place.STEP)
        if self._comparison_due is not None:
            live = [slot for slot in self._listed if slot.parameter is not None]
            self._compare(Place.STEP, live, ranks, self._comparison_due)
            self._comparison_due = None
        else:
            self._rotation.cut(self._listed, total, size)
            self._rotation.read()

    def _at_their_end(self, slots: Collection[Slot]) -> list[Slot]:
        """Those of `slots` that should still hold what was trained."""
        return [
            slot
            for group in self._groups
            if group.has_averaged and not _drift.holds_other_weights(group.slots)
            for slot in group.slots
            if slot in slots
        ]

    def _compare(self, place: Place, slots: Iterable[Slot], ranks: int, when: str) -> None:
        if self.job.size == 1:
            return
        chosen = set(slots)

        def enter(ballot: Ballot) -> None:
            _drift.enter_digests(ballot, [it for it in enumerate(self._listed) if it[1] in chosen])

        own, total = self._meet(place, fill=enter)
        if total.places[place] == ranks:
            _drift.compare_digests(self._listed, own, total, ranks, when)

    # Beginnings and ends

    def _is_sending(self) -> bool:
        return any(group.is_sending for group in self._groups)

    @contextlib.contextmanager
    def _exclusive(self) -> Iterator[None]:
        was_busy, self._is_busy = self._is_busy, True
        try:
            with _guards.bypassed():
                yield
        finally:
            self._is_busy = was_busy

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """What is interrupted in here leaves the ranks out of step, so nothing may follow it."""
        if self._failure is not None:
            raise Error(self._failure)
        try:
            with self._exclusive(), torch.inference_mode(False):
                yield
        except DriftError:
            raise
        except BaseException as error:
            self._failure = str(error) or f"averaging was interrupted by {type(error).__name__}"
            raise

    def _on_deletion(self) -> None:
        """A finalizer, so it may run anywhere. What it leaves, the next survey releases."""
        is_idle = not (self._is_busy or self._in_pass or self._is_sending() or self.has_left)
        is_main = threading.current_thread() is threading.main_thread()
        if is_idle and is_main and not self.job.is_forked:
            with contextlib.suppress(Error), self._working():
                self.roster.release_unused()

    def _leave(self) -> None:
        """Compares all weights, and leaves the models and optimizers as plain ones."""
        try:
            with self._working():
                self._end_failed_pass()
                for slot in self.roster.slots:
                    slot.settle()
                    _guards.trip(slot.parameter)
                slots = self._at_their_end(set(self._listed))
                when = self._comparison_due or _drift.AT_THE_END
                self._compare(Place.LEAVING, slots, self.job.size, when)
        finally:
            self.has_left = True
            for slot in self.roster.slots:
                slot.remove_hooks()
                slot.parameter = None


def _failed_unevenly() -> Error:
    return Error(
        "a backward pass raised on some ranks only, or at different points, after gradients had "
        "left; with overlap='none' a rank can try its pass again"
    )


def _edited_unevenly(slot: Slot) -> Error:
    return Error(
        f"only some ranks changed or cleared the gradient of '{slot.name}' after it was averaged; "
        "do so on every rank, or on a gradient from within no_sync()"
    )


def _changed_in_flight(slot: Slot) -> Error:
    return Error(
        f"the gradient of '{slot.name}' was changed while it was being averaged; register a hook "
        "that changes it before making the DistributedOptimizer, or use overlap='none'"
    )
