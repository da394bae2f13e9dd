#include "cluster/lab.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/clock.h"
#include "base/rate.h"
#include "base/status_macros.h"
#include "cluster/lab_network.h"
#include "cluster/programs.h"
#include "job/job.h"

namespace gradsync {
namespace {

constexpr char kLimitPayload[] = "gradsync/lab";

absl::Status LimitOfLab(std::string_view message) {
  absl::Status error = InvalidArgument(message);
  error.SetPayload(kLimitPayload, absl::Cord());
  return error;
}

}  // namespace

bool IsLimitOfLab(const absl::Status& error) { return error.GetPayload(kLimitPayload).has_value(); }

std::vector<Host> RunningLab::LayoutOf(const Job& job) {
  const NetworkLayout& network = *NetworkOf(job.placement);
  const int per_host = network.workers_per_host.value_or(1);
  const int per_rack = network.hosts_per_rack.value_or(0);
  std::vector<Host> hosts;
  const auto add = [&](int slots, bool server, int rack) {
    hosts.push_back({LabHostName(static_cast<int>(hosts.size())), slots, server,
                     per_rack > 0 ? absl::StrCat(rack) : ""});
  };
  int rack = 0;
  for (int first = 0; first < job.workers; first += per_host) {
    if (per_rack > 0) rack = first / per_host / per_rack;
    add(std::min(per_host, job.workers - first), /*server=*/false, rack);
  }
  const int servers = DedicatedServers(job);
  for (int server = 0; server < servers; ++server) add(1, /*server=*/true, server % (rack + 1));
  return hosts;
}

absl::StatusOr<std::vector<Host>> RunningLab::HostsFor(const Job& job) {
  // Linux's table of neighbours, which all namespaces share, overflows beyond this.
  constexpr int kMostHosts = 32;
  std::vector<Host> hosts = LayoutOf(job);
  if (hosts.size() > kMostHosts) {
    return LimitOfLab(
        absl::StrFormat("%d workers and %d servers need %d hosts, but the lab has room for %d",
                        job.workers, DedicatedServers(job), hosts.size(), kMostHosts));
  }
  const NetworkLayout& network = *NetworkOf(job.placement);
  const int shrink = ShrinkOf(job.placement);
  for (const auto& [flag, rate] :
       {std::pair("--link", network.link), {"--uplink", UplinkOf(network)}}) {
    if (rate.bits_per_second / shrink >= kSlowestRate) continue;
    return InvalidArgument(
        absl::StrFormat("%s %s divided by a shrink of %d is under %s; lower --shrink", flag,
                        FormatRate(rate), shrink, FormatRate({kSlowestRate})));
  }
  for (const std::string& path : InputPathsOf(job.workload)) {
    if (!path.starts_with(absl::StrCat(kLabScratch, "/"))) continue;
    return InvalidArgument("the lab has its own ", kLabScratch, ", so it cannot see ", path,
                           "; move that to another folder");
  }
  return hosts;
}

LabShape RunningLab::ShapeOf(const Job& job) {
  const NetworkLayout& network = *NetworkOf(job.placement);
  const auto shrunk = [&](Rate rate) {
    return std::llround(rate.bytes_per_second() / ShrinkOf(job.placement));
  };
  LabShape shape{.bytes_per_second = shrunk(network.link),
                 .uplink_bytes_per_second = shrunk(UplinkOf(network))};
  for (const Host& host : LayoutOf(job)) {
    ++shape.hosts;
    if (!host.rack.empty()) shape.racks.push_back(std::stoi(host.rack));
  }
  return shape;
}

absl::StatusOr<std::unique_ptr<RunningLab>> RunningLab::Start(const LabShape& shape) {
  std::vector<std::string> arguments = {ProgramPath(), "internal", "lab"};
  for (std::string& word : shape.ToArguments()) arguments.push_back(std::move(word));
  ASSIGN_OR_RETURN(CapturedProcess child,
                   CapturedProcess::Start({.arguments = arguments, .shielded = true}));
  std::string& printed = child.text;
  std::optional<ProcessExit> exit;
  for (const absl::Time deadline = Now() + absl::Minutes(1); !exit && Now() < deadline;) {
    exit = child.process->WaitFor(absl::ZeroDuration());
    printed += child.output->Read(absl::Milliseconds(10));
    if (printed.ends_with(kLabReady))
      return std::unique_ptr<RunningLab>(new RunningLab(std::move(child.process)));
  }
  if (printed.empty())
    printed = exit ? absl::StrCat("its process ", exit->ToString()) : "it timed out";
  return LimitOfLab(absl::StrCat("--link needs a lab, which did not start: ",
                                 absl::StripAsciiWhitespace(printed)));
}

Address RunningLab::ControlFromOutside() const {
  return {absl::StrCat(kUnixPrefix, "/proc/", keeper(), "/root", kLabScratch, "/control")};
}

Address RunningLab::ControlFromInside() {
  return {absl::StrCat(kUnixPrefix, kLabScratch, "/control")};
}

}  // namespace gradsync
