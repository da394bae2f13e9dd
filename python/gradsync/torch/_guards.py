"""Runs a callback just before a tensor's values are next used.

Hooks on modules would miss a weight that is read from outside its module, as MultiheadAttention,
tied layers and moving averages do. So a guarded tensor's class is swapped for one through whose
`__torch_function__` every use from Python passes. The first use restores its class.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

Callback = Callable[[Tensor], None]

# These attributes and methods do not read the values, so they trigger no guard.
_FACTS = ["device", "dtype", "grad_fn", "is_cuda", "is_leaf", "is_sparse", "layout", "shape"]
_SETTABLE = ["grad", "requires_grad"]
_METADATA = frozenset(
    [getattr(Tensor, name).__get__ for name in _FACTS + _SETTABLE]
    + [getattr(Tensor, name).__set__ for name in _SETTABLE]
    + [Tensor.dim, Tensor.is_floating_point, Tensor.numel, Tensor.requires_grad_, Tensor.size]
)

_guards: dict[int, tuple[Tensor, list[Callback]]] = {}


class _Guarded:
    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], _types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in _METADATA:
            with bypassed():
                return function(*args, **(kwargs or {}))
        # If the guarded tensor is in a container of another kind, trigger all guards.
        for tensor in list(_guarded_in((args, kwargs))) or [each for each, _ in _guards.values()]:
            trigger(tensor)
        return function(*args, **(kwargs or {}))

    # These two would give the copy this class.
    def __deepcopy__(self: Any, memo: Any) -> Any:
        trigger(self)
        return self.__deepcopy__(memo)

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        trigger(self)
        return self.__reduce_ex__(protocol)


class _GuardedTensor(_Guarded, Tensor):
    pass


class _GuardedParameter(_Guarded, nn.Parameter):
    pass


def can_guard(tensor: Tensor) -> bool:
    return type(tensor) in (Tensor, nn.Parameter, _GuardedTensor, _GuardedParameter)


def bypassed() -> contextlib.AbstractContextManager[Any]:
    """Within it no use triggers a guard."""
    return torch._C.DisableTorchFunctionSubclass()


def compiler_is_used() -> bool:
    """torch.compile would trace a guard, and compile again for each."""
    dynamo = sys.modules.get("torch._dynamo.utils")
    return dynamo is not None and dynamo.counters["stats"]["unique_graphs"] > 0


def guard(tensor: Tensor, callback: Callback) -> None:
    """Callbacks run in the order in which they were set. One that raises stays set."""
    if id(tensor) not in _guards:
        _guards[id(tensor)] = (tensor, [])
        tensor.__class__ = _GuardedParameter if type(tensor) is nn.Parameter else _GuardedTensor
    if callback not in (callbacks := _guards[id(tensor)][1]):
        callbacks.append(callback)


def unguard(tensor: Tensor, callback: Callback) -> None:
    """Takes a callback off, if it is set."""
    _, callbacks = _guards.get(id(tensor), (tensor, []))
    if callback not in callbacks:
        return
    callbacks.remove(callback)
    if not callbacks:
        del _guards[id(tensor)]
        tensor.__class__ = nn.Parameter if type(tensor) is _GuardedParameter else Tensor


def trigger(tensor: Tensor | None) -> None:
    """Runs a tensor's callbacks, as its use would."""
    while tensor is not None and id(tensor) in _guards:
        callback = _guards[id(tensor)][1][0]
        callback(tensor)
        unguard(tensor, callback)


def _guarded_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, _GuardedTensor | _GuardedParameter):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _guarded_in(item)
