#include "cluster/lab.h"

#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cluster/lab_network.h"
#include "cluster/programs.h"
#include "cluster/rate.h"
#include "core/clock.h"
#include "core/status_macros.h"
#include "worker/job_options.h"

namespace gradsync {

absl::StatusOr<std::vector<Host>> Lab::HostsFor(const v1::Job& job) {
  // Linux's table of neighbours, which all namespaces share, overflows beyond this.
  constexpr int kMostHosts = 32;
  const int workers = job.workers();
  const int servers = OptionsOf(job).servers;
  if (workers + servers > kMostHosts) {
    return absl::InvalidArgumentError(
        absl::StrFormat("%d workers and %d servers need a host each, but the lab has room for %d",
                        workers, servers, kMostHosts));
  }
  ASSIGN_OR_RETURN(const double bits_per_second, ParseRate(job.link()));
  if (bits_per_second / ShrinkOf(job) < kSlowestRate) {
    return absl::InvalidArgumentError(
        absl::StrFormat("--link %s shrunk %d times is under %s; lower --shrink", job.link(),
                        ShrinkOf(job), FormatRate(kSlowestRate)));
  }
  for (const std::string& path : {job.data(), job.profile()}) {
    if (!path.starts_with(absl::StrCat(kLabScratch, "/"))) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the lab has a ", kLabScratch, " of its own, and cannot see ", path, "; move it"));
  }
  std::vector<Host> hosts(workers + servers);
  for (int i = 0; i < workers + servers; ++i) {
    hosts[i] = {.name = LabHostName(i), .server = i >= workers};
  }
  return hosts;
}

absl::StatusOr<std::unique_ptr<Lab>> Lab::Start(int hosts, int64_t bytes_per_second) {
  ASSIGN_OR_RETURN(const auto output, OutputPipe::Open());
  ASSIGN_OR_RETURN(auto keeper, Process::Start({.arguments = {ProgramPath(), "internal", "lab",
                                                              absl::StrCat(hosts),
                                                              absl::StrCat(bytes_per_second)},
                                                .environment = {kWithoutRdma},
                                                .output_fd = output->write_fd()}));
  std::string said;
  std::optional<ProcessExit> exit;
  for (const absl::Time deadline = Now() + absl::Minutes(1); !exit && Now() < deadline;) {
    exit = keeper->WaitFor(absl::ZeroDuration());
    said += output->Read(absl::Milliseconds(10));
    if (said.ends_with(kLabReady)) return std::unique_ptr<Lab>(new Lab(std::move(keeper)));
  }
  if (said.empty()) said = exit ? absl::StrCat("its process ", exit->ToString()) : "it timed out";
  return absl::InvalidArgumentError(
      absl::StrCat("--link needs a lab, which did not start: ", absl::StripAsciiWhitespace(said)));
}

Address Lab::ControlFromOutside() const {
  return {absl::StrCat(kUnixPrefix, "/proc/", keeper(), "/root", kLabScratch, "/control")};
}

Address Lab::ControlFromInside() { return {absl::StrCat(kUnixPrefix, kLabScratch, "/control")}; }

}  // namespace gradsync
