"""A small allreduce by which the ranks tell each other where they are, and what they hold."""

import enum
from typing import Any

import numpy as np

from gradsync._arrays import Dense
from gradsync._job import Job
from gradsync._keys import Group, Pending, Spec

Counts = np.ndarray[Any, np.dtype[np.int32]]


class Phase(enum.IntEnum):
    """Where in its training loop a rank reports its status."""

    BACKWARD = 0  # At the end of a backward pass.
    FAILED = 1  # After a backward pass that raised with gradients on their way.
    STEP = 2  # Before an optimizer's update.
    JOIN = 3  # Out of batches, and following the other ranks.
    LEAVING = 4  # At the end of the script.


class Total(enum.IntEnum):
    """The counters that are not per parameter or per group."""

    STOP = 0  # Ranks that want to stop.
    UNLISTED = 1  # Ranks with parameters that the status does not list yet.
    OFFERS = 2  # Ranks with time for a slice of the weights.
    OFFERED_KIB = 3
    SLICES = 4  # Ranks that give the digest of a slice.
    SLICE_DIGEST = 5
    UNSETTLED = 6  # Ranks whose weights may differ on purpose at this step.
    STEP_HAS_ENDED = 7  # Ranks that have told the gradsync command so, since their last update.
    COMPARISONS_DUE = 8  # Ranks that want all weights compared, which one in join may have missed.


class Status:
    """One rank's status, or the sum of all ranks' statuses. Flags add up to counts."""

    def __init__(self, parameters: int, groups: int, values: Counts | None = None) -> None:
        ends = np.cumsum([len(Phase), len(Total), 8 * parameters, 5 * groups]).tolist()
        self.values: Counts = np.zeros(ends[3], np.int32) if values is None else values
        self.phases: Counts = self.values[: ends[0]]
        self.totals: Counts = self.values[ends[0] : ends[1]]
        (
            self.has_gradient,
            self.needs_key,
            self.carries_mean,  # Its gradient includes a mean that was taken since the last step.
            self.edited,  # The script has changed or cleared such a gradient.
            self.edit_digest,  # A digest of the number of those edits.
            self.gone,  # The rank has released the parameter.
            self.digested,  # It is part of a digest in this status.
            self.weight_digest,
        ) = self.values[ends[1] : ends[2]].reshape(8, parameters)
        (
            self.sent,  # Gradients of the group are on their way.
            self.wanted,  # The group is to be averaged.
            self.sent_too_early,  # A gradient grew after it had left.
            self.outdated,  # The group's keys no longer fit its parameters.
            self.gradient_digest,
        ) = self.values[ends[2] :].reshape(5, groups)

    @property
    def training_ranks(self) -> int:
        """In a sum, the number of ranks that have not run out of batches."""
        return int(self.phases.sum() - self.phases[Phase.JOIN])

    def partial(self, counts: Counts) -> list[int]:
        """In a sum, the indices of flags that some of the training ranks have set, but not all."""
        ranks = self.training_ranks
        indices: list[int] = np.flatnonzero((counts > 0) & (counts < ranks)).tolist()
        return indices


def disagree(own_digests: Any, sums: Any, ranks: int) -> Any:
    """For each digest, whether `ranks` ranks gave different ones. Sums of int32 wrap around."""
    return (np.int64(own_digests) * ranks - sums) % (1 << 32) != 0


class StatusAllreduce:
    """Sums statuses. Creating one waits for all ranks, which must have as many parameters."""

    def __init__(self, job: Job, parameters: int, groups: int = 0) -> None:
        self._shape = (parameters, groups)
        name = f"(status of {parameters} parameters)"
        self._key = Group(job, [Spec(name, Status(*self._shape).values.shape, "int32")])

    def new_status(self, phase: Phase) -> Status:
        status = Status(*self._shape)
        status.phases[phase] = 1
        return status

    def start(self, own: Status) -> tuple[Status, Pending]:
        """The status that it returns holds the sum once the operation has ended."""
        total = Status(*self._shape, own.values.copy())
        return total, self._key.push_pull(0, Dense(total.values), mean=False)

    def take(self, own: Status) -> Status:
        total, pending = self.start(own)
        pending.wait()
        return total

    def release(self) -> None:
        self._key.release()
