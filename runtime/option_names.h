#ifndef GRADSYNC_RUNTIME_OPTION_NAMES_H_
#define GRADSYNC_RUNTIME_OPTION_NAMES_H_

#include <array>
#include <cstddef>

#include "absl/time/time.h"
#include "allreduce/algorithms.h"
#include "base/enum_names.h"
#include "gradsync/options.h"
#include "gradsync/tensor.h"

namespace gradsync {

// Heartbeats and the checks on them need about this long.
inline constexpr absl::Duration kShortestTimeout = absl::Milliseconds(500);

template <>
inline constexpr auto kEnumNames<Mode> =
    MakeEnumNames<Mode>({{Mode::kPs, "ps"}, {Mode::kAllreduce, "allreduce"}});
template <>
inline constexpr auto kEnumNames<Algorithm> = [] {
  std::array<EnumName<Algorithm>, kAlgorithms.size()> names{};
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = {kAlgorithms[i].algorithm, kAlgorithms[i].name};
  }
  return names;
}();
template <>
inline constexpr auto kEnumNames<Compression> =
    MakeEnumNames<Compression>({{Compression::kNone, "none"},
                                {Compression::kFloat16, "fp16"},
                                {Compression::kBFloat16, "bf16"}});
template <>
inline constexpr auto kEnumNames<Transport> =
    MakeEnumNames<Transport>({{Transport::kAuto, "auto"}, {Transport::kTcp, "tcp"}});

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_OPTION_NAMES_H_
