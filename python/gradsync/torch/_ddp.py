"""The communication hook through which DistributedDataParallel's buckets travel."""

import functools
import gc
import warnings
import weakref

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch._C._distributed_c10d import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from gradsync import _job, _nccl
from gradsync._collectives import Handle, start_sum
from gradsync._keys import shares_nccl
from gradsync._native import Error
from gradsync.torch._autograd import AfterBackward, in_backward
from gradsync.torch._ddp_weights import DdpWeights, ModelWeights
from gradsync.torch._steps import Steps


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
    """The buckets in flight. They are awaited here, before DDP awaits them outside Python.

    That costs no overlap, since the backward pass has ended by then.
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
        self._compared: list[ModelWeights] = []  # Those whose status travels with the buckets.
        self._job.part(Steps).describe_model(self, "backward", self._compression)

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
        device = bucket.buffer().device
        if wrapper is not None and self._job.size > 1:
            self._compared.append(weights := self._job.part(DdpWeights).of(wrapper, device))
            weights.start()
        if bucket.index() == 0 and device.type == "cuda":
            self._report_overlap()
        handle = start_sum(
            bucket.buffer(), in_place=True, mean=True, compression=self._compression, on_stream=True
        )
        future: Future[Tensor] = Future()
        self._open.append((handle, future))
        if bucket.is_last():
            self._finish()
        elif in_backward():
            self._after_backward.ask()
        return future

    def _report_overlap(self) -> None:
        """See Pending.keep_ahead_of_process_group."""
        if shares_nccl(self._job) and not _nccl.has_implicit_order():
            warnings.warn(
                "backward waits for each bucket, or gradsync's NCCL collectives could deadlock "
                "with PyTorch's; to overlap them, use NCCL 2.26 or later and import gradsync.torch "
                "before init_process_group, which sets NCCL_LAUNCH_ORDER_IMPLICIT=1",
                stacklevel=1,
            )
            self._job.part(Steps).describe_model(self, "none", self._compression)

    def _finish(self) -> None:
        buckets, self._open = self._open, []
        for handle, future in buckets:
            future.set_result(handle.wait())
        while self._compared:
            self._compared.pop().finish()
        self._first_model_is_known = True
        if self._ends_step:
            self._ends_step = False
            self._job.part(Steps).end_round(self)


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
    if wrapper is None or group.size() == 1:
        return allreduce_hook(group, bucket)
    weights = job.part(DdpWeights).of(wrapper, bucket.buffer().device, group)
    weights.start()
    future = allreduce_hook(group, bucket)
    if bucket.is_last():
        weights.finish()
    else:
        weights.finish_after_backward()
    return future
