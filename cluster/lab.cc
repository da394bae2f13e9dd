#include "cluster/lab.h"

#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "cluster/lab_network.h"
#include "cluster/programs.h"
#include "core/clock.h"
#include "core/status_macros.h"

namespace gradsync {

std::vector<Host> Lab::HostsFor(int workers, int servers) {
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
