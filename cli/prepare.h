#ifndef GRADSYNC_CLI_PREPARE_H_
#define GRADSYNC_CLI_PREPARE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "cli/system.h"
#include "cluster/launcher.h"
#include "job/plan.h"
#include "job/request.h"

namespace gradsync {

// A plan, and a launcher that has checked that it can run each of the plan's jobs.
struct PreparedPlan {
  Plan plan;
  std::unique_ptr<Launcher> launcher;
};

// Finds what the data and the hosts offer, and resolves the request's sweep with that. It starts no
// worker, and does not look at --out.
absl::StatusOr<PreparedPlan> PreparePlan(const Request& request, const System& system);

}  // namespace gradsync

#endif  // GRADSYNC_CLI_PREPARE_H_
