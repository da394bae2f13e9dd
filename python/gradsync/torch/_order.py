"""Refuses loops whose ranks do things in orders that no mean can reconcile."""

from collections.abc import Sequence

from gradsync._native import Error
from gradsync.torch._census import Ballot, Place, disagree
from gradsync.torch._gradients import Slot

_ADVICE = (
    "Give every rank the same passes and steps: where a rank has no loss, multiply the model's "
    "output by 0"
)


class OrderCheck:
    """Judges each census by the earlier ones.

    A round joins each rank's next pass, whichever the script meant. That gives the right sum unless
    an edit, such as clipping, lies between the two passes. The rank of the earlier pass then has
    that edit still to come, and the other has it behind. So between two later censuses of the step
    their counts of writes differ, unless both throw the sum away.
    """

    def __init__(self) -> None:
        # Since the last step:
        self._passes_were_uneven = False
        self._edited: Slot | None = None

    def start_next_step(self) -> None:
        self._passes_were_uneven, self._edited = False, None

    def check(self, listed: Sequence[Slot], own: Ballot, total: Ballot) -> None:
        if total.places[Place.FAILED]:
            raise failed_unevenly()
        if (total.sent * total.outdated).any():
            raise Error("only some ranks changed the type, shape or device of a parameter")
        has_edits = bool(total.edited.any())
        if own.places[Place.JOIN]:
            return  # This rank does not know where the others' steps begin.
        if has_edits:
            self._edited = listed[int(total.edited.argmax())]
        if total.places[Place.BACKWARD] and total.places[Place.STEP]:
            self._passes_were_uneven = True
        if self._passes_were_uneven and self._edited is not None:
            raise Error(
                "some ranks had fewer backward passes that reached a parameter than others, and "
                f"the gradient of '{self._edited.name}' was clipped, cleared or changed before "
                f"they caught up. {_ADVICE}"
            )
        if has_edits:
            self._check_edits(listed, own, total)

    def _check_edits(self, listed: Sequence[Slot], own: Ballot, total: Ballot) -> None:
        # Even an edit that changes no bit here may have changed one rank's pass in a plain process.
        if partly_edited := total.partial(total.edited):
            raise edited_unevenly(listed[partly_edited[0]])
        ranks = total.training_ranks
        differs = (total.edited == ranks) & disagree(own.edit_digest, total.edit_digest, ranks)
        if differs.any():
            raise Error(
                "some ranks clipped, cleared or changed the gradient of "
                f"'{listed[int(differs.argmax())].name}' more often than others after it was "
                f"averaged, as when they skip different backward passes. {_ADVICE}"
            )


def failed_unevenly() -> Error:
    return Error(
        "a backward pass raised on some ranks only, or at different points, after gradients had "
        "left; with overlap='none' a rank can try its pass again"
    )


def edited_unevenly(slot: Slot) -> Error:
    return Error(
        f"only some ranks changed or cleared the gradient of '{slot.name}' after it was averaged; "
        "do so on every rank, or on a gradient from within no_sync(). To log the norm, call "
        "clip_grad_norm_ on every rank, or take the norm without clipping, as with grad.norm(). If "
        f"every rank makes the change, they have skipped different backward passes. {_ADVICE}"
    )


def changed_in_flight(slot: Slot) -> Error:
    return Error(
        f"the gradient of '{slot.name}' was changed while it was being averaged; register a hook "
        "that changes it before making the DistributedOptimizer, or use overlap='none'"
    )
