"""The optimizer that steps with the mean of all ranks' gradients."""

import collections
import contextlib
import functools
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer
from torch.optim import optimizer as optimizers

from gradsync import _collectives, _native
from gradsync._job import choice, current
from gradsync.torch import _guards
from gradsync.torch._averager import Averager
from gradsync.torch._broadcast import Stateful, broadcast_parameters, broadcast_state
from gradsync.torch._deferred import DeferredUpdates, can_defer
from gradsync.torch._gradients import GradientGroup, ParameterEntry
from gradsync.torch._steps import Steps

Overlap = Literal["none", "backward", "full"]
Compression = Literal["none", "fp16", "bf16"]
_Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class DistributedOptimizer(Optimizer):
    """Makes each backward pass leave the mean of all ranks' gradients in `model`, as DDP does.

    It returns `optimizer` itself, with this class's methods added, so a scheduler may be made
    before or after. The gradsync command's --overlap and --compression replace the arguments.

    Args:
        overlap: "backward" sends each gradient while backward goes on. With "full", `step` does not
            wait for the means either: it updates each parameter at its next use. A step whose
            gradients are read, as clipping does, runs as "backward".
        compression: What float32 and float64 gradients are rounded to on the way.
    """

    _gradsync: "_Training"

    def __new__(
        cls, optimizer: Optimizer, model: nn.Module, *_: Any, **__: Any
    ) -> "DistributedOptimizer":
        _check_arguments(optimizer, model)
        if not isinstance(optimizer, DistributedOptimizer):
            optimizer.__class__ = _joined_class(type(optimizer))  # type: ignore[arg-type]
        return optimizer  # type: ignore[return-value]

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module,
        *,
        overlap: Overlap = "backward",
        compression: Compression = "none",
    ) -> None:
        try:
            # The optimizer's own class has initialised it, and may have any attribute but this one.
            vars(self)["_gradsync"] = _Training(self, model, overlap, compression)
        except BaseException:
            if "_gradsync" not in vars(self):
                self.__class__ = _own_class(self)  # type: ignore[assignment]
            raise

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Backward passes within it only accumulate. The next one outside sends the total."""
        groups = self._gradsync.groups()
        for group in groups:
            group.pauses += 1
        try:
            yield
        finally:
            for group in groups:
                group.pauses -= 1

    def synchronize(self) -> None:
        """Returns once the gradients are means and the weights are up to date.

        It is needed only before reading gradients that the script has written, or whose last
        backward pass was within `no_sync`; then all ranks call it. Under full overlap a rank also
        needs it before reading weights in a way that is no tensor operation.
        """
        self._gradsync.synchronize(self)

    def join(self, *others: Stateful) -> None:
        """Call it on every rank after a loop in which some may have had fewer steps.

        A rank that has run out adds zeros to the others' means. At the end, all have the state of
        one that took every step: that of the model, of its optimizers, and of `others`, which
        should be the loop's schedulers and scalers.
        """
        self._gradsync.join(others)

    def zero_grad(self, *args: Any, **kwargs: Any) -> None:
        self._gradsync.averager.entries_of(self)  # Registers what the script has added by hand.
        if not kwargs.get("set_to_none", args[0] if args else True):
            self._gradsync.deferred.replace_gradients()
        super().zero_grad(*args, **kwargs)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        self._gradsync.averager.refresh()

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy is a plain optimizer."""
        self._gradsync.deferred.flush()
        state = self.__getstate__()
        if isinstance(state, dict):
            state = _without_ours(state)
        return object.__new__, (_own_class(self),), state


class _Training:
    """What a DistributedOptimizer adds to its optimizer. It keeps the model alive."""

    def __init__(self, optimizer: Optimizer, model: nn.Module, overlap: str, wire: str) -> None:
        global _averager
        job = self._job = current()
        if overlap not in ("none", "backward", "full"):
            raise ValueError(f"overlap is {overlap!r}, but must be one of none, backward, full")
        choice(_native.Compression, "compression", wire)
        overlap = job.native.overlap or overlap
        wire = job.native.compression or wire
        kind = _own_class(optimizer)
        if overlap == "full" and not can_defer(kind):
            name = kind.__name__
            warnings.warn(f"{name} is not of torch.optim, so overlap is 'backward'", stacklevel=3)
            overlap = "backward"

        self.averager = _averager = job.part(Averager)
        registry = self.averager.registry
        earlier = {entry.group for entry in registry.entries_of(map(id, model.parameters()))}
        if any((group.asked_overlap, group.compression) != (overlap, wire) for group in earlier):
            warnings.warn(
                f"the model takes its newest optimizer's overlap and compression, {overlap, wire}",
                stacklevel=3,
            )
        self._model = model
        self.registration = self.averager.register(model, optimizer, overlap, wire)
        self.deferred = DeferredUpdates(kind, registry, job.part(Steps))
        self._can_defer = can_defer(kind)
        self._deferred_lead = 0  # Steps that were deferred, less those that were not.
        _give_hooks(optimizer)
        if self._can_defer:
            optimizer.register_load_state_dict_pre_hook(self.deferred.flush)

    def groups(self) -> set[GradientGroup]:
        if self.averager.has_left:
            return set()
        self.averager.refresh()
        return {entry.group for entry in self.averager.registry.entries_of(self.registration.ids)}

    def synchronize(self, optimizer: Optimizer) -> None:
        self.deferred.flush()
        if not self.averager.has_left:
            self.averager.synchronize(self.groups(), set(self.averager.entries_of(optimizer)))

    def join(self, others: tuple[Stateful, ...]) -> None:
        self.deferred.flush()
        self.averager.follow_other_ranks()
        job, registry, groups = self._job, self.averager.registry, self.groups()
        took_all = np.zeros(job.size, np.int32)
        took_all[job.rank] = not any(group.missed_steps for group in groups)
        for group in groups:
            group.missed_steps = False
        if _collectives.sum_(took_all).all():
            return
        root = int(took_all.argmax())
        ids = set(self.registration.ids) - {id(None)}
        sharing = {it.number: it.optimizer() for it in registry.registrations if ids & set(it.ids)}
        # An unused optimizer may have been collected on only some ranks.
        holders = np.array(
            [sharing.get(n) is not None for n in range(registry.registered)], np.int32
        )
        on_all_ranks = np.flatnonzero(_collectives.sum_(holders) == job.size).tolist()
        broadcast_parameters(self._model, root)
        in_model = set(map(id, self._model.parameters()))
        named = self.registration.named_parameters()
        broadcast_parameters([each for each in named if id(each[1]) not in in_model], root)
        for holder in [*(sharing[number] for number in on_all_ranks), *others]:
            broadcast_state(holder, root)

    def defer_step(self, optimizer: Optimizer, entries: list[ParameterEntry]) -> Optimizer | None:
        """Under full overlap, defers the step and returns an idle stand-in for the optimizer."""
        groups = {entry.group for entry in entries}
        if not self._can_defer or any(group.overlap != "full" for group in groups):
            return None
        if is_compiled := _guards.compiler_is_used():
            warnings.warn("the script uses torch.compile, so overlap is 'backward'", stacklevel=1)
        is_read = any(group.was_read for group in groups) or _has_hooks_before_step(optimizer)
        # A gradient that no round has filled may be a tensor that the script will change.
        are_means = all(entry.is_mean or entry.gradient is None for entry in entries)
        defers = are_means and not (is_read or is_compiled)
        self.count_step(entries, was_deferred=defers)
        return self.deferred.defer(_without_ours(vars(optimizer))) if defers else None

    def count_step(self, entries: list[ParameterEntry], *, was_deferred: bool) -> None:
        """Tells the gradsync command of the overlap that most steps have had."""
        lead = self.averager.rounds.lead
        if lead is not None and lead.overlap == "full" and entries[0].group is lead:
            self._deferred_lead += 1 if was_deferred else -1
            usual = "full" if self._deferred_lead >= 0 else "backward"
            self._job.part(Steps).describe_model(self.averager.registry, usual, lead.compression)


# The averager of the newest job in which an optimizer was wrapped.
_averager: Averager | None = None


def _training_of(optimizer: Optimizer) -> _Training | None:
    """None for a plain optimizer, even one that has copied a wrapped one's attributes."""
    training: _Training | None = vars(optimizer).get("_gradsync")
    return training if training and training.registration.optimizer() is optimizer else None


def _entries_in_step(optimizer: Optimizer) -> list[ParameterEntry]:
    """The registered parameters that any optimizer is to update together with the other ranks."""
    training = _training_of(optimizer)
    if training is not None and training.averager.has_left:
        _refuse_in_another_job()
    entries = [] if _averager is None else _averager.entries_of(optimizer)
    # Within no_sync, a plain optimizer's step is this rank's own.
    return [] if training is None and any(entry.group.pauses for entry in entries) else entries


def _before_step(optimizer: Optimizer, args: Any, kwargs: dict[str, Any]) -> _Arguments | None:
    """Runs for every optimizer, since a wrapper may leave the update to a plain one within it."""
    if not (entries := _entries_in_step(optimizer)):
        return None
    averager = _averager
    assert averager is not None
    for entry in entries:
        _guards.trigger(entry.parameter)
    closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
    compares = not any(entry.group.pauses for entry in entries)
    training = _training_of(optimizer)
    # With a closure, the gradients that count are yet to come.
    averager.before_step([] if callable(closure) else entries, compares_weights=compares)
    if callable(closure):
        if training is not None:
            training.count_step(entries, was_deferred=False)
        closure = functools.partial(_run_closure, closure, averager, entries)
        if len(args) > 1 and "closure" not in kwargs:
            return (args[0], closure, *args[2:]), kwargs
        return args, kwargs | {"closure": closure}
    if training is not None and (stand_in := training.defer_step(optimizer, entries)) is not None:
        return (stand_in, *args[1:]), kwargs
    for entry in entries:
        entry.settle()
    return None


def _run_closure(
    closure: Callable[..., Any],
    averager: Averager,
    entries: list[ParameterEntry],
    *args: Any,
    **kwargs: Any,
) -> Any:
    loss = closure(*args, **kwargs)
    # The optimizer may have moved the weights for this pass, each rank its own way.
    averager.before_step(entries, compares_weights=False)
    for entry in entries:
        entry.settle()
    return loss


def _after_step(optimizer: Optimizer, _args: Any, _kwargs: dict[str, Any]) -> None:
    with _guards.bypassed():
        for entry in _entries_in_step(optimizer):
            entry.note_step()


@functools.cache
def _watch_all_steps() -> None:
    optimizers.register_optimizer_step_pre_hook(_before_step)
    optimizers.register_optimizer_step_post_hook(_after_step)


def _give_hooks(optimizer: Optimizer) -> None:
    """An optimizer that never called Optimizer.__init__ has a step that runs no hooks."""
    _watch_all_steps()
    for call, when in itertools.product(("step", "state_dict", "load_state_dict"), ("pre", "post")):
        if not hasattr(optimizer, name := f"_optimizer_{call}_{when}_hooks"):
            setattr(optimizer, name, collections.OrderedDict())
    optimizer._patch_step_function()


def _has_hooks_before_step(optimizer: Optimizer) -> bool:
    """They run after ours, and may change a gradient."""
    hooks = [
        *optimizer._optimizer_step_pre_hooks.values(),
        *optimizers._global_optimizer_pre_hooks.values(),
    ]
    return any(not str(getattr(hook, "__module__", "")).startswith("gradsync.") for hook in hooks)


def _refuse_in_another_job() -> None:
    """After its job an optimizer is a plain one, which in a new job would train each rank alone."""
    try:
        current()
    except _native.Error:
        return
    raise _native.Error(
        "this optimizer belongs to a job that has ended; give it to DistributedOptimizer again"
    )


def _without_ours(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if name != "_gradsync"}


def _get_state(optimizer: Optimizer) -> Any:
    attributes = vars(optimizer)
    if "_gradsync" in attributes:
        attributes["_gradsync"].deferred.flush()
    return attributes["state"]


def _set_state(optimizer: Optimizer, state: Any) -> None:
    _get_state(optimizer)
    vars(optimizer)["state"] = state


@functools.cache
def _joined_class(kind: type[Optimizer]) -> type[Optimizer]:
    members = {"state": property(_get_state, _set_state)} if can_defer(kind) else {}
    return type(kind.__name__, (DistributedOptimizer, kind), members)


def _own_class(optimizer: Optimizer) -> type[Optimizer]:
    return type(optimizer).__bases__[1]


def _check_arguments(optimizer: Optimizer, model: nn.Module) -> None:
    current()
    if not isinstance(optimizer, Optimizer) or not isinstance(model, nn.Module):
        raise TypeError("DistributedOptimizer takes an optimizer, and then the model itself")
    if isinstance(optimizer, DistributedOptimizer) and not optimizer._gradsync.averager.has_left:
        raise TypeError("this optimizer is a DistributedOptimizer already")
    if isinstance(optimizer, torch.optim.LBFGS):
        raise TypeError("LBFGS is not supported: each rank's line search would go its own way")
    for name, module in model.named_modules():
        if isinstance(module, nn.parallel.DistributedDataParallel):
            raise TypeError("a DDP model averages its own gradients; give it gradsync's ddp_hook")
        is_table = isinstance(module, nn.Embedding | nn.EmbeddingBag)
        if is_table and module.sparse and module.weight.requires_grad:
            raise TypeError(
                f"module '{name}' has sparse gradients, which are not supported; use sparse=False"
            )
