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
#include "cluster/lab_network.h"
#include "cluster/programs.h"
#include "cluster/rate.h"
#include "core/clock.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"

namespace gradsync {
namespace {

constexpr char kLimitPayload[] = "gradsync/lab";

absl::Status LimitOfLab(std::string_view message) {
  absl::Status error = absl::InvalidArgumentError(message);
  error.SetPayload(kLimitPayload, absl::Cord());
  return error;
}

}  // namespace

bool IsLimitOfLab(const absl::Status& error) { return error.GetPayload(kLimitPayload).has_value(); }

std::vector<Host> Lab::LayoutOf(const v1::Job& job) {
  const int per_host = std::max(1, job.workers_per_host());
  const int per_rack = job.hosts_per_rack();
  std::vector<Host> hosts;
  const auto add = [&](int slots, bool server, int rack) {
    hosts.push_back({LabHostName(static_cast<int>(hosts.size())), slots, server,
                     per_rack > 0 ? absl::StrCat(rack) : ""});
  };
  int rack = 0;
  for (int first = 0; first < job.workers(); first += per_host) {
    if (per_rack > 0) rack = first / per_host / per_rack;
    add(std::min(per_host, job.workers() - first), /*server=*/false, rack);
  }
  const int servers = OptionsOf(job).servers;
  for (int server = 0; server < servers; ++server) add(1, /*server=*/true, server % (rack + 1));
  return hosts;
}

absl::StatusOr<std::vector<Host>> Lab::HostsFor(const v1::Job& job) {
  // Linux's table of neighbours, which all namespaces share, overflows beyond this.
  constexpr int kMostHosts = 32;
  std::vector<Host> hosts = LayoutOf(job);
  if (hosts.size() > kMostHosts) {
    return LimitOfLab(
        absl::StrFormat("%d workers and %d servers need %d hosts, but the lab has room for %d",
                        job.workers(), OptionsOf(job).servers, hosts.size(), kMostHosts));
  }
  for (const auto& [flag, rate] : {std::pair("--link", job.link()), {"--uplink", UplinkOf(job)}}) {
    ASSIGN_OR_RETURN(const double bits_per_second, ParseRate(rate));
    if (bits_per_second / ShrinkOf(job) >= kSlowestRate) continue;
    return absl::InvalidArgumentError(
        absl::StrFormat("%s %s shrunk %d times is under %s; lower --shrink", flag, rate,
                        ShrinkOf(job), FormatRate(kSlowestRate)));
  }
  for (const std::string& path : {job.data(), job.profile()}) {
    if (!path.starts_with(absl::StrCat(kLabScratch, "/"))) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "the lab has a ", kLabScratch, " of its own, and cannot see ", path, "; move it"));
  }
  return hosts;
}

LabShape Lab::ShapeOf(const v1::Job& job) {
  const auto shrunk = [&](const std::string& rate) {
    return std::llround(ParseRate(rate).value() / 8 / ShrinkOf(job));
  };
  LabShape shape{.bytes_per_second = shrunk(job.link()),
                 .uplink_bytes_per_second = shrunk(UplinkOf(job))};
  for (const Host& host : LayoutOf(job)) {
    ++shape.hosts;
    if (!host.rack.empty()) shape.racks.push_back(std::stoi(host.rack));
  }
  return shape;
}

absl::StatusOr<std::unique_ptr<Lab>> Lab::Start(const LabShape& shape) {
  ASSIGN_OR_RETURN(const auto output, OutputPipe::Open());
  std::vector<std::string> arguments = {ProgramPath(), "internal", "lab"};
  for (std::string& word : shape.ToWords()) arguments.push_back(std::move(word));
  ASSIGN_OR_RETURN(
      auto keeper,
      Process::Start({.arguments = arguments, .output_fd = output->write_fd(), .shielded = true}));
  std::string said;
  std::optional<ProcessExit> exit;
  for (const absl::Time deadline = Now() + absl::Minutes(1); !exit && Now() < deadline;) {
    exit = keeper->WaitFor(absl::ZeroDuration());
    said += output->Read(absl::Milliseconds(10));
    if (said.ends_with(kLabReady)) return std::unique_ptr<Lab>(new Lab(std::move(keeper)));
  }
  if (said.empty()) said = exit ? absl::StrCat("its process ", exit->ToString()) : "it timed out";
  return LimitOfLab(
      absl::StrCat("--link needs a lab, which did not start: ", absl::StripAsciiWhitespace(said)));
}

Address Lab::ControlFromOutside() const {
  return {absl::StrCat(kUnixPrefix, "/proc/", keeper(), "/root", kLabScratch, "/control")};
}

Address Lab::ControlFromInside() { return {absl::StrCat(kUnixPrefix, kLabScratch, "/control")}; }

}  // namespace gradsync
