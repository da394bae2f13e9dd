#include "worker/job_options.h"

#include "absl/strings/numbers.h"
#include "runtime/option_names.h"

namespace gradsync {

Options OptionsOf(const v1::Job& job) {
  Options options{
      .mode = ValueIn(kModeNames, job.mode()).value_or(Mode::kAllreduce),
      .algorithm = ValueIn(kAlgorithmNames, job.algorithm()).value_or(Algorithm::kAuto),
      .transport = ValueIn(kTransportNames, job.transport()).value_or(Transport::kAuto),
      .coordinator = job.coordinator(),
      .timeout = absl::Seconds(job.timeout().seconds()) + absl::Nanoseconds(job.timeout().nanos())};
  if (!absl::SimpleAtoi(job.servers(), &options.servers)) options.servers = 0;
  return options;
}

}  // namespace gradsync
