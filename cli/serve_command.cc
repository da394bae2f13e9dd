#include "cli/serve_command.h"

#include <filesystem>
#include <memory>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "cli/job_command.h"
#include "cli/job_settings.h"
#include "cli/served_metrics.h"
#include "cluster/hostfile.h"
#include "cluster/user_program.h"
#include "compare/machine.h"
#include "compare/service/job_queue.h"
#include "compare/service/local_token.h"
#include "compare/service/readable_folders.h"
#include "compare/service/rpc_server.h"
#include "control/stop_signals.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

// The checks that take no time from a running job: those that need neither the data's contents nor
// the hosts.
absl::Status CheckOnSight(v1::Job job) {
  Resources resources = {.training_samples = int64_t{1} << 40, .gpu_capacity = 2};
  if (!job.profile().empty()) {
    ASSIGN_OR_RETURN(resources.profile, LoadProfile(job));
  }
  if (std::error_code ignored;
      job.data().starts_with('/') && !std::filesystem::is_directory(job.data(), ignored)) {
    return absl::InvalidArgumentError(
        absl::StrCat("data ", job.data(), " is not a folder on the service's machine"));
  }
  job.clear_epochs();
  return MakePlan(v1::Assignment::TASK_MEASURE, job, resources).status();
}

// What the service makes of its clients' jobs.
class Comparer {
 public:
  Comparer(const Request& own, ReadableFolders readable, const System& system)
      : own_(own), readable_(std::move(readable)), system_(system) {}

  absl::StatusOr<v1::JobRecord> Admit(const v1::Job& job) const {
    ASSIGN_OR_RETURN(const Request request, CompareRequestFor(job, readable_.base()));
    RETURN_IF_ERROR(CheckCommand(request.job));
    RETURN_IF_ERROR(readable_.CheckPaths(request.job));
    RETURN_IF_ERROR(CheckOnSight(request.job));
    v1::JobRecord record;
    *record.mutable_job() = request.job;
    record.set_command_line(CommandLineOf(request));
    return record;
  }

  absl::StatusOr<v1::Result> Run(const v1::Job& job, const std::stop_token& stop,
                                 SweepObserver& observer) const {
    ASSIGN_OR_RETURN(Request request, StoredRequestFor(job, readable_.base()));
    // The service's flags, the folders or the links in them may have changed while it waited.
    RETURN_IF_ERROR(CheckCommand(request.job));
    RETURN_IF_ERROR(readable_.CheckContents(request.job, stop));
    // The lab is on this machine.
    if (request.job.sweep().link().empty()) {
      request.job.set_hostfile(own_.job.hostfile());
      request.job.set_interface(own_.job.interface());
    }
    System system = system_;
    system.memory_bytes = AvailableMemoryBytes();
    system.make_launcher = [&](const v1::Job& each) { return Launcher::Create(each, stop); };
    ASSIGN_OR_RETURN(const Prepared prepared, Prepare(request, system));
    return RunSweep(prepared.plan, system.environment, *prepared.launcher, observer);
  }

 private:
  absl::Status CheckCommand(const v1::Job& job) const {
    if (!RunsProgram(job)) return absl::OkStatus();
    if (own_.allows_commands) return FindUserProgram(job).status();
    return absl::PermissionDeniedError(
        "the service may not run a program: it was started without --allow-commands");
  }

  const Request& own_;  // The service's flags.
  const ReadableFolders readable_;
  const System& system_;
};

// Whatever keeps the service from starting is for its user to mend.
absl::Status Misuse(std::string_view flag, const absl::Status& cause) {
  return absl::InvalidArgumentError(absl::StrCat(flag, ": ", cause.message()));
}

}  // namespace

absl::Status RunServeCommand(const Request& request, const System& system) {
  const v1::Job& job = request.job;
  if (job.out().empty())
    return absl::InvalidArgumentError("serve needs --out DIR, the folder of its database");
  if (job.hostfile().starts_with('/')) RETURN_IF_ERROR(ReadHostfile(job.hostfile()).status());
  ASSIGN_OR_RETURN(Address listen, ParseAddress(request.listen));
  ASSIGN_OR_RETURN(Access access, Access::FromEnvironment());
  // Clients on other machines could not find a token that was made here.
  const bool makes_token = access.token.empty() && IsLocal(listen);
  if (makes_token) {
    access.token = NewToken();
    // gRPC would start on whichever of the name's addresses are free, and not say which.
    if (listen.host == "localhost") listen.host = kLoopback;
  }
  ASSIGN_OR_RETURN(ReadableFolders readable, ReadableFolders::Of(request.allowed_folders));
  const Comparer comparer(request, std::move(readable), system);
  absl::StatusOr<JobStore> store = JobStore::Open(job.out());
  if (!store.ok()) return Misuse("--out", store.status());
  ASSIGN_OR_RETURN(const auto served, ServedMetrics::Start(request, system));
  CancelJobsOnSignal();
  ASSIGN_OR_RETURN(const auto queue,
                   JobQueue::Open(*std::move(store), served->metrics(),
                                  {.run = std::bind_front(&Comparer::Run, &comparer),
                                   .log = [&](std::string_view line) { Say(line, system.err); },
                                   .most_queued = request.most_queued}));
  const auto server =
      RpcServer::Start(listen, *queue, std::bind_front(&Comparer::Admit, &comparer), access);
  if (!server.ok()) return Misuse("--listen", server.status());
  // After the server, so that the token is on offer only while the port is ours.
  std::unique_ptr<LocalToken> token;
  if (makes_token) {
    ASSIGN_OR_RETURN(token, LocalToken::Offer((*server)->address(), access.token));
    Say(absl::StrCat("its token is in ", token->path().string(),
                     ", where this user's clients find it"),
        system.err);
  }
  Say(absl::StrCat("serving at ", (*server)->address().ToString()), system.err);
  queue->Start();
  while (CheckNoStopSignal().ok()) absl::SleepFor(absl::Milliseconds(100));
  // Before the server goes, so that watchers hear how their job ended.
  return queue->Close();
}

}  // namespace gradsync
