#include <algorithm>

#include "job/workloads/kinds.h"

namespace gradsync::workloads {

Facts FactsOf(const Bench& bench) {
  return {.traits = {.has_steps = false}, .bench_sizes = bench.sizes};
}

std::string Describe(const Bench& /*bench*/, std::string_view /*hardware*/) {
  return "Summing one float32 tensor over the workers";
}

int64_t WorkerMemoryBytes(const Bench& bench) {
  return kProcessBytes + std::ranges::max(bench.sizes);
}

}  // namespace gradsync::workloads
