// Prints the seconds that memcpy takes over a float32 tensor of BYTES, and then those of its
// conversion to float16, back, to bfloat16, and back. The divisors are those of a mean of 3 ranks.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <vector>

#include "base/clock.h"
#include "core/kernels.h"

namespace gradsync {
namespace {

template <typename Work>
void PrintMedianSeconds(size_t bytes, const Work& work) {
  std::vector<double> seconds(std::max<size_t>(7, (size_t{1} << 30) / bytes));
  for (double& each : seconds) {
    const absl::Time start = Now();
    work();
    each = SecondsSince(start);
  }
  std::ranges::sort(seconds);
  std::printf("%.9f\n", seconds[seconds.size() / 2]);
}

int Main(size_t bytes) {
  std::vector<float> values(bytes / sizeof(float));
  for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i % 251);
  std::vector<float> back(values.size());
  std::vector<std::byte> wire(bytes / 2);
  auto* const back_bytes = reinterpret_cast<std::byte*>(back.data());

  PrintMedianSeconds(bytes, [&] { std::memcpy(back.data(), values.data(), bytes); });
  for (const DataType type : {DataType::kFloat16, DataType::kBFloat16}) {
    PrintMedianSeconds(bytes, [&] {
      Convert(DataType::kFloat32, std::as_bytes(std::span(values)), type, wire.data(), 4);
    });
    PrintMedianSeconds(bytes, [&] { Convert(type, wire, DataType::kFloat32, back_bytes, 0.75); });
    if (!std::ranges::equal(values, back, [](float a, float b) { return a / 3 == b; })) return 1;
  }
  return 0;
}

}  // namespace
}  // namespace gradsync

int main(int argc, char** argv) {
  return argc == 2 ? gradsync::Main(std::strtoull(argv[1], nullptr, 10)) : 2;
}
