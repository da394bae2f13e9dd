"""Compares the weights of DDP models across the ranks that train them."""

import contextlib
import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim import optimizer as optimizers

from gradsync._job import Job, current
from gradsync._keys import Pending
from gradsync.torch import _drift, _guards
from gradsync.torch._autograd import AfterBackward
from gradsync.torch._registry import parameters_of
from gradsync.torch._status import Phase, Status, StatusAllreduce


class _SubgroupStatusAllreduce:
    """Sums the statuses of fewer ranks than the job through their group, one sum at a time."""

    def __init__(self, group: dist.ProcessGroup, parameters: int, device: torch.device) -> None:
        self._group, self._parameters, self._device = group, parameters, device
        self._open: tuple[Status, Tensor, Any] | None = None

    def new_status(self, phase: Phase) -> Status:
        status = Status(self._parameters, 0)
        status.phases[phase] = 1
        return status

    def start(self, own: Status) -> tuple[Status, "_SubgroupStatusAllreduce"]:
        """The status that it returns holds the sum after `wait`."""
        total = Status(self._parameters, 0)
        # A process group does not promise that a sum of int32 wraps around.
        values = torch.from_numpy(own.values).long().to(self._device, non_blocking=True)
        self._open = total, values, dist.all_reduce(values, group=self._group, async_op=True)
        return total, self

    def wait(self) -> None:
        assert self._open is not None
        (total, values, work), self._open = self._open, None
        with contextlib.ExitStack() as stack:
            if values.is_cuda:
                # On the script's stream, the copy would wait for the whole backward pass.
                stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
                stack.enter_context(torch.cuda.stream(stream))
            work.wait()
            total.values[:] = values.cpu().numpy().astype(total.values.dtype)


class ModelWeights:
    """Compares one DDP model's weights across the ranks.

    Under DDP's join some ranks take no steps, so a step cannot wait for them. Its digests travel
    beside the next pass's buckets instead, and count only if every rank has taken it.
    """

    def __init__(
        self,
        job: Job,
        named_parameters: list[tuple[str, Tensor]],
        status_allreduce: StatusAllreduce | _SubgroupStatusAllreduce,
    ) -> None:
        self._job = job
        self._replicas = [_drift.Replica(name, each) for name, each in named_parameters]
        _drift.choose_probes(self._replicas)
        self.ids = {id(each) for _, each in named_parameters}
        self._status_allreduce = status_allreduce
        self._slices = _drift.SliceCheck()
        self._comparison_due: str | None = _drift.AT_THE_START
        self._own = self._status_allreduce.new_status(Phase.BACKWARD)
        self._open: tuple[Status, Pending | _SubgroupStatusAllreduce] | None = None
        self.finish_after_backward = AfterBackward(self.finish).ask
        self._was_averaged = False  # Since the last step.
        self._is_updating = False

    def start(self) -> None:
        if self._open is None:
            self._slices.enter(self._own)
            self._slices.offer(self._own)
            self._open = self._status_allreduce.start(self._own)

    def finish(self) -> None:
        if self._open is None:
            return
        (total, pending), self._open = self._open, None
        own, self._own = self._own, self._status_allreduce.new_status(Phase.BACKWARD)
        pending.wait()
        size = int(total.phases[Phase.BACKWARD])
        self._was_averaged = True
        if self._comparison_due is not None and total.phases[Phase.STEP] == size:
            _drift.compare_digests(self._replicas, own, total, size, self._comparison_due)
            self._comparison_due = None
        if self._slices.found_drift(own, total, size):
            self._comparison_due = _drift.IN_TRAINING
        self._slices.cut(self._replicas, total, size)

    def before_step(self) -> None:
        if not self._was_averaged:
            return
        self._was_averaged, self._is_updating = False, True
        if self._comparison_due is not None:
            self._own.phases[Phase.STEP] = 1
            _drift.enter_digests(self._own, enumerate(self._replicas))
        self._slices.read()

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
        # By now the script may have destroyed a subgroup, or its other ranks may be gone.
        if isinstance(self._status_allreduce, _SubgroupStatusAllreduce):
            return
        self._job.prepare_to_leave()
        own = self._status_allreduce.new_status(Phase.LEAVING)
        if not _drift.holds_other_weights(self._replicas):
            _drift.enter_digests(own, enumerate(self._replicas))
        total = self._status_allreduce.take(own)
        when = self._comparison_due or _drift.AT_THE_END
        _drift.compare_digests(self._replicas, own, total, self._job.size, when)


class DdpWeights:
    """The comparisons of all the models that have the hook."""

    def __init__(self) -> None:
        self._job = current()
        self._models: list[ModelWeights] = []
        self._by_wrapper = weakref.WeakKeyDictionary[DistributedDataParallel, ModelWeights]()
        self._hooks = [
            optimizers.register_optimizer_step_pre_hook(self._before_step),
            optimizers.register_optimizer_step_post_hook(self._after_step),
        ]
        self._job.before_leaving.append(self._leave)

    def of(
        self,
        wrapper: DistributedDataParallel,
        device: torch.device,
        subgroup: dist.ProcessGroup | None = None,
    ) -> ModelWeights:
        """Takes the device of the model's buckets, and its group unless that is the whole job."""
        if (weights := self._by_wrapper.get(wrapper)) is None:
            model, ignored = wrapper.module, wrapper.parameters_to_ignore
            named: list[tuple[str, Tensor]] = [
                each for each in model.named_parameters() if each[0] not in ignored
            ]
            if subgroup is None:
                weights = ModelWeights(self._job, named, StatusAllreduce(self._job, len(named)))
            else:
                weights = ModelWeights(
                    self._job, named, _SubgroupStatusAllreduce(subgroup, len(named), device)
                )
            self._by_wrapper[wrapper] = weights
            self._models.append(weights)
            # Not with the wrapper: the model may train on after only some ranks collect that.
            weakref.finalize(model, weights.release).atexit = False  # type: ignore[misc]
        return weights

    def _updated_by(self, optimizer: Optimizer) -> list[ModelWeights]:
        ids = list(map(id, parameters_of(optimizer)))
        return [weights for weights in self._models if not weights.ids.isdisjoint(ids)]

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
            for weights in self._models:
                cleanup.callback(weights.release, keeps_digests=False)
            for weights in self._models:
                weights.compare_at_the_end()
