#include "absl/strings/str_cat.h"
#include "job/workloads/kinds.h"

namespace gradsync::workloads {

Facts FactsOf(const Replay& replay) {
  return {.traits = {.source = "replayed"},
          .input = replay.profile,
          .batch_size = replay.batch_size,
          .step_time = replay.step_time};
}

std::string Describe(const Replay& replay, std::string_view /*hardware*/) {
  std::string text = "Profile " + replay.profile;
  if (replay.step_time)
    absl::StrAppend(&text, " at ", absl::FormatDuration(*replay.step_time), " a step");
  if (replay.batch_size > 0) absl::StrAppend(&text, ", batch ", *replay.batch_size, " per worker");
  return text;
}

}  // namespace gradsync::workloads
