"""Refuses loops whose ranks do things in orders that no mean can reconcile."""

from collections.abc import Sequence

from gradsync._native import Error
from gradsync.torch._census import Ballot, Place
from gradsync.torch._gradients import Slot


class OrderCheck:
    """Judges each census by those since the last step. It sees only sums, so all ranks agree."""

    def __init__(self) -> None:
        self._passes_were_uneven = False
        self._edited: Slot | None = None

    def check(self, listed: Sequence[Slot], total: Ballot) -> None:
        if total.edited.any():
            self._edited = listed[int(total.edited.argmax())]
        if total.places[Place.BACKWARD] and total.places[Place.STEP]:
            self._passes_were_uneven = True
        if self._passes_were_uneven and self._edited is not None:
            raise Error(
                "some ranks had fewer backward passes that reached a parameter than others, and "
                f"the gradient of '{self._edited.name}' was clipped, cleared or changed before "
                "they caught up. Give every rank the same passes and steps: where a rank has no "
                "loss, multiply the model's output by 0"
            )
        if total.wanted.any() and (uneven := total.partial(total.edited)):
            raise edited_unevenly(listed[uneven[0]])


def failed_unevenly() -> Error:
    return Error(
        "a backward pass raised on some ranks only, or at different points, after gradients had "
        "left; with overlap='none' a rank can try its pass again"
    )


def edited_unevenly(slot: Slot) -> Error:
    return Error(
        f"only some ranks changed or cleared the gradient of '{slot.name}' after it was averaged; "
        "do so on every rank, or on a gradient from within no_sync()"
    )


def changed_in_flight(slot: Slot) -> Error:
    return Error(
        f"the gradient of '{slot.name}' was changed while it was being averaged; register a hook "
        "that changes it before making the DistributedOptimizer, or use overlap='none'"
    )
