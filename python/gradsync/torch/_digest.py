"""A checksum of tensors' bits that runs at the speed of memory, on the CPU or on a GPU."""

import zlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

# Small tensors are joined up to this size, since each piece costs several kernel launches.
_BATCH_BYTES = 16 << 20
# A prime, so that values which swap places rarely share a column.
_COLUMNS = 251


def digest(tensors: Iterable[Tensor], seed: bytes = b"") -> int:
    """An int32 that depends on the values and their order, but not on strides or the device."""
    pieces = [piece for batch in _batches(tensors) for piece in _condense(batch)]
    checksum = zlib.crc32(seed)
    if pieces:
        checksum = zlib.crc32(torch.cat(pieces).cpu().numpy().tobytes(), checksum)
    return checksum - (1 << 31)


def _batches(tensors: Iterable[Tensor]) -> Iterator[Tensor]:
    """Yields all the bytes in order, in a few dense pieces."""
    batch: list[Tensor] = []
    size = 0
    for tensor in filter(Tensor.numel, tensors):
        if batch and (size + tensor.nbytes > _BATCH_BYTES or tensor.dtype != batch[0].dtype):
            yield _bytes_of(batch)
            batch, size = [], 0
        batch.append(tensor)
        size += tensor.nbytes
    if batch:
        yield _bytes_of(batch)


def _bytes_of(batch: list[Tensor]) -> Tensor:
    with torch.no_grad():
        flat: Tensor = torch._C._nn.flatten_dense_tensors(batch)
        if flat.storage_offset() * flat.element_size() % 8:
            flat = flat.clone()
        # A single element counts as contiguous with any stride.
        return flat.as_strided(flat.shape, (1,)).view(torch.uint8)


def _condense(data: Tensor) -> list[Tensor]:
    """Adds up rows of 64-bit words, which is exact in any order. The last bytes stay whole."""
    rows = len(data) // (8 * _COLUMNS)
    if rows < 2:
        return [data.clone()]
    # In an even number of rows, a change of every sign would cancel out.
    rows -= 1 - rows % 2
    end = rows * 8 * _COLUMNS
    sums = data[:end].view(torch.int64).view(rows, _COLUMNS).sum(0)
    return [sums.view(torch.uint8), data[end:].clone()]
