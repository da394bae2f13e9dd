"""Records a model's timeline for `gradsync profile`."""

import collections
import contextlib
import itertools
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import optimizer as optimizers

from gradsync._job import Job
from gradsync.torch import _guards
from gradsync.torch._autograd import in_backward

# What a mark begins. ("forward", LAYER) begins too; ("ready", LAYER) is a moment within backward.
Activity = tuple[str, str]
_OTHER, _UPDATE, _BACKWARD = ("other", ""), ("update", ""), ("backward", "")

_UNTIMED_STEPS = 2


class Profiler:
    """Marks the first use of each parameter, the arrival of each gradient, and the updates.

    A layer is the parameters of one module. Its forward runs from their first use to the next
    layer's, so it includes what has no parameters. Recording begins when the first step has ended.

    Nothing can be seen within a compiled forward, so it counts as needing every layer at once.
    """

    def __init__(self, job: Job, named_parameters: dict[str, Tensor]) -> None:
        self._job = job
        self._parameters = list(named_parameters.values())
        self._model = "model"
        self._layer_of = {id(each): _module_of(name) for name, each in named_parameters.items()}
        self._is_named = False
        self._is_compiled = _guards.compiler_is_used()
        self._timed: list[dict[Activity, float]] = []
        self._order: dict[str, None] = {}
        self._marks: list[tuple[Activity, Any]] = []
        self._activity = _OTHER
        self._in_forward = False

        if not self._is_compiled:
            nn.modules.module.register_module_forward_pre_hook(self._before_module)
        optimizers.register_optimizer_step_pre_hook(lambda *_: self._begin(_UPDATE))
        optimizers.register_optimizer_step_post_hook(lambda *_: self._begin(_OTHER))
        for parameter in self._parameters:
            parameter.register_post_accumulate_grad_hook(self._on_gradient)  # type: ignore[no-untyped-call]
        # No hook fires when a pass begins. The process ends with the recording.
        backward = torch.autograd.backward

        def marked_backward(*args: Any, **kwargs: Any) -> None:
            if in_backward():
                return backward(*args, **kwargs)
            self._begin(_BACKWARD)
            backward(*args, **kwargs)
            return self._begin(_OTHER)

        torch.autograd.backward = marked_backward
        self._begin(_OTHER)

    @contextlib.contextmanager
    def updating(self) -> Iterator[None]:
        interrupted = self._activity
        self._begin(_UPDATE)
        yield
        self._begin(interrupted)

    def end_step(self) -> None:
        self._begin(_OTHER)
        marks, self._marks = self._marks, self._marks[-1:]
        self._in_forward = False
        last = self._job.native.steps
        self._timed.append(_durations(_in_milliseconds(marks)))
        if self._job.steps <= min(_UNTIMED_STEPS, last // 2):
            self._is_named |= self._job.steps > 1
            self._timed.clear()
        if self._job.steps == last:
            self._job.describe(profile={"model": self._model, "layers": self._layers()})

    def _mark(self, activity: Activity) -> None:
        moment: Any = time.perf_counter()
        if self._parameters[0].is_cuda:
            moment = torch.cuda.Event(enable_timing=True)  # type: ignore[no-untyped-call]
            moment.record(torch.cuda.current_stream(self._parameters[0].device))
        self._marks.append((activity, moment))

    def _begin(self, activity: Activity) -> None:
        self._activity = activity
        self._mark(activity)

    def _before_module(self, module: nn.Module, _inputs: object) -> None:
        if not self._is_named:
            self._take_names(module)
        if not self._in_forward:
            self._in_forward = True
            for parameter in filter(_guards.can_guard, self._parameters):
                _guards.guard(parameter, self._on_use)

    def _take_names(self, module: nn.Module) -> None:
        if isinstance(module, nn.parallel.DistributedDataParallel):
            module = module.module
        names = {id(each): _module_of(name) for name, each in module.named_parameters()}
        if names.keys() >= self._layer_of.keys():
            self._is_named, self._model = True, type(module).__name__
            self._layer_of |= names

    def _on_use(self, parameter: Tensor) -> None:
        # The optimizer triggers the guard of a parameter that the forward pass did not use.
        if self._activity not in (_UPDATE, _BACKWARD):
            self._order.setdefault(self._layer_of[id(parameter)])
            self._begin(("forward", self._layer_of[id(parameter)]))

    def _on_gradient(self, parameter: Tensor) -> None:
        self._mark(("ready", self._layer_of[id(parameter)]))

    def _layers(self) -> list[dict[str, object]]:
        def mean(activity: Activity) -> float:
            return sum(step.get(activity, 0) for step in self._timed) / len(self._timed)

        tensors: dict[str, list[Tensor]] = {name: [] for name in self._order}
        for each in self._parameters:
            tensors.setdefault(self._layer_of[id(each)], []).append(each)
        total = max(1, sum(map(_real_elements, self._parameters)))

        layers: list[dict[str, object]] = []
        reached, outside = 0.0, mean(_OTHER)
        for name, members in reversed(tensors.items()):
            counts = [_real_elements(each) for each in members]
            types = [str(each.dtype.to_real()).removeprefix("torch.") for each in members]
            begun, reached = reached, max(reached, mean(("ready", name)))
            forward = mean(("forward", name)) + (0 if layers else mean(("earlier passes", "")))
            update = mean(_UPDATE) * sum(counts) / total
            if self._is_compiled and not layers:
                forward, outside = forward + outside, 0
            layer = _layer(name, forward, reached - begun, update)
            layers.append(layer | {"elements": counts, "gradient_types": types})
        rest = max(0, mean(_BACKWARD) - reached)
        return [_layer("(outside the model)", outside, rest, 0), *reversed(layers)]


def _module_of(parameter_name: str) -> str:
    return parameter_name.rpartition(".")[0] or parameter_name


def _real_elements(tensor: Tensor) -> int:
    return tensor.numel() * (2 if tensor.dtype.is_complex else 1)


def _layer(name: str, forward: float, backward: float, update: float) -> dict[str, object]:
    times = {"forward_ms": forward, "backward_ms": backward, "update_ms": update}
    return {"name": name} | {key: round(value, 3) for key, value in times.items()}


def _in_milliseconds(marks: list[tuple[Activity, Any]]) -> list[tuple[Activity, float]]:
    first, last = marks[0][1], marks[-1][1]
    if isinstance(first, float):
        return [(activity, 1e3 * (moment - first)) for activity, moment in marks]
    last.synchronize()
    return [(activity, first.elapsed_time(moment)) for activity, moment in marks]


def _durations(marks: list[tuple[Activity, float]]) -> dict[Activity, float]:
    """Each activity's time in one step, and how far into its last pass each layer was ready."""
    durations: dict[Activity, float] = collections.defaultdict(float)
    beginnings = [mark for mark in marks if mark[0][0] != "ready"]
    last_pass = max((at for activity, at in marks if activity == _BACKWARD), default=0)
    for (activity, start), (_, end) in itertools.pairwise(beginnings):
        # With accumulation, only the last pass sends the gradients.
        is_earlier = activity == _BACKWARD and start < last_pass
        durations[("earlier passes", "") if is_earlier else activity] += end - start
    for activity, at in marks:
        if activity[0] == "ready":
            durations[activity] = max(0, at - last_pass)
    return durations
