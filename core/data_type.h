#ifndef GRADSYNC_CORE_DATA_TYPE_H_
#define GRADSYNC_CORE_DATA_TYPE_H_

#include <array>
#include <cstdint>
#include <string_view>

#include "gradsync/tensor.h"

namespace gradsync {

struct DataTypeInfo {
  std::string_view name;
  int64_t bytes;
};

// Indexed by DataType.
inline constexpr std::array<DataTypeInfo, 4> kDataTypes = {
    {{"float32", 4}, {"float64", 8}, {"int32", 4}, {"int64", 8}}};

constexpr int64_t SizeOf(DataType type) { return kDataTypes[static_cast<int>(type)].bytes; }
constexpr std::string_view NameOf(DataType type) { return kDataTypes[static_cast<int>(type)].name; }

// Calls `visit` with a zero of the C++ type that `type` stands for.
template <typename Visitor>
void VisitType(DataType type, const Visitor& visit) {
  switch (type) {
    case DataType::kFloat32:
      return visit(float{});
    case DataType::kFloat64:
      return visit(double{});
    case DataType::kInt32:
      return visit(int32_t{});
    case DataType::kInt64:
      return visit(int64_t{});
  }
}

}  // namespace gradsync

#endif  // GRADSYNC_CORE_DATA_TYPE_H_
