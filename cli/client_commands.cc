#include "cli/client_commands.h"

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "cli/out_folder.h"
#include "cli/progress.h"
#include "cli/tables.h"
#include "compare/report/result_folder.h"
#include "compare/result_file.h"
#include "compare/service/local_token.h"
#include "compare/service/rpc_client.h"
#include "core/clock.h"
#include "core/status_macros.h"

namespace gradsync {
namespace {

std::string Took(const v1::JobRecord& record) {
  if (!record.has_start_time() || !record.has_end_time()) return "";
  return absl::FormatDuration(
      absl::Seconds(record.end_time().seconds() - record.start_time().seconds()));
}

std::string FormatJobs(const v1::ListResponse& list) {
  constexpr char kRow[] = "%5s  %-11s  %-16s  %9s  %s\n";
  std::string text = absl::StrFormat(kRow, "job", "state", "submitted", "took", "command");
  for (const v1::JobRecord& record : list.jobs()) {
    const absl::Time submitted = absl::FromUnixSeconds(record.submit_time().seconds());
    absl::StrAppendFormat(&text, kRow, absl::StrCat(record.id()), record.state(),
                          absl::FormatTime("%Y-%m-%d %H:%M", submitted, absl::LocalTimeZone()),
                          Took(record), record.command_line());
  }
  return text;
}

// Shows progress as `compare` does.
absl::StatusOr<v1::JobRecord> Watch(int64_t id, RpcClient& client, const System& system) {
  ProgressPrinter progress(system.err, system.terminal_columns);
  int launch_shown = -1;
  absl::StatusOr<v1::JobRecord> ended = client.Watch(id, [&](const v1::JobRecord& record) {
    if (!record.has_launch()) return;
    const v1::LaunchProgress& launch = record.launch();
    if (std::exchange(launch_shown, launch.index()) != launch.index()) {
      progress.Begin(launch.run(), launch.index(), launch.count(), Now());
    }
    if (launch.has_progress()) progress.Update(launch.progress(), Now());
  });
  progress.Clear();
  if (!absl::IsUnavailable(ended.status())) return ended;
  return absl::UnavailableError(
      absl::StrFormat("%s. Once it is back, 'gradsync jobs --watch %d' has what became of the job",
                      ended.status().message(), id));
}

// Prints and saves a job's result, as far as it has one, as `compare` would.
absl::Status Show(const v1::JobRecord& record, const Request& request, const System& system) {
  if (record.state() != "ok") {
    Say(absl::StrCat("job ", record.id(), ": ", record.state(), record.error().empty() ? "" : ": ",
                     record.error()),
        system.err);
  }
  if (!record.has_result()) return absl::OkStatus();
  RETURN_IF_ERROR(PrintResult(record.result(), request.json, system.out));
  if (request.job.out().empty()) return absl::OkStatus();
  RETURN_IF_ERROR(SaveResult(record.result(), request.job.out()));
  Say(absl::StrCat("wrote ", ResultPath(request.job.out())), system.err);
  return absl::OkStatus();
}

absl::StatusOr<ExitStatus> Follow(int64_t id, RpcClient& client, const Request& request,
                                  const System& system) {
  ASSIGN_OR_RETURN(const v1::JobRecord record, Watch(id, client, system));
  RETURN_IF_ERROR(Show(record, request, system));
  if (record.state() == "ok") return kExitDone;
  if (record.state() == "cancelled") return kExitStopped;
  // Then its data, profile or hosts were refused, and no worker started.
  return record.state() == "failed" && !record.has_result() ? kExitUsage : kExitFailed;
}

absl::StatusOr<std::unique_ptr<RpcClient>> ClientFor(const Request& request) {
  ASSIGN_OR_RETURN(Access access, Access::FromEnvironment());
  std::optional<LocalService> local =
      access.token.empty() ? FindLocalService(request.service) : std::nullopt;
  if (!local) return RpcClient::For(request.service, std::move(access));
  access.token = std::move(local->token);
  return RpcClient::For(local->address, std::move(access), /*name=*/request.service);
}

absl::Status CheckOut(const Request& request) {
  const std::string& folder = request.job.out();
  return folder.empty() ? absl::OkStatus() : CheckNewResult(folder);
}

// The command line named what the service lacks or forbids.
absl::StatusOr<ExitStatus> AsUsage(absl::StatusOr<ExitStatus> outcome) {
  if (!absl::IsNotFound(outcome.status()) && !absl::IsPermissionDenied(outcome.status()))
    return outcome;
  return absl::InvalidArgumentError(outcome.status().message());
}

absl::StatusOr<ExitStatus> Submit(const Request& request, const System& system) {
  ASSIGN_OR_RETURN(const auto folder, OutFolder::Claim(request));
  RETURN_IF_ERROR(CheckOut(request));
  v1::Job job = request.job;
  job.clear_out();
  ASSIGN_OR_RETURN(const std::unique_ptr<RpcClient> client, ClientFor(request));
  ASSIGN_OR_RETURN(const v1::JobRecord record, client->Submit(job));
  if (request.detach) {
    RETURN_IF_ERROR(Deliver(absl::StrCat(record.id(), "\n"), system.out));
    return kExitDone;
  }
  Say(absl::StrFormat(
          "job %d is queued. It goes on if this command ends; 'gradsync jobs --cancel %d' stops it",
          record.id(), record.id()),
      system.err);
  return Follow(record.id(), *client, request, system);
}

absl::StatusOr<ExitStatus> Jobs(const Request& request, const System& system) {
  if ((request.job_to_show != 0) + (request.job_to_watch != 0) + (request.job_to_cancel != 0) > 1) {
    return absl::InvalidArgumentError("give only one of --show, --watch and --cancel");
  }
  ASSIGN_OR_RETURN(const auto folder, OutFolder::Claim(request));
  RETURN_IF_ERROR(CheckOut(request));
  ASSIGN_OR_RETURN(const std::unique_ptr<RpcClient> client, ClientFor(request));
  if (request.job_to_watch != 0) return Follow(request.job_to_watch, *client, request, system);
  if (request.job_to_show != 0) {
    ASSIGN_OR_RETURN(const v1::JobRecord record, client->Get(request.job_to_show));
    RETURN_IF_ERROR(Show(record, request, system));
    return record.has_result() ? kExitDone : kExitFailed;
  }
  if (request.job_to_cancel != 0) {
    ASSIGN_OR_RETURN(const v1::JobRecord record, client->Cancel(request.job_to_cancel));
    Say(absl::StrCat("job ", record.id(),
                     record.state() == "cancelled" ? ": " : " had already ended: ", record.state()),
        system.err);
    return kExitDone;
  }
  ASSIGN_OR_RETURN(const v1::ListResponse list, client->ListAll());
  ASSIGN_OR_RETURN(const std::string text, request.json ? ToJson(list) : FormatJobs(list));
  RETURN_IF_ERROR(Deliver(text, system.out));
  return kExitDone;
}

}  // namespace

absl::StatusOr<ExitStatus> RunSubmitCommand(const Request& request, const System& system) {
  return AsUsage(Submit(request, system));
}

absl::StatusOr<ExitStatus> RunJobsCommand(const Request& request, const System& system) {
  return AsUsage(Jobs(request, system));
}

}  // namespace gradsync
