"""The library's groups of keys. They keep each array alive while the library may use it."""

from collections.abc import Sequence
from dataclasses import dataclass

from gradsync import _arrays, _native, _nccl
from gradsync._arrays import Dense
from gradsync._job import Job
from gradsync._native import LaunchOrder


@dataclass(frozen=True)
class Spec:
    """What all ranks agree on about one key."""

    name: str
    shape: tuple[int, ...]
    type: str
    compression: str = "none"


class Pending:
    """An operation in flight. The job keeps its array alive until it is known to have succeeded."""

    def __init__(self, job: Job, key: str, ticket: _native.Ticket, dense: Dense) -> None:
        self._job, self._key, self._ticket = job, key, ticket
        self._gpu = dense.gpu
        self._succeeded = False
        job.lent[key] = dense

    def done(self) -> bool:
        return self._succeeded or self._ticket.done()

    def wait(self) -> None:
        if self._succeeded:
            return
        if self._ticket.done():
            self._ticket.wait()
        elif self._job.is_forked:
            raise _native.Error("a forked process cannot wait for its parent's operation")
        else:
            with self._job.waiting():
                self._ticket.wait()
        self._succeeded = True
        self._job.lent.pop(self._key, None)

    def wait_on_stream(self) -> None:
        """Makes the current CUDA stream wait in place of this thread, where the library can."""
        if self._gpu is None or self.done() or self._job.is_forked:
            self.wait()
            return
        with self._job.waiting():
            self._ticket.wait_on_stream(_arrays.current_stream(self._gpu).cuda_stream)
        # Whatever PyTorch reuses the memory for comes later on that stream.
        self._job.lent.pop(self._key, None)

    def keep_ahead_of_process_group(self) -> None:
        """Puts the operation before PyTorch's later NCCL collectives. All ranks must call it."""
        if self._gpu is None or not shares_nccl(self._job):
            return
        if _nccl.has_implicit_order():
            with self._job.waiting():
                self._ticket.queued().wait()
        else:
            self.wait_on_stream()


def shares_nccl(job: Job) -> bool:
    """Whether gradsync would launch NCCL kernels for CUDA tensors, and PyTorch may as well."""
    return job.native.uses_nccl_allreduce and _nccl.has_process_group()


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
        if gpu is not None:
            job.gpu = gpu

    def push_pull(self, index: int, dense: Dense, *, mean: bool, in_order: bool = False) -> Pending:
        """With `in_order`, NCCL takes keys as they come, so that a stream can wait for them."""
        key, order = self._free_key(index), _launch_order(dense, in_order=in_order)
        ticket = self._job.native.push_pull(key, dense.export(), dense.stream(), order, mean)
        return self._lend(index, ticket, dense)

    def broadcast(self, index: int, dense: Dense, root: int) -> Pending:
        key, order = self._free_key(index), _launch_order(dense, in_order=False)
        ticket = self._job.native.broadcast(key, dense.export(), dense.stream(), order, root)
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


def _launch_order(dense: Dense, *, in_order: bool) -> LaunchOrder:
    if dense.gpu is not None and _nccl.has_process_group():
        return LaunchOrder.beside_own_nccl
    return LaunchOrder.as_submitted if in_order else LaunchOrder.by_urgency


def _unused_name(job: Job, preferred: str) -> str:
    name, count = preferred, 1
    while name in job.key_names:
        count += 1
        name = f"{preferred} #{count}"
    job.key_names.add(name)
    return name
