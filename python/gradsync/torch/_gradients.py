"""What is known of each parameter's gradient, and the keys by which gradients travel."""

import warnings
import weakref
import zlib
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from gradsync._arrays import DenseTensor
from gradsync._job import Job
from gradsync._keys import Group, Pending, Spec, shares_nccl
from gradsync._native import Error
from gradsync.torch import _guards
from gradsync.torch._digest import digest
from gradsync.torch._drift import Replica, choose_probes

_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# A frozen parameter keeps its key for this many rounds, since a GAN thaws it again at every step.
_ROUNDS_UNTIL_LEFT_OUT = 16
# In place of a count of writes, once the script has given a parameter another gradient or none.
_REPLACED = 1 << 30


class _Layout(NamedTuple):
    """What a parameter's key was made for."""

    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device


class ParameterEntry(Replica):
    """One parameter's part in the averaging.

    Only what has happened to the gradient tensor itself says whether it is a mean, so an entry
    remembers the tensor that it last saw, and that tensor's version.
    """

    def __init__(self, name: str, parameter: Tensor, group: "GradientGroup") -> None:
        super().__init__(name, parameter)
        self.group = group
        self.hooks: list[RemovableHandle] = []
        self._rounds_to_keep_key = 0
        self.key: int | None = None  # Its index among the group's keys.
        self.layout: _Layout | None = None
        self.order: list[int] = []  # Of its dimensions in memory, the outermost first.
        self.update_is_due = False

        # These three are as of the last `notice_edits`. Status describes `carries_mean`.
        self.is_mean = False  # No step has used it yet.
        self.carries_mean = False
        self._edits = 0  # The script's writes to a gradient that carried a mean.
        self._edits_when_seen = 0
        self.is_shared = False  # The script made the gradient tensor, and may have views of it.
        self._seen: tuple[weakref.ref[Tensor], int, int] | None = None
        self._used: tuple[weakref.ref[Tensor], int] | None = None  # As the last update left it.

        self.sent = False  # In the round that is open.
        self.sent_zeros = False
        self.sent_too_early = False  # `grad` then holds only what came after the send.
        # These stay until the mean is known to be there.
        self.mean: Tensor | None = None
        self.pending: Pending | None = None
        self._copy: Tensor | None = None  # What travels in place of `mean`, if anything.

    @property
    def gradient(self) -> Tensor | None:
        return None if self.parameter is None else self.parameter.grad

    @property
    def needs_key(self) -> bool:
        return self._rounds_to_keep_key > 0

    @property
    def edited(self) -> bool:
        return self._edits > 0

    def edit_digest(self) -> int:
        """A sum of counts would not do, since unequal counts can have the mean of equal ones."""
        return zlib.crc32(b"%d" % self._edits) >> 1 if self._edits else 0

    def forget_edits(self) -> None:
        self._edits = self._edits_when_seen = 0

    def ask_for_key(self) -> None:
        self._rounds_to_keep_key = _ROUNDS_UNTIL_LEFT_OUT

    def dense_gradient(self) -> Tensor | None:
        gradient = self.gradient
        if gradient is not None and gradient.layout != torch.strided:
            raise Error(f"parameter '{self.name}' has a sparse gradient, which is not supported")
        return gradient

    def remember_gradient(self) -> None:
        gradient = self.dense_gradient()
        self._seen, self._edits_when_seen = None, self._edits
        if gradient is not None:
            self._seen = (weakref.ref(gradient), gradient._version, gradient.data_ptr())

    def has_same_tensor(self) -> bool:
        gradient = self.gradient
        return gradient is not None and self._seen is not None and self._seen[0]() is gradient

    def is_untouched(self) -> bool:
        gradient = self.gradient
        if gradient is None or self._seen is None or self._seen[0]() is not gradient:
            return False
        return self._seen[1:] == (gradient._version, gradient.data_ptr())

    def notice_edits(self) -> None:
        if (self.is_mean or self.carries_mean or self._edits) and not self.is_untouched():
            if self.carries_mean or self._edits:
                self._edits = min(self._edits_when_seen + self._writes_since_seen(), _REPLACED)
            self.is_mean = self.carries_mean = False

    def _writes_since_seen(self) -> int:
        gradient, seen = self.gradient, self._seen
        if gradient is None or seen is None or seen[0]() is not gradient:
            return _REPLACED
        return gradient._version - seen[1] if gradient.data_ptr() == seen[2] else _REPLACED

    def catch_up(self) -> None:
        """Waits for the last mean, and notices what the script has done to the gradient since."""
        self.settle()
        self.notice_edits()
        if not self.has_same_tensor():
            self.is_shared = self.gradient is not None

    def note_step(self) -> None:
        """An optimizer has used the gradient. Call this with the guards bypassed."""
        if not self.is_mean:
            self.catch_up()
            self.remember_gradient()
        self.is_mean = False
        self.note_update()

    def note_update(self) -> None:
        super().note_update()
        gradient = self.gradient
        self._used = None if gradient is None else (weakref.ref(gradient), gradient._version)

    def was_refilled(self) -> bool:
        """Whether the script has written more than zeros to it since the last pass or update."""
        gradient, used = self.gradient, self._used
        if gradient is None or self.is_untouched():
            return False
        is_used = used is not None and used[0]() is gradient and used[1] == gradient._version
        return not is_used and bool(gradient.any())

    def is_outdated(self) -> bool:
        it = self.parameter
        return it is not None and self.layout != (it.shape, it.stride(), it.dtype, it.device)

    def send(self, keys: Group, *, zeros: bool = False) -> None:
        """After `catch_up`, starts the mean of the gradient, or of zeros where there is none."""
        assert self.key is not None and self.layout is not None
        gradient = None if zeros else self.dense_gradient()
        self.sent, self.sent_zeros = True, gradient is None
        if gradient is None:
            memory = torch.zeros(
                self.key_shape(), dtype=self.layout.dtype, device=self.layout.device
            )
            gradient = self._as_gradient(memory)
        else:
            assert self.parameter is not None
            _guards.trigger(gradient)
            memory = gradient.detach().permute(self.order)
            if not memory.is_contiguous() or memory.is_inference():
                memory = memory.clone(memory_format=torch.contiguous_format)
                gradient = self.parameter.grad = self._as_gradient(memory)
                self.is_shared = False
                self.remember_gradient()
            elif self.is_shared:
                # Another parameter's gradient may have the same memory.
                memory = self._copy = memory.clone()
        self.mean = gradient
        # Urgency gains nothing unless the next forward pass can begin with some means missing.
        in_order = self.group.overlap != "full"
        self.pending = keys.push_pull(self.key, DenseTensor(memory), mean=True, in_order=in_order)

    def end_round(self, *, some_rank_had_one: bool) -> None:
        """Makes `grad` the tensor that the mean arrives in."""
        parameter, mean = self.parameter, self.mean
        assert mean is not None
        if parameter is not None and some_rank_had_one:
            if self.sent_too_early and (rest := parameter.grad) is not None:
                self.settle()
                rest.detach().add_(mean)
            elif self.sent_too_early or self.sent_zeros:
                parameter.grad = mean
            self.remember_gradient()
        if not some_rank_had_one:
            self._rounds_to_keep_key -= 1
        self.carries_mean = parameter is not None and some_rank_had_one
        self.is_mean = self.carries_mean and not self.sent_too_early
        self.sent = self.sent_too_early = False
        self.forget_edits()
        if self._copy is not None:
            self.settle()

    def guard_until_settled(self) -> None:
        if self.mean is not None and self.mean is self.gradient:
            _guards.guard(self.mean, self._on_read)

    def take(self) -> Pending | None:
        """Leaves the wait for the mean to the caller."""
        pending, self.pending = self.pending, None
        self.settle()
        return pending

    def settle(self) -> None:
        """Returns once the last mean has arrived, or the current CUDA stream waits for it."""
        if self.mean is None:
            return
        if self.pending is not None:
            self.pending.wait_on_stream()
        _guards.unguard(self.mean, self._on_read)
        if self._copy is not None:
            self.mean.data.copy_(self._as_gradient(self._copy))
        self.mean = self.pending = self._copy = None

    def remove_hooks(self) -> None:
        while self.hooks:
            self.hooks.pop().remove()

    def release(self, *, keeps_digest: bool) -> None:
        self.remove_hooks()
        self.settle()
        _guards.trigger(self.parameter)
        super().release(keeps_digest=keeps_digest and self.group.has_averaged)

    def key_shape(self) -> tuple[int, ...]:
        assert self.layout is not None
        return tuple(self.layout.shape[dimension] for dimension in self.order)

    def _as_gradient(self, memory: Tensor) -> Tensor:
        return memory.permute(np.argsort(self.order).tolist())

    def _on_read(self, _gradient: Tensor) -> None:
        self.group.was_read = True
        self.settle()


class GradientGroup:
    """The gradients of one model, which travel together or not at all."""

    def __init__(self, job: Job, overlap: str, compression: str, age: int) -> None:
        self._job = job
        self.asked_overlap = self.overlap = overlap
        self.compression = compression
        self.age = age  # The number of the first registration with any of its parameters.
        self.entries: list[ParameterEntry] = []  # Those that a status lists.
        self.indices = np.zeros(0, np.intp)  # Their positions in a status.
        self.keyed: list[ParameterEntry] = []
        self._keys: Group | None = None
        self.device = torch.device("cpu")

        self.is_outdated = False  # A parameter has changed its shape, type or device.
        self.must_renew_keys = False  # All ranks agree on this flag.
        self.pauses = 0  # The `no_sync` blocks that the script is in.
        self.has_unsent = False  # A backward pass has added to a gradient.
        self.is_sending = False  # A round is open.
        self.was_read = False  # The script has read a guarded gradient of the last round.
        self.has_averaged = False
        self.missed_steps = False  # Others have trained it while this rank was in `join`.

    @property
    def can_send(self) -> bool:
        return self._keys is not None and not self.is_outdated

    def choose_overlap(self) -> None:
        """Keeps gradsync's NCCL kernels apart from PyTorch's. No round may be open.

        Ranks may compute different gradients, in any order. So a rank cannot launch a mean at a
        fixed place among the collectives of its backward pass, such as SyncBatchNorm's.
        """
        is_shared = self.device.type == "cuda" and shares_nccl(self._job)
        if is_shared and self.overlap != "none":
            warnings.warn(
                "torch.distributed has an NCCL process group, whose collectives could deadlock "
                "with gradsync's, so overlap is 'none'; to overlap, use DDP with ddp_hook, or give "
                "init_process_group the backend 'gloo'",
                stacklevel=1,
            )
        self.overlap = "none" if is_shared else self.asked_overlap

    def make_keys(self, entries: Sequence[ParameterEntry]) -> None:
        """All ranks call it with the same entries."""
        parameters = [entry.parameter for entry in entries if entry.parameter is not None]
        check_parameters(list(zip([entry.name for entry in entries], parameters, strict=True)))
        self.release_keys()
        specs: list[Spec] = []
        for entry, parameter in zip(entries, parameters, strict=True):
            shape, strides, dtype = parameter.shape, parameter.stride(), parameter.dtype
            self.device = parameter.device
            entry.layout = _Layout(shape, strides, dtype, self.device)
            entry.key = len(specs)
            entry.order = sorted(range(len(shape)), key=strides.__getitem__, reverse=True)
            # Ranks that lay a parameter out differently must not agree on its key.
            long = [dimension for dimension in entry.order if shape[dimension] > 1]
            name = entry.name if long == sorted(long) else f"{entry.name} in the order {long}"
            kind = str(dtype).removeprefix("torch.")
            specs.append(Spec(name, entry.key_shape(), kind, self.compression))
        if specs:
            gpu = self.device.index if self.device.type == "cuda" else None
            self._keys = Group(self._job, specs, gpu)
        self.keyed = list(entries)
        self.choose_overlap()
        choose_probes(self.entries)
        self.is_outdated = self.must_renew_keys = False

    def release_keys(self) -> None:
        self.wait()
        if self._keys is not None:
            self._keys.release()
        for entry in self.keyed:
            entry.key = None
        self._keys, self.keyed = None, []

    def send(self, entry: ParameterEntry, *, zeros: bool = False) -> None:
        assert self._keys is not None
        self.is_sending = True
        entry.send(self._keys, zeros=zeros)

    def send_the_rest(self, *, zeros: bool = False) -> None:
        for entry in self.keyed:
            if not entry.sent:
                entry.catch_up()
                self.send(entry, zeros=zeros)

    def end_round(self, had_gradients: set[ParameterEntry]) -> None:
        """A parameter that had no gradient on any rank is left without, so optimizers skip it."""
        for entry in self.keyed:
            entry.end_round(some_rank_had_one=entry in had_gradients)
        self.is_sending = False
        # No guard would see the script use a view that it has of a gradient.
        self.was_read = any(entry.is_shared for entry in self.keyed)

    def wait(self) -> None:
        with self._job.waiting():
            for entry in self.keyed:
                entry.settle()


def digest_gradients(entries: Iterable[ParameterEntry]) -> int:
    gradients, names = [], []
    for entry in entries:
        entry.settle()
        if (gradient := entry.dense_gradient()) is not None:
            gradients.append(gradient)
            names.append(entry.name)
    return digest(gradients, "\n".join(names).encode())


def check_parameters(named_parameters: Sequence[tuple[str, Tensor]]) -> None:
    """Raises unless their gradients can travel as one group."""
    for name, parameter in named_parameters:
        first_name, first = named_parameters[0]
        if not _guards.can_guard(parameter) or parameter.layout != torch.strided:
            kind = "sparse" if parameter.is_sparse else f"a {type(parameter).__name__}"
            raise TypeError(f"parameter '{name}' is {kind}, which is not supported")
        if parameter.dtype not in _TYPES or parameter.device.type not in ("cpu", "cuda"):
            raise TypeError(
                f"parameter '{name}' is {parameter.dtype} on {parameter.device}, which is not "
                "supported"
            )
        if parameter.device != first.device:
            raise TypeError(
                f"parameter '{name}' is on {parameter.device} and '{first_name}' on "
                f"{first.device}, but a model on several devices is not supported"
            )
