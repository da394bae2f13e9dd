#include "cli/job_command.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "cli/job_settings.h"
#include "cli/out_folder.h"
#include "cli/predict_command.h"
#include "cli/progress.h"
#include "cli/run_inputs.h"
#include "cli/served_metrics.h"
#include "cli/tables.h"
#include "cli/text.h"
#include "cluster/lab.h"
#include "cluster/programs.h"
#include "compare/journal.h"
#include "compare/plan.h"
#include "compare/report/result_folder.h"
#include "compare/result_file.h"
#include "compare/sweep.h"
#include "compare/warnings.h"
#include "core/clock.h"
#include "core/gpu/vendor.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/checkpoint/checkpoint_folder.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

// Gives the job that a process runs as one rank.
absl::StatusOr<v1::Job> AdoptPlacement(const Request& request, const Placement& placement) {
  v1::Job job = request.job;
  if (request.command->command == kCompare) {
    return absl::InvalidArgumentError(
        "compare starts its own processes for each configuration, but this one is a rank of "
        "mpirun, srun, or RANK and WORLD_SIZE; run it on its own, with --hostfile for other hosts");
  }
  if (RunsProgram(job)) {
    return absl::InvalidArgumentError(
        "this process is a rank of mpirun, srun, or RANK and WORLD_SIZE; have that launcher start "
        "the program itself, without gradsync train");
  }
  if (!job.hostfile().empty() || !job.link().empty() || !job.sweep().link().empty()) {
    return absl::InvalidArgumentError(absl::StrCat(
        job.hostfile().empty() ? "--link" : "--hostfile",
        " has no meaning for a rank that a launcher has already placed; leave it out"));
  }
  if (job.max_restarts() > 0) {
    return absl::InvalidArgumentError(
        "--max-restarts needs gradsync to start the ranks; have their launcher start them again, "
        "with --resume");
  }
  if (job.workers() != 0) job.mutable_sweep()->add_workers(job.workers());
  for (int workers : job.sweep().workers()) {
    if (workers == placement.workers) continue;
    return absl::InvalidArgumentError(absl::StrFormat(
        "--workers is %d, but the launcher started %d; leave it out, or use --workers %d", workers,
        placement.workers, placement.workers));
  }
  job.set_workers(placement.workers);
  return job;
}

absl::Status CheckPlanOfRank(const Plan& plan, const Placement& placement) {
  if (plan.jobs.size() > 1 || plan.repeats > 1) {
    return absl::InvalidArgumentError(
        "a rank that a launcher started runs one configuration once; give one --mode, no other "
        "list than --sizes, and no --repeats");
  }
  const v1::Job& job = plan.jobs[0];
  if (DedicatedServers(job) > 0 && job.coordinator().empty()) {
    return absl::InvalidArgumentError(
        "dedicated servers need --coordinator HOST:PORT, an address of rank 0; start each with "
        "'gradsync server' and the same flag");
  }
  if (placement.has_mpi || placement.workers == 1) return absl::OkStatus();
  if (job.algorithm() == "mpi") {
    return absl::InvalidArgumentError(
        "--algorithm mpi needs ranks that MPI connects: install Open MPI 4 or 5 and start them "
        "with its mpirun or srun --mpi=pmix, or use another algorithm");
  }
  if (job.coordinator().empty()) {
    return absl::InvalidArgumentError(
        "ranks that MPI does not connect need --coordinator HOST:PORT, an address of rank 0; or "
        "start them with mpirun or srun --mpi=pmix; the MPI must be Open MPI 4 or 5");
  }
  return absl::OkStatus();
}

// Of a job's ranks, only the first prints and saves.
bool Reports(const System& system) { return !system.placement || system.placement->rank == 0; }

// Shows progress, and keeps the result under --out up to date.
class Reporter : public SweepObserver {
 public:
  Reporter(const System& system, const v1::Job& job)
      : err_(system.err), folder_(job.out()), progress_(err_, ProgressColumns(job, system)) {}

  void OnBegin(const Plan& plan, const v1::Result& /*planned*/) override {
    if (plan.baselines > 0 && !folder_.empty()) journal_ = plan.finished;
  }

  void OnOutcome(const Trial& trial, const Outcome& outcome) override {
    const bool is_first = !std::exchange(rank0_host_, outcome.ranks[0].host()).has_value();
    if (!journal_) return;
    if (is_first) ForgetProgramOutputs(trial.job, *journal_->mutable_inputs());
    AddToJournal(trial, outcome, *journal_);
  }

  void OnRestart(const absl::Status& failure) override {
    progress_.Clear();
    Say(absl::StrCat(WithDetailOnce(failure), "; restarting"), err_);
  }

  void OnLaunch(const Trial& trial, int launch, int launches) override {
    id_ = trial.id;
    progress_.Begin(id_, launch, launches, Now());
  }

  void OnProgress(const v1::Progress& progress) override { progress_.Update(progress, Now()); }

  void OnTrace(const TracedRun& run) override { traces_.push_back(run); }

  void OnLaunchEnd(const absl::Status& status, const v1::Result& so_far) override {
    // A full disk must not cost the measurements; the last save reports it.
    Save(so_far).IgnoreError();
    if (!status.ok()) Say(absl::StrCat(id_, " failed: ", WithDetailOnce(status)), err_);
  }

  // Leaves the terminal free for what follows.
  absl::Status Save(const v1::Result& result) {
    progress_.Clear();
    if (folder_.empty()) return absl::OkStatus();
    if (journal_ && !journal_->launches().empty()) {
      ASSIGN_OR_RETURN(const std::string json, ToJson(*journal_));
      RETURN_IF_ERROR(SaveFile(JournalPath(folder_), json));
    }
    return SaveResult(result, folder_);
  }

  absl::Status SaveTraces(const std::string& path) {
    if (traces_.empty()) return absl::OkStatus();
    RETURN_IF_ERROR(SaveFile(path, FormatTrace(traces_)));
    Say(absl::StrCat("wrote ", path, ", which Perfetto opens"), err_);
    return absl::OkStatus();
  }

  // Says nothing unless a launch has ended with a checkpoint.
  void SayWhereWeightsAre(const v1::Job& job, const v1::Run& run) {
    if (!rank0_host_ || run.losses().empty()) return;
    const std::string path = CheckpointFolder(job).WeightsOf(run.losses_size());
    std::error_code ignored;
    Say(absl::StrCat("the weights are in ", path,
                     std::filesystem::exists(path, ignored) ? "" : " on " + *rank0_host_),
        err_);
  }

 private:
  // A program that is broken fails every launch, with the same traceback after the first line.
  std::string_view WithDetailOnce(const absl::Status& failure) {
    const std::string_view summary = FirstLine(failure.message());
    const bool is_new = details_.emplace(failure.message().substr(summary.size())).second;
    return is_new ? failure.message() : summary;
  }

  std::ostream& err_;
  const std::string folder_;
  ProgressPrinter progress_;
  std::string id_;
  std::set<std::string> details_;
  std::vector<TracedRun> traces_;
  std::optional<v1::Launches> journal_;
  std::optional<std::string> rank0_host_;  // Of the last launch that succeeded.
};

ExitStatus RunSilentRank(const Prepared& prepared, Metrics& metrics, std::ostream& err) {
  v1::Assignment assignment;
  assignment.set_task(prepared.plan.task);
  *assignment.mutable_job() = prepared.plan.jobs[0];
  v1::Result result;
  metrics.OnBegin(prepared.plan, result);
  metrics.OnLaunch({.job = assignment.job()}, /*launch=*/0, /*launches=*/1);
  const auto on_news = [&](const v1::Report& report) { metrics.OnPulse(report.pulse()); };
  const absl::StatusOr<Outcome> outcome = prepared.launcher->Run(assignment, on_news);
  if (outcome.ok() && outcome->stopped) return kExitStopped;
  const absl::Status& status = outcome.status();
  result.set_status(status.ok() ? "ok" : "failed");
  metrics.OnEnd(result);
  if (status.ok()) return kExitDone;
  Say(status.message(), err);
  return absl::IsCancelled(status) ? kExitStopped : kExitFailed;
}

// Loopback tells nothing about a network, and the user has yet to ask about one.
absl::Status SuggestPrediction(const Request& request, const v1::Result& result,
                               std::ostream& out) {
  const auto on_loopback = [](const v1::Run& run) {
    return run.link().empty() && run.hosts() == 1;
  };
  if (request.json || !result.has_baseline() || !std::ranges::all_of(result.runs(), on_loopback))
    return absl::OkStatus();
  const auto sent_nothing = [](const v1::Run& run) {
    return FindWarning(run, kNothingSentCode) != nullptr;
  };
  if (std::ranges::any_of(result.runs(), sent_nothing)) return absl::OkStatus();
  // A prediction needs a program's layers. Only gradsync.torch records them, or states an overlap.
  if (RunsProgram(request.job) && result.runs(0).overlap().empty()) return absl::OkStatus();
  const std::optional<std::string> line = PredictCommandFor(request);
  return line ? Deliver(absl::StrCat("\nTo predict it on a cluster:\n  ", *line, "\n"), out)
              : absl::OkStatus();
}

ExitStatus RunAndReport(const Request& request, const Prepared& prepared, Metrics& metrics,
                        const System& system, const std::optional<Epilogue>& epilogue) {
  const std::string& folder = request.job.out();
  v1::Result result = DescribeStart(prepared.plan, system.environment);
  Reporter reporter(system, request.job);
  // Only a write proves that the folder can be written.
  absl::Status claimed = request.job.resume() ? KeepFinishedTraining(folder) : absl::OkStatus();
  if (claimed.ok()) claimed = reporter.Save(result);
  if (!claimed.ok()) {
    Say(absl::StrCat("--out: ", claimed.message()), system.err);
    return kExitUsage;
  }

  Observers observers({&reporter});
  if (request.job.has_metrics_listen()) observers = Observers({&metrics, &reporter});
  result = RunSweep(prepared.plan, system.environment, *prepared.launcher, observers);
  // Ranks that had to be started for a finished run evaluate again, but take no step to time.
  if (prepared.finished && result.status() == "ok" && result.runs(0).step_seconds() == 0) {
    Say(ExplainFinished(*prepared.finished, prepared.plan.jobs[0]), system.err);
    result = prepared.finished->result;
  }
  const bool has_epilogue = epilogue.has_value() && result.status() == "ok";
  absl::Status delivered = has_epilogue ? epilogue->extend(result) : absl::OkStatus();
  const bool formats = has_epilogue && delivered.ok() && !request.json;
  const absl::Status saved = reporter.Save(result);
  delivered.Update(saved);
  delivered.Update(formats ? Deliver(epilogue->format(result), system.out)
                           : PrintResult(result, request.json, system.out));
  delivered.Update(SuggestPrediction(request, result, system.out));
  delivered.Update(reporter.SaveTraces(request.job.trace()));
  if (!folder.empty() && HasWeights(request))
    reporter.SayWhereWeightsAre(request.job, result.runs(0));
  if (!delivered.ok()) {
    const ExitStatus status = Complain(delivered, system.err);
    // The signal that stopped the job may have closed its terminal, or ended a pipe's reader.
    if (result.status() != "stopped" || !saved.ok()) return status;
  }
  if (!folder.empty()) Say(absl::StrCat("wrote ", ResultPath(folder)), system.err);
  if (result.status() == "stopped") return kExitStopped;
  return result.status() == "ok" ? kExitDone : kExitFailed;
}

// `folder` is the one that the run used, which need not have been given.
std::string ExplainStop(const Request& given, const std::string& folder) {
  std::string text = "stopped by a signal";
  if (folder.empty() || !(HasWeights(given) || given.command->command == kCompare)) return text;
  text += "; to continue, run the same command";
  if (given.job.out().empty()) return absl::StrCat(text, " with --resume --out ", folder);
  return text + (given.job.resume() ? " again" : " with --resume");
}

}  // namespace

absl::StatusOr<int> GpuCapacityFor(const Request& request, const Launcher& launcher) {
  if (request.job.device() == "cpu" || !request.job.profile().empty()) return 0;
  ASSIGN_OR_RETURN(const int capacity, launcher.GpuCapacity());
  if (request.command->command == kBench) {
    // Nobody asked for the GPU, so a machine without NCCL still gets its figures.
    const bool by_default = request.job.device() != "cuda" && request.job.hostfile().empty();
    if (by_default) RETURN_IF_ERROR(LoadNccl().status());
    return capacity;
  }
  if (TorchHasCuda() || RunsProgram(request.job)) return capacity;
  return absl::NotFoundError(
      "this build's LibTorch is for CPUs; build with './dev --cuda build', and run "
      "build/cuda/gradsync");
}

absl::StatusOr<int64_t> CountModelSamples(const v1::Job& job, const System& system) {
  if (system.has_models) return system.count_training_samples(job);
  return absl::InvalidArgumentError(
      "this install has no built-in models. Give your own program, as in `-- python train.py`, or "
      "a profile to replay or predict, as in `--profile resnet50`. For the built-in models, "
      "install with `./dev install PREFIX`");
}

// The cheapest checks come first.
absl::StatusOr<Prepared> Prepare(const Request& request, const System& system) {
  v1::Job job = request.job;
  if (system.placement.has_value()) {
    ASSIGN_OR_RETURN(job, AdoptPlacement(request, *system.placement));
  } else if (!job.coordinator().empty()) {
    return absl::InvalidArgumentError(
        "--coordinator is for ranks started by hand: set RANK (from 0) and WORLD_SIZE for each, "
        "or leave it out and gradsync starts them");
  }
  if (Reports(system)) RETURN_IF_ERROR(CheckOutputs(request));

  Resources resources{.cores = std::max(1, system.environment.cores())};
  if (!job.profile().empty()) {
    ASSIGN_OR_RETURN(resources.profile, LoadProfile(job));
  } else if (request.command->task != v1::Assignment::TASK_BENCH && !RunsProgram(job)) {
    ASSIGN_OR_RETURN(resources.training_samples, CountModelSamples(job, system));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Launcher> launcher, system.make_launcher(job));
  resources.capacity = launcher->Capacity(job.threads());
  resources.gpu_capacity = GpuCapacityFor(request, *launcher);
  if (job.hostfile().empty()) resources.memory_bytes = system.memory_bytes;

  ASSIGN_OR_RETURN(Plan plan, MakePlan(request.command->task, job, resources));
  if (system.placement.has_value()) RETURN_IF_ERROR(CheckPlanOfRank(plan, *system.placement));
  for (const v1::Job& each : plan.jobs) RETURN_IF_ERROR(launcher->Check(each));
  plan.command_line = CommandLineOf(request);
  std::optional<FinishedTraining> finished;
  if (!job.out().empty() && Reports(system)) {
    ASSIGN_OR_RETURN(finished, TakeUpEarlierRun(request, system, plan));
  }
  return Prepared{std::move(plan), std::move(launcher), std::move(finished)};
}

ExitStatus RunJobCommand(const Request& given, const System& system,
                         const std::optional<Epilogue>& epilogue) {
  absl::StatusOr<std::unique_ptr<OutFolder>> folder = nullptr;
  if (Reports(system)) folder = OutFolder::Claim(given);
  if (!folder.ok()) return Complain(folder.status(), system.err);
  Request request = given;
  if (*folder != nullptr) request.job.set_out((*folder)->path().string());
  const absl::StatusOr<Prepared> prepared = Prepare(request, system);
  if (!prepared.ok()) {
    const ExitStatus status = Complain(prepared.status(), system.err);
    if (const auto line = PredictCommandFor(request); line && IsLimitOfLab(prepared.status())) {
      const char* condition = RunsProgram(request.job) ? ", if it uses gradsync.torch" : "";
      Say(absl::StrCat("to predict it instead", condition, ": ", *line), system.err);
    }
    return status;
  }
  // The other ranks of another launcher cannot know, and wait for this one.
  if (prepared->finished && prepared->finished->has_final_checkpoint && !system.placement &&
      !request.dry_run) {
    Say(ExplainFinished(*prepared->finished, prepared->plan.jobs[0]), system.err);
    const absl::Status printed = PrintResult(prepared->finished->result, request.json, system.out);
    return printed.ok() ? kExitDone : Complain(printed, system.err);
  }
  if (request.dry_run) {
    if (!Reports(system)) return kExitDone;
    const absl::Status printed =
        PrintResult(DescribePlan(prepared->plan, system.environment), request.json, system.out);
    return printed.ok() ? kExitDone : Complain(printed, system.err);
  }
  const absl::StatusOr<std::unique_ptr<ServedMetrics>> served =
      ServedMetrics::Start(request, system);
  if (!served.ok()) return Complain(served.status(), system.err);
  Metrics& metrics = (*served)->metrics();
  if (request.job.out() != given.job.out()) {
    Say(absl::StrCat("keeping the weights and the result in ", request.job.out(),
                     "; to continue this run later, add --resume and that --out"),
        system.err);
  }
  const ExitStatus status = Reports(system)
                                ? RunAndReport(request, *prepared, metrics, system, epilogue)
                                : RunSilentRank(*prepared, metrics, system.err);
  if (status == kExitStopped && Reports(system))
    Say(ExplainStop(given, request.job.out()), system.err);
  folder->reset();
  if (status != kExitUsage) (*served)->Linger();
  return status;
}

void ReportFailedRank(const Request& request, const System& system,
                      const v1::Assignment& assignment, const absl::Status& failure) {
  if (!Reports(system)) return Say(failure.message(), system.err);
  const v1::Result result = DescribeFailure(assignment, failure, system.environment);
  absl::Status delivered = Reporter(system, assignment.job()).Save(result);
  Say(failure.message(), system.err);
  delivered.Update(PrintResult(result, request.json, system.out));
  if (!delivered.ok()) Say(delivered.message(), system.err);
}

}  // namespace gradsync
