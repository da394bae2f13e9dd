"""The library's groups of keys, with the care for memory that Python owes them."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradsync import _native
from gradsync._arrays import Dense
from gradsync._job import Job


@dataclass(frozen=True)
class Spec:
    """What all ranks agree on about one key."""

    name: str
    shape: tuple[int, ...]
    type: str
    compression: str = "none"


class Pending:
    """An operation in flight. The job keeps its array alive until it is known to have succeeded."""

    def __init__(self, job: Job, key: str, ticket: _native.Ticket, array: object) -> None:
        self._job, self._key, self._ticket = job, key, ticket
        self._succeeded = False
        job.lent[key] = array

    def done(self) -> bool:
        return self._succeeded or self._ticket.done()

    def wait(self) -> None:
        if self._succeeded:
            return
        if self._job.is_forked and not self._ticket.done():
            raise _native.Error("a forked process cannot wait for its parent's operation")
        self._ticket.wait()
        self._succeeded = True
        self._job.lent.pop(self._key, None)


class Group:
    """Keys that travel together: submit all of them before waiting on any.

    Making one waits for all ranks to make the same. An operation waits for its key's last.
    """

    def __init__(self, job: Job, specs: Sequence[Spec], gpu: int | None = None) -> None:
        self._job = job
        self._keys = [_unused_name(job, spec.name) for spec in specs]
        self._last: list[Pending | None] = [None] * len(specs)
        native_specs = [
            _native.Spec(
                key,
                spec.shape,
                _native.DataType[spec.type],
                _native.Compression[spec.compression if "float" in spec.type else "none"],
            )
            for key, spec in zip(self._keys, specs, strict=True)
        ]
        try:
            job.native.init(native_specs, gpu)
        except _native.Error:
            # The ranks disagreed, and may go on to agree on something else.
            job.key_names.difference_update(self._keys)
            raise

    def push_pull(self, index: int, dense: Dense, *, mean: bool) -> Pending:
        key = self._free_key(index)
        ticket = self._job.native.push_pull(key, dense.export(), dense.stream(), mean)
        return self._lend(index, ticket, dense)

    def broadcast(self, index: int, dense: Dense, root: int) -> Pending:
        key = self._free_key(index)
        ticket = self._job.native.broadcast(key, dense.export(), dense.stream(), root)
        return self._lend(index, ticket, dense)

    def wait(self) -> None:
        for index in range(len(self._keys)):
            self._free_key(index)

    def release(self) -> None:
        self.wait()
        if self._keys:
            self._job.native.release(self._keys[0])
        self._job.key_names.difference_update(self._keys)

    def _free_key(self, index: int) -> str:
        if last := self._last[index]:
            last.wait()
        return self._keys[index]

    def _lend(self, index: int, ticket: _native.Ticket, dense: Dense) -> Pending:
        pending = self._last[index] = Pending(self._job, self._keys[index], ticket, dense)
        return pending


def _unused_name(job: Job, wish: str) -> str:
    name, count = wish, 1
    while name in job.key_names:
        count += 1
        name = f"{wish} #{count}"
    job.key_names.add(name)
    return name
