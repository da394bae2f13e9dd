#ifndef GRADSYNC_RUNTIME_JOB_OPTIONS_H_
#define GRADSYNC_RUNTIME_JOB_OPTIONS_H_

#include <google/protobuf/duration.pb.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "gradsync/options.h"
#include "gradsync/tensor.h"
#include "proto/job.pb.h"

namespace gradsync {

// The store's options for a resolved job.
Options OptionsOf(const v1::Job& job);

// Whether the workers are the user's own program.
inline bool RunsProgram(const v1::Job& job) { return !job.command().empty(); }

inline constexpr std::string_view kGraphModel = "graphsage";

// Whether the workers train on the parts of one graph.
inline bool IsGraph(const v1::Job& job) { return job.model() == kGraphModel; }

inline bool IsPipelined(const v1::Job& job) { return job.pipeline() == "on"; }

// Spinning gains nothing on a shaped link, and would hide how busy the machine really is.
inline bool MaySpin(const v1::Job& job) { return job.link().empty() && job.profile().empty(); }

absl::Duration FromProto(const google::protobuf::Duration& duration);

Compression CompressionOf(const v1::Job& job);

// Nothing where the workers update their own weights.
std::optional<ServerOptimizer> ServerOptimizerOf(const v1::Job& job);

// Whether a gradient may come from older weights than those that it changes.
bool IsStale(const v1::Job& job);

struct Straggler {
  int rank = 0;
  double factor = 1;
};
// Reads RANK:FACTOR.
std::optional<Straggler> ParseStraggler(std::string_view text);

// The GPU of a rank that this process is. NotFound if there is none.
absl::StatusOr<int> GpuOf(const v1::Job& job, int rank);

// Clipping and loss scaling do, so such a job cannot overlap into the next forward.
bool NeedsAllMeans(const v1::Job& job);

// A step's forward and backward passes; at least 1.
int PassesOf(const v1::Job& job);

// One worker's, over all of a step's passes. Zero where only the user's program knows.
int64_t SamplesPerStep(const v1::Job& job);

// Those of all workers together. A graph's are its nodes.
int64_t GlobalBatchOf(const v1::Job& job);

// At least 1, also for a job that is not resolved.
int ShrinkOf(const v1::Job& job);

// How many of a launch's first steps no timing includes: they allocate memory and open connections.
int64_t WarmUpSteps(int64_t steps);

// How many elements stand in for a tensor of this many.
int64_t Shrunk(int64_t elements, const v1::Job& job);

}  // namespace gradsync

#endif  // GRADSYNC_RUNTIME_JOB_OPTIONS_H_
