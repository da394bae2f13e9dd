"""Refuses loops whose ranks do things in orders that no mean can reconcile."""

from collections.abc import Sequence

from gradsync._native import Error
from gradsync.torch._gradients import ParameterEntry
from gradsync.torch._status import Phase, Status, disagree

_ADVICE = (
    "Give every rank the same passes and steps: where a rank has no loss, multiply the model's "
    "output by 0"
)


class OrderCheck:
    """Checks each summed status against the earlier ones of its step.

    A round averages each rank's next pass, even if the ranks have skipped different ones. The sum
    is still right unless an edit, such as clipping, lies between those passes. One rank then has
    that edit still to come, and another has already made it. So the ranks' counts of writes differ
    at some later point of the step, unless all throw the sum away.
    """

    def __init__(self) -> None:
        # Since the last step:
        self._passes_were_uneven = False
        self._edited: ParameterEntry | None = None

    def start_next_step(self) -> None:
        self._passes_were_uneven, self._edited = False, None

    def check(self, listed: Sequence[ParameterEntry], own: Status, total: Status) -> None:
        if total.phases[Phase.FAILED]:
            raise failed_unevenly()
        if (total.sent * total.outdated).any():
            raise Error("only some ranks changed the type, shape or device of a parameter")
        has_edits = bool(total.edited.any())
        if own.phases[Phase.JOIN]:
            return  # This rank does not know where the others' steps begin.
        if has_edits:
            self._edited = listed[int(total.edited.argmax())]
        if total.phases[Phase.BACKWARD] and total.phases[Phase.STEP]:
            self._passes_were_uneven = True
        if self._passes_were_uneven and self._edited is not None:
            raise Error(
                "some ranks had fewer backward passes that reached a parameter than others, and "
                f"the gradient of '{self._edited.name}' was clipped, cleared or changed before "
                f"they caught up. {_ADVICE}"
            )
        if has_edits:
            self._check_edits(listed, own, total)

    def _check_edits(self, listed: Sequence[ParameterEntry], own: Status, total: Status) -> None:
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


def edited_unevenly(entry: ParameterEntry) -> Error:
    return Error(
        f"only some ranks changed or cleared the gradient of '{entry.name}' after it was averaged; "
        "do so on every rank, or on a gradient from within no_sync(). To log the norm, call "
        "clip_grad_norm_ on every rank, or take the norm without clipping, as with grad.norm(). If "
        f"every rank makes the change, they have skipped different backward passes. {_ADVICE}"
    )


def changed_in_flight(entry: ParameterEntry) -> Error:
    return Error(
        f"the gradient of '{entry.name}' was changed while it was being averaged; register a hook "
        "that changes it before making the DistributedOptimizer, or use overlap='none'"
    )
