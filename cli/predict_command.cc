#include "cli/predict_command.h"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "cli/job_settings.h"
#include "cli/out_folder.h"
#include "cli/profile_command.h"
#include "cli/tables.h"
#include "cluster/lab.h"
#include "compare/predict/advice.h"
#include "compare/predict/assumptions.h"
#include "compare/predict/prediction.h"
#include "compare/report/result_folder.h"
#include "compare/result_file.h"
#include "compare/sweep.h"
#include "control/stop_signals.h"
#include "core/status_macros.h"
#include "runtime/job_options.h"
#include "worker/model_catalog.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

using predict::Calibration;
using predict::ModelsLab;

constexpr std::array kDefaultWorkers = {8, 64, 256};
constexpr std::array kDefaultLinks = {"10gbit", "100gbit"};

void FillInSweep(const Calibration& calibration, v1::Job& job) {
  v1::Sweep& sweep = *job.mutable_sweep();
  if (sweep.workers().empty()) {
    sweep.mutable_workers()->Assign(kDefaultWorkers.begin(), kDefaultWorkers.end());
    if (ModelsLab(job) || !job.sizes().empty()) sweep.mutable_workers()->Truncate(1);
  }
  if (sweep.link().empty() && !calibration.link.empty()) sweep.add_link(calibration.link);
  if (sweep.link().empty())
    sweep.mutable_link()->Assign(kDefaultLinks.begin(), kDefaultLinks.end());
}

absl::StatusOr<Calibration> CalibrationFor(const v1::Job& job) {
  if (!job.has_calibrate()) {
    Calibration defaults;
    if (ModelsLab(job)) defaults.costs.set_latency_seconds(0);
    return defaults;
  }
  ASSIGN_OR_RETURN(const v1::Result bench, LoadResult("--calibrate", job.calibrate()));
  return predict::Calibrate(bench);
}

absl::StatusOr<v1::Profile> ProfileFor(v1::Job job, const System& system) {
  if (!job.profile().empty()) return LoadProfile(job);
  job.clear_steps();
  job.clear_mode();
  // The predicted cluster may have GPUs although this machine has none.
  if (RunsProgram(job) && job.device() == "cuda") job.set_device("auto");
  if (!job.sweep().precision().empty()) job.set_precision(job.sweep().precision(0));
  job.clear_sweep();
  ASSIGN_OR_RETURN(const Request request, Recast(job, kProfile));
  absl::StatusOr<v1::Profile> profile = RecordProfile(request, system);
  // Its launcher caught them, and a simulation has nothing to clean up.
  DieOfStopSignals();
  if (job.device() != "cuda" || !absl::IsInvalidArgument(profile.status())) return profile;
  return absl::InvalidArgumentError(
      absl::StrCat(profile.status().message(),
                   ". Without a GPU to record on, give a --profile, and the GPU's --step-time"));
}

bool IsPlausible(const v1::Run& run) {
  const auto in_range = [](double figure) { return figure >= 0 && figure < 1e15; };
  return run.workers() > 0 && run.workers() <= kMostWorkers && run.step_seconds() > 0 &&
         std::ranges::all_of(
             std::array{run.step_seconds(), run.samples_per_second(), run.steps_per_second(),
                        run.efficiency(), run.efficiency_low(), run.efficiency_high(),
                        run.efficiency_bound()},
             in_range);
}

// Those of its runs that have a link in the prediction.
absl::StatusOr<std::vector<v1::Run>> MeasuredRuns(const v1::Job& job) {
  if (!job.has_measured()) return std::vector<v1::Run>();
  ASSIGN_OR_RETURN(const v1::Result result, LoadResult("--measured", job.measured()));
  if (result.command() != "compare") {
    return absl::InvalidArgumentError(
        absl::StrCat("--measured: this is the result of ", result.command(), ", not of compare"));
  }
  std::vector<v1::Run> runs;
  for (const v1::Run& run : result.runs()) {
    if (run.status() != "ok" || run.source() == "predicted") continue;
    if (!IsPlausible(run)) {
      return absl::InvalidArgumentError(
          absl::StrCat("--measured: the figures of ", run.id(), " are damaged"));
    }
    const bool has_curve = run.link().empty()
                               ? job.sweep().link_size() == 1 && run.hosts() > 1
                               : std::ranges::count(job.sweep().link(), run.link()) > 0;
    if (has_curve) runs.push_back(run);
  }
  if (!runs.empty()) return runs;
  return absl::InvalidArgumentError(
      "--measured: it has no finished run on these links; give its --link, or for real hosts just "
      "one");
}

// On real hosts, unless it was the lab that was predicted. It replays a profile whose model
// gradsync does not have.
absl::StatusOr<std::string> TrainCommandFor(v1::Job job, const v1::Profile& profile) {
  job.clear_steps();
  job.clear_transport();
  if (!ModelsLab(job)) {
    job.clear_link();
    job.clear_workers_per_host();
    job.clear_hosts_per_rack();
    job.clear_uplink();
    job.clear_straggler();
    job.clear_jitter();
    if (!job.profile().empty() && FindModel(profile.model())) {
      job.clear_profile();
      job.clear_step_time();
      job.set_model(profile.model());
    }
  }
  if (!job.profile().empty() && job.algorithm() == "nccl") job.set_algorithm("auto");

  ASSIGN_OR_RETURN(Request request, Recast(job, kTrain));
  if (!ModelsLab(job)) request.job.set_hostfile("hosts.txt");
  return CommandLineOf(request);
}

absl::Status AddAdvice(const Request& request, const Plan& plan,
                       const predict::Predictor& predictor, v1::Result& result) {
  const v1::Job& job = plan.jobs.back();
  if (result.status() != "ok" || !plan.profile.has_value() ||
      !(job.has_target_efficiency() || job.has_worker_price())) {
    return absl::OkStatus();
  }
  const std::vector<v1::Advice> advice = predict::Advise(result, predictor);
  v1::Job chosen = advice.back().run().config();
  // The plan has left this to the profile.
  if (!chosen.model().empty()) chosen.set_precision(request.job.sweep().precision(0));
  v1::Prediction& prediction = *result.mutable_prediction();
  prediction.mutable_advice()->Assign(advice.begin(), advice.end());
  ASSIGN_OR_RETURN(*prediction.mutable_train_command(), TrainCommandFor(chosen, *plan.profile));
  return absl::OkStatus();
}

absl::Status CheckPlan(const Plan& plan, const std::vector<v1::Run>& measured) {
  for (const v1::Job& job : plan.jobs) {
    if (ModelsLab(job)) RETURN_IF_ERROR(Lab::HostsFor(job).status());
  }
  for (const v1::Run& run : measured) {
    const int64_t parameters = plan.profile ? ParametersOf(*plan.profile) : 0;
    if (run.parameters() == 0 || run.parameters() == parameters) continue;
    return absl::InvalidArgumentError(absl::StrCat("--measured: its model has ", run.parameters(),
                                                   " parameters, but this one ", parameters));
  }
  return absl::OkStatus();
}

absl::StatusOr<Plan> PlanFor(v1::Job job, const Calibration& calibration, const System& system) {
  Resources resources = {.imagined = true};
  if (job.sizes().empty()) {
    ASSIGN_OR_RETURN(resources.profile, ProfileFor(job, system));
    if (job.has_worker_price() && !resources.profile->has_batch_size()) {
      return absl::InvalidArgumentError(
          "--worker-price counts samples, but the profile has no batch size; record it with "
          "--batch-size");
    }
  }
  if (job.has_worker_price() && !job.has_server_price()) job.set_server_price(job.worker_price());
  if (!job.has_cores() && calibration.worker_cores) job.set_cores(*calibration.worker_cores);
  predict::FillInHardware(resources.profile ? resources.profile->device() : "",
                          calibration.costs.latency_seconds(), job);
  job.clear_repeats();
  return MakePlan(job.sizes().empty() ? v1::Assignment::TASK_MEASURE : v1::Assignment::TASK_BENCH,
                  job, resources);
}

}  // namespace

absl::StatusOr<v1::Result> MakePrediction(const Request& request, const System& system) {
  v1::Job job = request.job;
  ASSIGN_OR_RETURN(const Calibration calibration, CalibrationFor(job));
  FillInSweep(calibration, job);
  ASSIGN_OR_RETURN(const std::vector<v1::Run> measured, MeasuredRuns(job));
  ASSIGN_OR_RETURN(Plan plan, PlanFor(job, calibration, system));
  plan.command_line = CommandLineOf(request);
  RETURN_IF_ERROR(CheckPlan(plan, measured));
  if (request.dry_run) {
    v1::Result planned = DescribePlan(plan, system.environment);
    planned.set_command("predict");
    return planned;
  }

  const predict::Predictor predictor(plan, calibration);
  v1::Result result = predictor.PredictPlan(system.environment);
  v1::Prediction& prediction = *result.mutable_prediction();
  for (std::string& sentence : predict::AssumptionsOf(plan, calibration)) {
    prediction.add_assumptions(std::move(sentence));
  }
  prediction.mutable_measured()->Assign(measured.begin(), measured.end());
  RETURN_IF_ERROR(AddAdvice(request, plan, predictor, result));
  return result;
}

absl::StatusOr<ExitStatus> RunPredictCommand(const Request& request, const System& system) {
  ASSIGN_OR_RETURN(const auto folder, OutFolder::Claim(request));
  const v1::Job& job = request.job;
  if (!job.out().empty()) RETURN_IF_ERROR(CheckNewResult(job.out()));
  ASSIGN_OR_RETURN(const v1::Result result, MakePrediction(request, system));
  RETURN_IF_ERROR(PrintResult(result, request.json, system.out));
  if (request.dry_run) return kExitDone;
  if (!job.out().empty()) {
    RETURN_IF_ERROR(SaveResult(result, job.out()));
    Say(absl::StrCat("wrote ", ResultPath(job.out())), system.err);
  }
  return result.status() == "ok" ? kExitDone : kExitFailed;
}

std::optional<std::string> PredictCommandFor(const Request& request) {
  v1::Job job = request.job;
  job.clear_steps();
  job.clear_repeats();
  job.clear_shrink();
  if (job.link().empty() && job.sweep().link().empty()) {
    job.mutable_sweep()->clear_workers();
    FillInSweep({}, job);
  }
  const absl::StatusOr<Request> recast = Recast(job, kPredict);
  if (!recast.ok() || job.has_target_accuracy()) return std::nullopt;
  return CommandLineOf(*recast);
}

}  // namespace gradsync
