#ifndef GRADSYNC_CORE_KERNELS_H_
#define GRADSYNC_CORE_KERNELS_H_

#include <cstddef>
#include <span>

#include "core/chunk.h"
#include "gradsync/tensor.h"

namespace gradsync {

// A payload as it came off the network: in pieces at any address, which may split an element.
using Fragments = std::span<const std::span<const std::byte>>;

// Combines `addend` into `sum` with the widest vectors that this CPU has. Both have the same size.
void Accumulate(DataType type, Op op, std::span<const std::byte> addend, std::span<std::byte> sum);
void Accumulate(DataType type, Op op, Fragments addend, std::span<std::byte> sum);

void Gather(Fragments source, std::span<std::byte> destination);

// Turns the combination of all `workers` copies into the result: divides, for a mean.
void Finalize(DataType type, Op op, int workers, std::span<std::byte> sum);

}  // namespace gradsync

#endif  // GRADSYNC_CORE_KERNELS_H_
