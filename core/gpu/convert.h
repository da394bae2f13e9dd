#ifndef GRADSYNC_CORE_GPU_CONVERT_H_
#define GRADSYNC_CORE_GPU_CONVERT_H_

#include <string>

#include "gradsync/tensor.h"

namespace gradsync {

// The GPU's counterpart of Convert in core/kernels.h. It is PTX, which the driver compiles for
// whatever GPU there is, so building gradsync takes no CUDA compiler.
//
// Each kernel takes (from, to, uint64 elements, float divisor), and runs one thread for each
// element.

struct Conversion {
  DataType from;
  DataType to;

  bool operator==(const Conversion&) const = default;
};

inline constexpr Conversion kConversions[] = {
    {DataType::kFloat32, DataType::kFloat16}, {DataType::kFloat32, DataType::kBFloat16},
    {DataType::kFloat16, DataType::kFloat32}, {DataType::kBFloat16, DataType::kFloat32},
    {DataType::kFloat16, DataType::kFloat16}, {DataType::kBFloat16, DataType::kBFloat16},
    {DataType::kFloat64, DataType::kFloat16}, {DataType::kFloat64, DataType::kBFloat16},
    {DataType::kFloat16, DataType::kFloat64}, {DataType::kBFloat16, DataType::kFloat64},
    {DataType::kFloat32, DataType::kFloat32}, {DataType::kFloat64, DataType::kFloat64},
};

// Such as "float32_to_float16".
std::string KernelName(Conversion conversion);

// This kernel takes the address of a uint32, and runs one thread. See Gpu::TrapIfSet.
inline constexpr char kTrapKernel[] = "trap_if_set";

// A module with all of these kernels.
std::string ConversionPtx();

}  // namespace gradsync

#endif  // GRADSYNC_CORE_GPU_CONVERT_H_
