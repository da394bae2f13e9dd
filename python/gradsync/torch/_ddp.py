"""The communication hook through which DistributedDataParallel's buckets travel."""

import contextlib
import functools
import gc
import warnings
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._C._distributed_c10d import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim import optimizer as optimizers

from gradsync import _job
from gradsync._collectives import Handle, start_sum
from gradsync._keys import Pending
from gradsync._native import Error
from gradsync.torch import _drift, _guards
from gradsync.torch._autograd import AfterBackward, in_backward
from gradsync.torch._census import Ballot, Census, Place
from gradsync.torch._roster import parameters_of
from gradsync.torch._steps import Steps


class _Weights:
    """Compares one DDP model's weights across the ranks.

    Under DDP's join some ranks take no steps, so a step cannot wait for them. Its digests travel
    beside the next pass's buckets instead, and count only if every rank has taken it.
    """

    def __init__(self, job: _job.Job, named_parameters: list[tuple[str, Tensor]]) -> None:
        self._job = job
        self._replicas = [_drift.Replica(name, each) for name, each in named_parameters]
        _drift.choose_probes(self._replicas)
        self.ids = {id(each) for _, each in named_parameters}
        self._census = Census(job, len(self._replicas))
        self._rotation = _drift.Rotation()
        self._comparison_due: str | None = _drift.AT_THE_START
        self._own = self._census.ballot(Place.BACKWARD)
        self._open: tuple[Ballot, Pending] | None = None
        self._was_averaged = False  # Since the last step.
        self._is_updating = False

    def start(self) -> None:
        if self._open is None:
            self._rotation.enter(self._own)
            self._rotation.offer(self._own)
            self._open = self._census.start(self._own)

    def finish(self) -> None:
        if self._open is None:
            return
        (total, pending), self._open = self._open, None
        own, self._own = self._own, self._census.ballot(Place.BACKWARD)
        pending.wait()
        size = self._job.size
        self._was_averaged = True
        if self._comparison_due is not None and total.places[Place.STEP] == size:
            _drift.compare_digests(self._replicas, own, total, size, self._comparison_due)
            self._comparison_due = None
        if self._rotation.found_drift(own, total, size):
            self._comparison_due = _drift.IN_TRAINING
        self._rotation.cut(self._replicas, total, size)

    def before_step(self) -> None:
        if not self._was_averaged:
            return
        self._was_averaged, self._is_updating = False, True
        if self._comparison_due is not None:
            self._own.places[Place.STEP] = 1
            _drift.enter_digests(self._own, enumerate(self._replicas))
        self._rotation.read()

    def after_step(self) -> None:
        if self._is_updating:
            with _guards.bypassed():
                for replica in self._replicas:
                    replica.note_update()

    def release(self, *, keeps_digests: bool = True) -> None:
        self.ids = set()
        for replica in self._replicas:
            if replica.parameter is not None:
                replica.release(keeps_digest=keeps_digests and not self._job.is_forked)

    def compare_at_the_end(self) -> None:
        own = self._census.ballot(Place.LEAVING)
        if not _drift.holds_other_weights(self._replicas):
            _drift.enter_digests(own, enumerate(self._replicas))
        total = self._census.take(own)
        when = self._comparison_due or _drift.AT_THE_END
        if total.places[Place.LEAVING] == self._job.size:
            _drift.compare_digests(self._replicas, own, total, self._job.size, when)


class _Wrappers:
    """Finds the DDP wrapper that a bucket belongs to, which DDP does not tell a hook."""

    def __init__(self) -> None:
        self._found: dict[int, weakref.ref[DistributedDataParallel]] = {}  # By parameters' ids.
        self._hidden: set[int] = set()
        nn.modules.module.register_module_module_registration_hook(self._on_new_child)

    def of(self, parameter: Tensor) -> DistributedDataParallel | None:
        """None if it cannot be found, as after gc.freeze(), or is not the only one."""
        known = self._found.get(id(parameter))
        if known is not None and (wrapper := known()) is not None:
            return wrapper
        if id(parameter) in self._hidden:
            return None
        wrappers = _wrappers_with(parameter)
        if len(wrappers) > 1:
            del wrappers
            gc.collect()
            wrappers = _wrappers_with(parameter)
        if len({id(each.process_group) for each in wrappers}) != 1:
            self._hidden.add(id(parameter))
            return None
        self._found |= dict.fromkeys(map(id, wrappers[0].parameters()), weakref.ref(wrappers[0]))
        return wrappers[0]

    def _on_new_child(self, module: nn.Module, *_: object) -> None:
        if isinstance(module, DistributedDataParallel):
            self._found.clear()
            self._hidden.clear()


_wrappers = functools.cache(_Wrappers)


def _wrappers_with(parameter: Tensor) -> list[DistributedDataParallel]:
    return [
        each
        for each in gc.get_objects()
        # isinstance would run the code of every proxy object.
        if issubclass(type(each), DistributedDataParallel)
        and vars(each).get("_comm_hooks")
        and any(own is parameter for own in each.parameters())
    ]


class _Buckets:
    """The buckets in flight. DDP waits for them where Python cannot, so they end here first.

    That loses nothing, since by then backward has no more to do.
    """

    def __init__(self) -> None:
        self._job = _job.current()
        self._compression = self._job.native.compression or "none"
        self._open: list[tuple[Handle[Tensor], Future[Tensor]]] = []
        # For where DDP skips its last bucket, as it may one of unused parameters.
        self._after_backward = AfterBackward(self._finish)
        self._first_model = weakref.WeakValueDictionary[int, Tensor]()  # Its parameters, by id.
        self._first_model_is_known = False
        self._ends_step = False
        self._device = torch.device("cpu")
        self._job.part(Steps).introduce(self, "backward", self._compression)

        self._weights: list[_Weights] = []
        self._by_wrapper = weakref.WeakKeyDictionary[DistributedDataParallel, _Weights]()
        self._hooks = [
            optimizers.register_optimizer_step_pre_hook(self._before_step),
            optimizers.register_optimizer_step_post_hook(self._after_step),
        ]
        self._job.before_leaving.append(self._leave)

    def named_parameters(self) -> dict[str, Tensor]:
        """Buckets carry no names, and have the parameters about in reverse."""
        parameters = reversed(list(self._first_model.values()))
        return {f"parameter {index}": each for index, each in enumerate(parameters)}

    def start(self, bucket: GradBucket, wrapper: DistributedDataParallel | None) -> Future[Tensor]:
        if bucket.buffer().is_sparse:
            raise Error("the model has sparse gradients, which are not supported")
        if not self._first_model_is_known:
            self._first_model |= {id(each): each for each in bucket.parameters()}
        self._ends_step |= id(bucket.parameters()[0]) in self._first_model
        self._device = bucket.buffer().device
        if wrapper is not None and self._job.size > 1:
            self._weights_of(wrapper).start()
        handle = start_sum(bucket.buffer(), in_place=True, mean=True, compression=self._compression)
        future: Future[Tensor] = Future()
        self._open.append((handle, future))
        if bucket.is_last():
            self._finish()
        elif in_backward():
            self._after_backward.ask()
        return future

    def _weights_of(self, wrapper: DistributedDataParallel) -> _Weights:
        if (weights := self._by_wrapper.get(wrapper)) is None:
            model, ignored = wrapper.module, wrapper.parameters_to_ignore
            named: list[tuple[str, Tensor]] = list(model.named_parameters())
            weights = _Weights(self._job, [each for each in named if each[0] not in ignored])
            self._by_wrapper[wrapper] = weights
            self._weights.append(weights)
            # Not with the wrapper: the model may train on after only some ranks collect that.
            weakref.finalize(model, weights.release).atexit = False  # type: ignore[misc]
        return weights

    def _finish(self) -> None:
        buckets, self._open = self._open, []
        steps = self._job.part(Steps)
        steps.await_gpu(self._device)
        for handle, future in buckets:
            future.set_result(handle.wait())
        for weights in self._weights:
            weights.finish()
        self._first_model_is_known = True
        if self._ends_step:
            self._ends_step = False
            steps.end_round(self)

    def _updated_by(self, optimizer: Optimizer) -> list[_Weights]:
        ids = list(map(id, parameters_of(optimizer)))
        return [weights for weights in self._weights if not weights.ids.isdisjoint(ids)]

    def _before_step(self, optimizer: Optimizer, *_: Any) -> None:
        for weights in self._updated_by(optimizer):
            weights.before_step()

    def _after_step(self, optimizer: Optimizer, *_: Any) -> None:
        for weights in self._updated_by(optimizer):
            weights.after_step()

    def _leave(self) -> None:
        with contextlib.ExitStack() as cleanup:
            for hook in self._hooks:
                cleanup.callback(hook.remove)
            for weights in self._weights:
                cleanup.callback(weights.release, keeps_digests=False)
            for weights in self._weights:
                weights.compare_at_the_end()


def _process_group_of(state: object, wrapper: DistributedDataParallel | None) -> dist.ProcessGroup:
    if isinstance(state, dist.ProcessGroup):
        return state
    group: dist.ProcessGroup | None = dist.group.WORLD
    if wrapper is not None:
        group = wrapper.process_group
    elif any(each.size() < dist.get_world_size() for each in dist.distributed_c10d._world.pg_map):
        group = None
    if group is None:
        raise Error(
            "ddp_hook cannot tell which process group this model uses; pass it as the state: "
            "model.register_comm_hook(group, ddp_hook)"
        )
    return group


def ddp_hook(state: object, bucket: GradBucket) -> torch.futures.Future[Tensor]:
    """Has gradsync average a DDP model's gradients: `model.register_comm_hook(None, ddp_hook)`.

    It joins the job at its first call, unless the script has. It averages over the model's
    `process_group`, or over `state` if that is a process group. gradsync has no groups of its own,
    so a group of fewer ranks than the job carries its gradients itself, with a warning.
    """
    wrapper = _wrappers().of(bucket.parameters()[0])
    group = _process_group_of(state, wrapper)
    _job.init()
    job = _job.current()
    if group.size() == job.size:
        return job.part(_Buckets).start(bucket, wrapper)
    if dist.get_world_size() != job.size:
        raise Error(
            f"DDP has {dist.get_world_size()} ranks, but gradsync's job has {job.size}; "
            "start the script with torchrun or gradsync train"
        )
    warnings.warn(
        f"this DDP model's process group has {group.size()} of the job's {job.size} ranks, so its "
        "gradients travel through that group and not through gradsync",
        stacklevel=1,
    )
    return allreduce_hook(group, bucket)
