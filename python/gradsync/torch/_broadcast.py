"""Gives every rank one rank's weights and optimizer state."""

import io
import pickle
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gradsync._arrays import Operand, operand_of
from gradsync._collectives import broadcast, broadcast_, check_root
from gradsync._job import current
from gradsync._keys import Group, Spec
from gradsync._native import Error


class Stateful(Protocol):
    """An optimizer, a scheduler, a scaler, or the like."""

    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def broadcast_parameters(
    params: nn.Module | Mapping[str, object] | Iterable[tuple[str, object]], root_rank: int = 0
) -> None:
    """Replaces a model's parameters and buffers with those of `root_rank`.

    `params` is the model, its `state_dict()` or its `named_parameters()`. Only the model itself
    also has the buffers that are not persistent, and its modules' extra state.
    """
    check_root(current(), root_rank)
    if isinstance(params, nn.Module):
        # A hook may have taken parameters out of the state_dict, or put copies in their place.
        saved = {name: it for name, it in params.state_dict().items() if not _is_extra_state(name)}
        _broadcast_in_place([*params.named_parameters(), *saved.items()], root_rank)
        broadcast_state(_UnsavedState(params), root_rank)
    else:
        _broadcast_in_place(params.items() if isinstance(params, Mapping) else params, root_rank)


def broadcast_optimizer_state(optimizer: Optimizer, root_rank: int = 0) -> None:
    """Replaces an optimizer's state and hyperparameters with those of `root_rank`.

    The other ranks need not have any state yet.
    """
    broadcast_state(optimizer, root_rank)


def broadcast_state(holder: Stateful | None, root_rank: int) -> None:
    """Takes part even where there is no `holder`."""
    is_root = current().rank == root_rank
    saved = io.BytesIO()
    if is_root:
        torch.save(None if holder is None else holder.state_dict(), saved)
    length = broadcast(saved.tell(), root_rank)
    # To whole words, which travel without a copy.
    saved.write(bytes(length - saved.tell() + -length % 4))
    broadcast_(np.frombuffer(saved.getbuffer(), np.int32), root_rank)
    if is_root or holder is None or (state := _unpickle(saved.getbuffer()[:length])) is None:
        return
    if isinstance(holder, Optimizer) and type(holder).load_state_dict is Optimizer.load_state_dict:
        _load_in_place(holder, state)
    else:
        holder.load_state_dict(state)


def _broadcast_in_place(entries: Iterable[tuple[str, object]], root_rank: int) -> None:
    by_gpu: dict[int | None, list[tuple[str, Operand]]] = {}
    seen: set[object] = set()
    for entry in entries:
        if isinstance(entry, Tensor):
            raise TypeError("give the model, its state_dict() or its named_parameters()")
        name, value = entry
        # A state_dict may hold any extra state, and has tied weights under each of their names.
        if not isinstance(value, Tensor | np.ndarray):
            continue
        operand = operand_of(value, in_place=True, arithmetic=False)
        if isinstance(value, Tensor):
            memory: object = (value.data_ptr(), value.shape, value.stride())
        else:
            memory = (value.ctypes.data, value.shape, value.strides)
        if memory not in seen:
            seen.add(memory)
            by_gpu.setdefault(operand.dense.gpu, []).append((name, operand))
    for gpu, operands in by_gpu.items():
        specs = [Spec(name, each.dense.shape, each.dense.type) for name, each in operands]
        group = Group(current(), specs, gpu)
        for index, (_, operand) in enumerate(operands):
            group.broadcast(index, operand.dense, root_rank)
        group.release()
        for _, operand in operands:
            operand.result()


def _is_extra_state(name: str) -> bool:
    return name.rpartition(".")[2] == "_extra_state"


class _UnsavedState:
    """The buffers that a model's state_dict lacks, and its extra state.

    They travel pickled, since a cache, say, need not have one size on all ranks.
    """

    def __init__(self, model: nn.Module) -> None:
        self._model = model

    def state_dict(self) -> Any:
        buffers, extra = {}, {}
        for path, module in self._model.named_modules():
            for name, buffer in module._buffers.items():
                if name in module._non_persistent_buffers_set:
                    buffers[path, name] = buffer
            if type(module).get_extra_state is not nn.Module.get_extra_state:
                extra[path] = module.get_extra_state()
        return buffers, extra

    def load_state_dict(self, state: Any, /) -> None:
        buffers, extra = state
        for (path, name), theirs in buffers.items():
            module = self._model.get_submodule(path)
            own = getattr(module, name, None)
            if own is not None and theirs is not None and _can_overwrite(own, theirs):
                own.detach().copy_(theirs)
            else:
                like = own if own is not None else next(self._model.parameters(), None)
                buffer = theirs if theirs is None or like is None else theirs.to(like.device)
                module.register_buffer(name, buffer, persistent=False)
        for path, value in extra.items():
            self._model.get_submodule(path).set_extra_state(value)


def _can_overwrite(own: Tensor, theirs: Tensor) -> bool:
    is_dense = own.layout == theirs.layout == torch.strided and own.is_contiguous()
    fits = (own.shape, own.dtype) == (theirs.shape, theirs.dtype)
    return is_dense and fits and not own.is_inference()


def _unpickle(data: memoryview) -> Any:
    """Runs no code of the sender's choosing: it takes tensors, containers and NumPy's values."""
    numpy_values: list[Any] = [np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0], bytes]
    numpy_values += [np.ndarray, np.dtype]
    numpy_values += {type(np.dtype(code)) for code in np.typecodes["All"] if code != "O"}
    # The context takes its entries off the list at its end, even those that the script had added.
    allowed = torch.serialization.get_safe_globals()
    with torch.serialization.safe_globals([it for it in numpy_values if it not in allowed]):
        try:
            return torch.load(io.BytesIO(data), "cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise Error(
                "the state to broadcast holds an object of another class than tensors, NumPy "
                "values and plain containers; allow it with torch.serialization.add_safe_globals"
            ) from error


def _load_in_place(optimizer: Optimizer, saved: Any) -> None:
    """Keeps the optimizer's containers, which a wrapper shares with the optimizer within it."""
    state, groups = optimizer.state, optimizer.param_groups
    optimizer.load_state_dict(saved)
    if optimizer.state is not state:
        state.clear()
        state.update(optimizer.state)
        for group, loaded in zip(groups, optimizer.param_groups, strict=True):
            group.update(loaded)
        optimizer.state, optimizer.param_groups = state, groups
