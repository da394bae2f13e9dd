#include "runtime/option_checks.h"

#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/address.h"
#include "base/interfaces.h"
#include "base/status_macros.h"
#include "base/version.h"
#include "core/chunk.h"
#include "core/gpu/gpu.h"
#include "core/gpu/vendor.h"
#include "runtime/option_names.h"

namespace gradsync {
namespace {

std::string Describe(const std::optional<ServerOptimizer>& optimizer) {
  if (!optimizer) return "no optimizer on the servers";
  return absl::StrFormat(
      "%s on the servers, with momentum %.9g, weight decay %.9g and staleness %s",
      optimizer->rule == ServerOptimizer::Rule::kAdam ? "Adam" : "SGD", optimizer->momentum,
      optimizer->weight_decay,
      optimizer->staleness ? absl::StrCat(*optimizer->staleness) : "async");
}

absl::Status Validate(const ServerOptimizer& optimizer, const Options& options) {
  if (options.mode != Mode::kPs) {
    return InvalidArgument(
        "server_optimizer needs PS mode: allreduce has no servers to hold the weights");
  }
  if (optimizer.rule != ServerOptimizer::Rule::kSgd &&
      optimizer.rule != ServerOptimizer::Rule::kAdam) {
    return InvalidArgument("server_optimizer has an unknown rule");
  }
  if (!(optimizer.momentum >= 0 && optimizer.weight_decay >= 0) ||
      optimizer.staleness.value_or(0) < 0) {
    return InvalidArgument("momentum, weight_decay and staleness must not be negative");
  }
  if (options.deterministic && optimizer.staleness != 0) {
    return InvalidArgument(
        "with staleness, updates arrive in any order, so the job cannot be deterministic");
  }
  return absl::OkStatus();
}

template <typename Enum>
absl::Status CheckKnown(std::string_view option, Enum value) {
  if (EnumNamed<Enum>(NameOf(value))) return absl::OkStatus();
  return InvalidArgument("there is no ", option, " numbered ", static_cast<int>(value));
}

}  // namespace

absl::Status CheckOptions(const Options& options) {
  RETURN_IF_ERROR(CheckKnown("mode", options.mode));
  RETURN_IF_ERROR(CheckKnown("algorithm", options.algorithm));
  RETURN_IF_ERROR(CheckKnown("transport", options.transport));
  if (options.server_optimizer) RETURN_IF_ERROR(Validate(*options.server_optimizer, options));
  if (options.servers < 0 || (options.mode != Mode::kPs && options.servers > 0)) {
    return InvalidArgument("servers must be 0, or a count in PS mode");
  }
  if (options.timeout < kShortestTimeout) {
    return InvalidArgument("the timeout must be at least 500ms");
  }
  if (options.chunk_bytes < 0 || options.chunk_bytes > kMaxChunkBytes ||
      options.chunk_bytes % 8 != 0 || options.window_bytes < 0) {
    return InvalidArgument(
        "chunk_bytes must be a multiple of 8 up to 256 MiB, and window_bytes not negative");
  }
  if (options.mode == Mode::kAllreduce && options.algorithm == Algorithm::kNccl) {
    RETURN_IF_ERROR(CountGpus().status());
    RETURN_IF_ERROR(LoadNccl().status());
  }
  if (!options.interface.empty() && !IsInterfaceChoice(options.interface)) {
    return InvalidArgument("interface must be a name or a subnet, as in 10.0.0.0/24");
  }
  return options.coordinator.empty() ? absl::OkStatus()
                                     : ParseAddress(options.coordinator).status();
}

absl::StatusOr<RankPlacement> Overridden(const RankPlacement& detected, const Options& options) {
  const int rank = options.rank.value_or(detected.rank);
  const int workers = options.workers.value_or(detected.workers);
  if (rank < 0 || rank >= workers) {
    return InvalidArgument(
        absl::StrFormat("there is no rank %d in a job of %d workers", rank, workers));
  }
  return rank == detected.rank && workers == detected.workers ? detected
                                                              : RankPlacement{rank, workers};
}

std::function<int()> GpuChoiceOf(const Options& options, const RankPlacement& placement) {
  return [given = options.gpu, local_rank = placement.gpu_rank()] {
    return given ? *given : GpuOfLocalRank(local_rank);
  };
}

std::vector<std::string> ClaimsOf(const Options& options, int workers) {
  return {
      absl::StrCat("gradsync ", Version()),
      absl::StrCat(workers, " workers"),
      absl::StrCat("mode ", NameOf(options.mode)),
      absl::StrCat("algorithm ", NameOf(options.algorithm)),
      absl::StrCat("transport ", NameOf(options.transport)),
      absl::StrCat(options.servers, " dedicated servers"),
      options.deterministic ? "deterministic sums" : "sums in any order",
      Describe(options.server_optimizer),
      absl::StrCat("chunk_bytes ", options.chunk_bytes),
      absl::StrCat("window_bytes ", options.window_bytes),
  };
}

}  // namespace gradsync
