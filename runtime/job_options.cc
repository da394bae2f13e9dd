#include "runtime/job_options.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "core/gpu/gpu.h"
#include "core/status_macros.h"
#include "runtime/option_names.h"
#include "runtime/placement.h"

namespace gradsync {

Options OptionsOf(const v1::Job& job) {
  Options options{.mode = ValueIn(kModeNames, job.mode()).value_or(Mode::kAllreduce),
                  .algorithm = ValueIn(kAlgorithmNames, job.algorithm()).value_or(Algorithm::kAuto),
                  .transport = ValueIn(kTransportNames, job.transport()).value_or(Transport::kAuto),
                  .coordinator = job.coordinator(),
                  .interface = job.interface(),
                  .timeout = FromProto(job.timeout()),
                  .deterministic = job.deterministic(),
                  .server_optimizer = ServerOptimizerOf(job)};
  if (!absl::SimpleAtoi(job.servers(), &options.servers)) options.servers = 0;
  return options;
}

absl::Duration FromProto(const google::protobuf::Duration& duration) {
  return absl::Seconds(duration.seconds()) + absl::Nanoseconds(duration.nanos());
}

Compression CompressionOf(const v1::Job& job) {
  return ValueIn(kCompressionNames, job.compression()).value_or(Compression::kNone);
}

std::optional<ServerOptimizer> ServerOptimizerOf(const v1::Job& job) {
  if (job.staleness().empty() || job.staleness() == "none") return std::nullopt;
  int steps = 0;
  return ServerOptimizer{
      job.optimizer() == "adam" ? ServerOptimizer::Rule::kAdam : ServerOptimizer::Rule::kSgd,
      job.momentum(), job.weight_decay(),
      absl::SimpleAtoi(job.staleness(), &steps) ? std::optional(steps) : std::nullopt};
}

bool IsStale(const v1::Job& job) {
  return ServerOptimizerOf(job).value_or(ServerOptimizer{}).staleness != 0;
}

std::optional<Straggler> ParseStraggler(std::string_view text) {
  constexpr double kMostFactor = 1000;
  const std::pair<std::string_view, std::string_view> parts =
      absl::StrSplit(text, absl::MaxSplits(':', 1));
  Straggler straggler;
  const bool valid = absl::SimpleAtoi(parts.first, &straggler.rank) && straggler.rank >= 0 &&
                     absl::SimpleAtod(parts.second, &straggler.factor) && straggler.factor >= 1 &&
                     straggler.factor <= kMostFactor;
  return valid ? std::optional(straggler) : std::nullopt;
}

absl::StatusOr<int> GpuOf(const v1::Job& job, int rank) {
  RETURN_IF_ERROR(CountGpus().status());
  // The lab's hosts share this machine's GPUs.
  if (!job.link().empty()) return GpuOfLocalRank(rank);
  ASSIGN_OR_RETURN(const std::optional<Placement> placement, DetectPlacement());
  return GpuOfLocalRank(placement ? placement->gpu_rank() : 0);
}

bool NeedsAllMeans(const v1::Job& job) { return job.has_clip_norm() || job.precision() == "fp16"; }

int PassesOf(const v1::Job& job) { return std::max(1, job.accumulate()); }

int64_t SamplesPerStep(const v1::Job& job) { return int64_t{job.batch_size()} * PassesOf(job); }

int64_t GlobalBatchOf(const v1::Job& job) {
  return IsGraph(job) ? job.nodes() : job.workers() * SamplesPerStep(job);
}

int ShrinkOf(const v1::Job& job) { return std::max(1, job.shrink()); }

// A short launch keeps at least half of its steps.
int64_t WarmUpSteps(int64_t steps) { return std::min<int64_t>(2, steps / 2); }

int64_t Shrunk(int64_t elements, const v1::Job& job) {
  return (elements + ShrinkOf(job) - 1) / ShrinkOf(job);
}

}  // namespace gradsync
