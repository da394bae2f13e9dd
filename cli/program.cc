#include "cli/program.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/client_commands.h"
#include "cli/command_line.h"
#include "cli/first_answer.h"
#include "cli/job_command.h"
#include "cli/own_rank.h"
#include "cli/predict_command.h"
#include "cli/profile_command.h"
#include "cli/serve_command.h"
#include "cli/server_command.h"
#include "cli/text.h"
#include "cli/tracker_command.h"
#include "cluster/internal_commands.h"
#include "cluster/partitioner.h"
#include "cluster/programs.h"
#include "cluster/slurm.h"
#include "compare/machine.h"
#include "control/access.h"
#include "core/freed_memory.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "runtime/placement.h"
#include "worker/data/dataset.h"
#include "worker/graph/graph_cache.h"

namespace gradsync {
namespace {

int TerminalColumns() {
  const char* kind = std::getenv("TERM");
  winsize size = {};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) return 0;
  if (kind != nullptr && std::string_view(kind) == "dumb") return 0;
  return size.ws_col > 0 ? size.ws_col : kPageWidth;
}

absl::StatusOr<int64_t> CountNodes(v1::Job job) {
  if (job.data() == "synthetic") return job.nodes();
  job.set_workers(1);
  ASSIGN_OR_RETURN(const GraphCache cache, GraphCache::Open(job));
  ASSIGN_OR_RETURN(const v1::Partition whole,
                   cache.Describe(std::bind_front(PartitionInChild, /*speaks=*/true)));
  return whole.nodes();
}

absl::StatusOr<int64_t> CountTrainingSamples(const v1::Job& job) {
  if (IsGraph(job)) return CountNodes(job);
  ASSIGN_OR_RETURN(const auto dataset,
                   OpenDataset(job.data(), *FindModel(job.model()), job.seed()));
  return dataset->size(Split::kTrain);
}

// Returns only if it fails.
absl::Status BecomeTorchProgram(char** argv) {
  std::string path = TorchProgramPath();
  argv[0] = path.data();
  execv(path.c_str(), argv);
  const int cause = errno;
  return absl::ErrnoToStatus(cause, absl::StrCat("cannot start ", path));
}

// The library reads these from the environment, where the flags replace what is there.
absl::Status ExportAccess(const Request& request) {
  if (request.environment.contains(kTokenFileVariable)) unsetenv(kTokenVariable);
  for (const auto& [name, value] : request.environment) setenv(name.c_str(), value.c_str(), 1);
  return Access::FromEnvironment().status();
}

absl::StatusOr<ExitStatus> Done(const absl::Status& status) {
  RETURN_IF_ERROR(status);
  return kExitDone;
}

// The commands that start workers, or are one.
absl::StatusOr<ExitStatus> RunWorkers(Request request, System system, char** argv,
                                      const WorkloadFactory& make_workload) {
  ASSIGN_OR_RETURN(system.placement, DetectPlacement());
  const std::optional<Placement>& placement = system.placement;
  const bool computes =
      request.command->command == kTrain && !request.job.model().empty() && HasModels();
  if (placement && computes && !request.dry_run && !make_workload) return BecomeTorchProgram(argv);
  if (request.command->command == kProfile) return Done(RunProfileCommand(request, system));
  if (!placement && request.job.hostfile().empty() && request.job.link().empty() &&
      request.job.sweep().link().empty() && WantsSlurmHosts()) {
    request.job.set_hostfile(kSlurmHostfile);
  }
  if (placement) {
    system.make_launcher = [&](const v1::Job&) {
      return MakeOwnRankLauncher(*placement, make_workload,
                                 std::bind_front(ReportFailedRank, request, system));
    };
  }
  if (AsksForFirstAnswer(request)) return RunFirstAnswer(request, system);
  return RunJobCommand(request, system);
}

absl::StatusOr<ExitStatus> Dispatch(std::span<const std::string> arguments, char** argv,
                                    const WorkloadFactory& make_workload) {
  ASSIGN_OR_RETURN(const CommandLine line, ParseCommandLine(arguments));
  if (const std::string* text = std::get_if<std::string>(&line)) {
    std::cout << *text;
    return kExitDone;
  }
  const Request& request = std::get<Request>(line);
  for (const std::string& note : request.notes) Say(note, std::cerr);
  RETURN_IF_ERROR(ExportAccess(request));
  const System system = {
      .out = std::cout,
      .err = std::cerr,
      .terminal_columns = TerminalColumns(),
      .environment = DescribeEnvironment(),
      .memory_bytes = AvailableMemoryBytes(),
      .has_models = HasModels(),
      .make_launcher = [](const v1::Job& job) { return Launcher::Create(job); },
      .count_training_samples = CountTrainingSamples,
  };
  switch (request.command->command) {
    case kServer:
      return Done(RunServerCommand(request, system));
    case kTracker:
      return Done(RunTrackerCommand(request, system));
    case kPredict:
      return RunPredictCommand(request, system);
    case kServe:
      return Done(RunServeCommand(request, system));
    case kSubmit:
      return RunSubmitCommand(request, system);
    case kJobs:
      return RunJobsCommand(request, system);
    default:
      return RunWorkers(request, system, argv, make_workload);
  }
}

}  // namespace

int Main(int argc, char** argv, const WorkloadFactory& make_workload) {
  KeepFreedMemory();
  // What gRPC would log, our own errors say.
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);
  // A peer or a reader that goes away is an error to report, not a reason to die.
  std::signal(SIGPIPE, SIG_IGN);

  const std::vector<std::string> arguments(argv + std::min(argc, 1), argv + argc);
  if (!arguments.empty() && arguments[0] == "internal") {
    return RunInternalCommand(std::span(arguments).subspan(1), make_workload);
  }
  const absl::StatusOr<ExitStatus> exit_status = Dispatch(arguments, argv, make_workload);
  return exit_status.ok() ? *exit_status : Complain(exit_status.status(), std::cerr);
}

}  // namespace gradsync
