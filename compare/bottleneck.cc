#include "compare/bottleneck.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "compare/bounds.h"
#include "compare/units.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

// Whether a graph's workers load their links more than its weights load any.
bool BoundaryLeads(const v1::Run& run) {
  return run.boundary_bytes_per_step() > 0 &&
         run.bytes_sent_per_step() > FindBusiestLink(JobInForce(run), run.gradient_bytes()).bytes;
}

std::string_view WhyComputeIsSlower(const v1::Job& job) {
  if (IsGraph(job)) return "boundary nodes add work and the CPUs are shared";
  return job.has_global_batch_size() ? "batches are smaller and the CPUs are shared"
                                     : "the CPUs and memory are shared";
}

std::string Traffic(const v1::Run& run) {
  if (BoundaryLeads(run)) {
    return absl::StrCat("a worker must send up to ", FormatBytes(run.boundary_bytes_per_step()),
                        " of boundary values and ", FormatBytes(run.weight_bytes_per_step()),
                        " of weights' gradients a step");
  }
  const BusiestLink link = FindBusiestLink(JobInForce(run), run.gradient_bytes());
  const std::string bytes = FormatBytes(link.bytes);
  if (link.kind == BusiestLink::kUplink)
    return absl::StrCat("a rack's uplink must carry ", bytes, " a step");
  if (link.kind == BusiestLink::kWorkerHost) {
    return absl::StrCat("each ", run.config().workers_per_host() > 1 ? "host" : "worker",
                        " must send ", bytes, " a step");
  }
  const std::string who =
      run.servers() == 1 ? "the one server" : absl::StrCat("each of ", run.servers(), " servers");
  return absl::StrCat(who, " must receive ", bytes, " a step");
}

}  // namespace

bool IsCpuBound(const v1::Run& run) {
  return std::ranges::count(run.warnings(), kCpuBoundCode, &v1::Warning::code) > 0;
}

std::string ExplainBottleneck(const v1::Run& run) {
  if (run.bytes_sent_per_step() == 0) return "";
  const double waiting = run.exposed_comm_seconds() / run.step_seconds();
  if (std::ranges::any_of(run.warnings(), &v1::Warning::distorts)) {
    return "this machine set the figure";
  }
  const double slowdown = run.efficiency() > 0 ? (1 - waiting) / run.efficiency() - 1 : 0;
  const bool slowed = run.config().has_straggler() || run.config().jitter() > 0;
  if (slowed && run.bound_seconds() < 0.9 * run.step_seconds()) {
    return absl::StrCat(run.config().has_straggler() ? "--straggler" : "--jitter",
                        " has slowed compute, and ", Traffic(run));
  }
  if (slowdown > 0.03 && slowdown / (1 + slowdown) > waiting) {
    return absl::StrFormat("compute takes %.0f%% longer than in the baseline, as %s, and %s",
                           100 * slowdown, WhyComputeIsSlower(run.config()), Traffic(run));
  }
  if (waiting < 0.03) return absl::StrCat("compute is the limit, though ", Traffic(run));
  const std::string wait = absl::StrFormat("workers wait for %.0f%% of a step", 100 * waiting);
  if (run.link().empty()) return absl::StrCat(wait, ", for each other or because ", Traffic(run));

  const double link_seconds = BoundaryLeads(run)
                                  ? SecondsOnLink(run.config(), run.bytes_sent_per_step())
                                  : FindBusiestLink(JobInForce(run), run.gradient_bytes()).seconds;
  const std::string cost =
      absl::StrCat(Traffic(run), ", which takes ", FormatSeconds(link_seconds));
  if (IsCpuBound(run))
    return absl::StrCat("the CPUs that communicate are the limit: ", cost, " on the link");
  if (link_seconds > 0.85 * run.step_seconds())
    return absl::StrCat("the link is the limit: ", cost);
  if (run.bound_seconds() > 0.9 * run.step_seconds()) {
    return absl::StrCat(cost, ", and too little compute lies between the gradients and their use ",
                        "to hide that");
  }
  if (BoundaryLeads(run) && !IsPipelined(run.config()))
    return absl::StrCat(wait, ": ", cost, ", and which only --pipeline on hides");
  if (run.source() == "predicted")
    return absl::StrCat(wait, " for chunks on their way, although the link has room: ", cost);
  return absl::StrCat(wait, " although the link has room: ", cost);
}

}  // namespace gradsync
