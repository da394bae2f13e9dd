"""NumPy arrays, PyTorch tensors and numbers as the dense memory that the library works in.

PyTorch is never imported here: a script that has a tensor has done that.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradsync import _native

SUMMABLE = tuple(_native.DataType.__members__)


class Dense:
    """A contiguous NumPy array of a summable type."""

    def __init__(self, array: Any) -> None:
        self.array = array

    @property
    def type(self) -> str:
        return str(self.array.dtype).removeprefix("torch.")

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def gpu(self) -> int | None:
        return None

    def export(self) -> object:
        """What the extension takes through DLPack."""
        return self.array

    def stream(self) -> int:
        return 0


class DenseTensor(Dense):
    """The same of PyTorch, on any device."""

    @property
    def gpu(self) -> int | None:
        return int(self.array.device.index) if self.array.is_cuda else None

    def export(self) -> object:
        return sys.modules["torch"].utils.dlpack.to_dlpack(self.array)

    def stream(self) -> int:
        return 0 if self.gpu is None else int(current_stream(self.gpu).cuda_stream)


def current_stream(gpu: int) -> Any:
    """The stream that PyTorch queues this thread's work on."""
    return sys.modules["torch"].cuda.current_stream(gpu)


@dataclass(frozen=True)
class Operand:
    """A collective's argument: the memory to work in, and how to make the result of it."""

    dense: Dense
    result: Callable[[], Any]


def operand_of(value: object, *, in_place: bool, arithmetic: bool) -> Operand:
    """Copies only if the result is to be new, or the memory is not dense.

    Without `arithmetic` any type will do, since its bytes can travel as integers.
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return _of_tensor(torch, value, in_place, arithmetic)
    if isinstance(value, np.ndarray) and not isinstance(value, np.ma.MaskedArray):
        return _of_array(value, in_place, arithmetic)
    if isinstance(value, np.generic | int | float) and not in_place:
        scalar = _of_array(np.asarray(value), in_place, arithmetic)
        if isinstance(value, np.generic):
            return Operand(scalar.dense, lambda: scalar.result()[()])
        return Operand(scalar.dense, lambda: scalar.result().item())
    wanted = "an array or a tensor" if in_place else "an array, a tensor or a number"
    raise TypeError(f"gradsync takes {wanted}, not {type(value).__name__}")


def _refuse_type(name: object) -> TypeError:
    return TypeError(f"gradsync cannot add {name}; convert it to one of {', '.join(SUMMABLE)}")


def _of_array(array: Any, in_place: bool, arithmetic: bool) -> Operand:
    if in_place and not array.flags.writeable:
        raise ValueError("the array is read-only, so it cannot be replaced in place")
    if str(array.dtype) in SUMMABLE and array.dtype.isbuiltin:
        usable = in_place and array.flags.c_contiguous and array.flags.aligned
        words = values = array if usable else np.array(array, order="C")
    elif arithmetic or array.dtype.hasobject:
        raise _refuse_type(array.dtype)
    else:
        words = np.zeros((array.nbytes + 3) // 4, np.int32)
        values = np.ndarray(array.shape, array.dtype, buffer=words)
        values[...] = array

    def result() -> Any:
        if in_place and values is not array:
            array[...] = values
        return array if in_place else values

    return Operand(Dense(words), result)


def _of_tensor(torch: Any, tensor: Any, in_place: bool, arithmetic: bool) -> Operand:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise TypeError("gradsync does not support sparse, nested or quantized tensors")
    if tensor.device.type not in ("cpu", "cuda"):
        raise TypeError(f"gradsync does not support tensors on {tensor.device.type}")
    plain = tensor.detach()
    if DenseTensor(plain).type in SUMMABLE:
        usable = in_place and plain.is_contiguous() and not plain.is_neg()
        words = values = plain if usable else plain.clone(memory_format=torch.contiguous_format)
    elif arithmetic:
        raise _refuse_type(plain.dtype)
    else:
        # Whole elements of up to 16 bytes.
        words = torch.zeros((plain.nbytes + 15) // 16 * 4, dtype=torch.int32, device=plain.device)
        values = words.view(plain.dtype)[: plain.numel()].view(plain.shape).copy_(plain)

    def result() -> Any:
        if in_place and values is not plain:
            plain.copy_(values)
        return tensor if in_place else values

    return Operand(DenseTensor(words), result)
