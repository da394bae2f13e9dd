#ifndef GRADSYNC_CLI_EARLIER_RUN_H_
#define GRADSYNC_CLI_EARLIER_RUN_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "cli/system.h"
#include "job/job.h"
#include "job/plan.h"
#include "job/request.h"
#include "proto/result.pb.h"

namespace gradsync {

// A `train` whose folder holds a result with all the steps that it asks for.
struct FinishedTraining {
  v1::Result result;
  // False if no checkpoint can be seen from here. Rank 0 may see one on its own host.
  bool has_final_checkpoint = false;
};

// Reads what the request's --out holds, and changes nothing there. Under --resume, fails with
// InvalidArgument unless the plan is the same run, by the rule of job/same_run.h. A comparison's
// plan gets its journal, with the launches that have finished.
absl::StatusOr<std::optional<FinishedTraining>> ResumeEarlierRun(const Request& request,
                                                                 const System& system, Plan& plan);

// Tells the user that the job has nothing left to do, and which of its flags therefore go unused.
std::string ExplainFinished(const FinishedTraining& finished, const Job& job);

// Copies the result of a `train` that had finished, before the one that resumes it replaces that.
absl::Status KeepFinishedTraining(const std::string& folder);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_EARLIER_RUN_H_
