"""Finds weights that have drifted apart on the ranks, whatever the cause."""

import ctypes
import time
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from gradsync._job import DriftError
from gradsync.torch import _guards
from gradsync.torch._digest import digest
from gradsync.torch._status import Status, Total, disagree

# The share of the time that slices may take. It leaves room under 1% for the bookkeeping.
_TIME_SHARE = 0.0025
# A slice waits until its time budget is this large, so that its fixed cost stays a small part.
_LEAST_SECONDS = 0.0003
_LEAST_KIB = 64
# So that the offers of 4,096 ranks add up within an int32.
_MOST_KIB = 256 << 10
_PROBE_ELEMENTS = 4096


class _Probe:
    """Copies a parameter's last values. In a small model's step, even one `clone` would count."""

    def __init__(self) -> None:
        self._extent: tuple[int, int] | None = None  # The parameter's address and size.
        self._window: ctypes.Array[ctypes.c_char] | None = None  # Onto its last values there.
        self._owner: Tensor | None = None  # Keeps that memory from being freed.

    def sample(self, parameter: Tensor) -> Tensor | bytes:
        if (extent := (parameter.data_ptr(), parameter.nbytes)) != self._extent:
            self._extent, self._window, self._owner = extent, None, None
            if parameter.is_cpu and parameter.is_contiguous():
                size = min(parameter.numel(), _PROBE_ELEMENTS) * parameter.itemsize
                self._window = (ctypes.c_char * size).from_address(sum(extent) - size)
                self._owner = parameter.detach()
        if self._window is not None:
            return self._window.raw
        return parameter.detach().flatten()[-_PROBE_ELEMENTS:].clone()


class Replica:
    """This rank's copy of a parameter, which should have the same bits on every rank."""

    def __init__(self, name: str, parameter: Tensor) -> None:
        self.name = name
        self.parameter: Tensor | None = parameter  # Until it is released.
        self._updated: tuple[int, torch.dtype] | None = None  # Its version and type at that time.
        self.probe: _Probe | None = None  # See `choose_probes`.
        self._sample: Tensor | bytes | None = None  # Of a probe's values at that time.
        self._last_digest: int | None = None
        self._was_overwritten: bool | None = None

    def note_update(self) -> None:
        """An optimizer has just updated it. Call this with the guards bypassed."""
        if (parameter := self.parameter) is not None and parameter.requires_grad:
            self._updated = (parameter._version, parameter.dtype)
            self._sample = None if self.probe is None else self.probe.sample(parameter)

    def values(self) -> Tensor | None:
        """None if it is released, or a frozen parameter of a kind whose bits cannot be read."""
        parameter = self.parameter
        if parameter is None or not _guards.can_guard(parameter):
            return None
        _guards.trigger(parameter)
        is_plain = parameter.layout == torch.strided and not parameter.is_quantized
        return parameter if is_plain and not parameter.is_meta else None

    def digest(self) -> int | None:
        """The digest of its values, or of those that it had when it was released."""
        values = self.values()
        return self._last_digest if values is None else digest([values])

    def was_overwritten(self) -> bool | None:
        """Whether the script has written to it since its last update, if there was one."""
        values = self.values()
        if values is None or self._updated is None:
            return self._was_overwritten
        if self._updated != (values._version, values.dtype):
            return True
        if self._sample is None:
            return False
        return _bytes_of(self._sample) != _bytes_of(_Probe().sample(values))

    def release(self, *, keeps_digest: bool) -> None:
        """Lets go of the parameter. With its digest kept, it can still be compared."""
        if keeps_digest:
            self._last_digest, self._was_overwritten = self.digest(), self.was_overwritten()
        self.parameter = self._sample = None
        if self.probe is not None:
            self.probe = _Probe()  # The old one holds the parameter's memory.


def _bytes_of(sample: Tensor | bytes) -> bytes:
    return sample if isinstance(sample, bytes) else sample.cpu().view(torch.uint8).numpy().tobytes()


def choose_probes(model: Iterable[Replica]) -> None:
    """A write through `.data` leaves no trace, so the two smallest are copied at every update."""
    sizes = {}
    for replica in model:
        replica.probe = None
        if replica.parameter is not None and replica.parameter.requires_grad:
            sizes[replica] = replica.parameter.numel()
    for replica in sorted(sizes, key=sizes.__getitem__)[:2]:
        replica.probe = _Probe()


def holds_other_weights(model: Iterable[Replica]) -> bool:
    """Whether the script has replaced all that was trained, as by loading its best checkpoint."""
    answers = {replica: replica.was_overwritten() for replica in model}
    of_probes = [answer for replica, answer in answers.items() if replica.probe is not None]
    return set(answers.values()) - {None} == {True} or of_probes == [True, True]


def enter_digests(status: Status, replicas: Iterable[tuple[int, Replica]]) -> None:
    """Takes each replica with its index in the status."""
    for index, replica in replicas:
        if (value := replica.digest()) is not None:
            status.digested[index], status.weight_digest[index] = 1, value


def compare_digests(
    replicas: Sequence[Replica], own: Status, total: Status, ranks: int, when: str
) -> None:
    """Raises if a parameter whose digest all `ranks` gave differs between them."""
    differs = (total.digested == ranks) & disagree(own.weight_digest, total.weight_digest, ranks)
    if not differs.any():
        return
    first, *others = (replicas[index].name for index in np.flatnonzero(differs).tolist())
    rest = f" (as do {len(others)} more)" if others else ""
    raise DriftError(f"parameter '{first}' differs between the ranks{rest} {when}")


AT_THE_START = "from the start; call gradsync.torch.broadcast_parameters(model) before training"
_CAUSES = (
    "look for what only some ranks do to the weights, to `grad.data`, or to an optimizer's "
    "settings or state"
)
IN_TRAINING = f"during training; {_CAUSES}"
AT_THE_END = f"at the end of training; {_CAUSES}"


class SliceCheck:
    """Compares the weights slice by slice. Each is sized to take a fixed share of the time.

    The ranks offer sizes in one status, all cut the same slice, and a later status has its digest.
    """

    def __init__(self) -> None:
        self._paid_until = time.perf_counter()
        self._kib_per_second = float(1 << 20)
        self._has_offered = False  # Since the last cut. Most steps have not, and read no status.
        self._next = (0, 0)  # A replica's index, and a row of it.
        self._slice: list[tuple[Replica, slice | None]] = []
        self._digest: int | None = None

    def offer(self, status: Status) -> None:
        seconds = (time.perf_counter() - self._paid_until) * _TIME_SHARE
        if seconds >= _LEAST_SECONDS:
            kib = min(max(int(seconds * self._kib_per_second), _LEAST_KIB), _MOST_KIB)
            status.totals[Total.OFFERS], status.totals[Total.OFFERED_KIB] = 1, kib
            self._has_offered = True

    def cut(self, replicas: Sequence[Replica], total: Status, ranks: int) -> None:
        """Chooses the next slice, if all ranks have offered one."""
        self._slice = []
        has_offered, self._has_offered = self._has_offered, False
        if not has_offered or total.totals[Total.OFFERS] < ranks or not replicas:
            return
        room = (int(total.totals[Total.OFFERED_KIB]) << 10) // ranks
        index, row = self._next
        for _ in replicas:
            index %= len(replicas)
            parameter = replicas[index].parameter
            if parameter is not None and not total.gone[index] and _guards.can_guard(parameter):
                rows = parameter.shape[0] if parameter.dim() and parameter.numel() else 1
                row_bytes = max(1, parameter.numel() * parameter.dtype.itemsize // rows)
                end = min(rows, row + max(1, room // row_bytes))
                self._slice.append((replicas[index], slice(row, end) if rows > 1 else None))
                # Each parameter has a fixed cost too, about that of these bytes.
                room -= max(0, end - row) * row_bytes + (_LEAST_KIB << 10)
                if end < rows:
                    row = end
                    break
            index, row = index + 1, 0
            if room <= 0:
                break
        self._next = (index, row)

    def read(self) -> None:
        """Takes the digest of the slice that was cut, and charges its time to the budget."""
        if not self._slice:
            return
        # A GPU runs behind the script, and the work that it has queued is no cost of the slice.
        if (first := self._slice[0][0].values()) is not None and first.is_cuda:
            torch.cuda.current_stream(first.device).synchronize()
        began = time.perf_counter()
        by_device: dict[torch.device, list[Tensor]] = {}
        kib = 0.0
        for replica, rows in self._slice:
            if (values := replica.values()) is not None:
                part = values if rows is None else values.detach()[rows]
                by_device.setdefault(part.device, []).append(part)
                kib += part.nbytes / 1024 + _LEAST_KIB
        self._digest = digest([], repr([digest(each) for each in by_device.values()]).encode())
        self._slice = []
        seconds = time.perf_counter() - began
        self._kib_per_second = kib / seconds
        # A small model's unused budget does not accumulate.
        self._paid_until = max(self._paid_until + seconds / _TIME_SHARE, began)

    def enter(self, status: Status) -> None:
        """Puts the last slice's digest in a status."""
        if self._digest is not None:
            status.totals[Total.SLICES], status.totals[Total.SLICE_DIGEST] = 1, self._digest

    def found_drift(self, own: Status, total: Status, ranks: int) -> bool:
        """Judges the last slice, and forgets it."""
        own_digest, self._digest = self._digest, None
        if own_digest is None or total.totals[Total.SLICES] < ranks:
            return False
        return bool(disagree(own.totals, total.totals, ranks)[Total.SLICE_DIGEST])
