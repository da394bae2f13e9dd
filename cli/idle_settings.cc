#include "cli/idle_settings.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "compare/plan.h"
#include "runtime/job_options.h"
#include "worker/profile.h"

namespace gradsync {
namespace {

struct IdleRule {
  std::vector<std::string_view> flags;
  bool (*when)(const v1::Job& job, const Request& request);
  // Follows the setting's name. Empty if the setting only says what happens anyway.
  std::string why;
  unsigned commands = ~0U;
  // The job has the flag's default all the same, instead of nothing.
  bool keeps_default = false;
  // A run's `config` may have a value, since gradsync fills one in.
  bool is_recorded = false;
  // With this flag on the command line, a file may have settings for each of its choices.
  std::string_view chosen_by;
};

bool UsesMode(const v1::Job& job, std::string_view mode) {
  return mode == job.mode() || std::ranges::count(job.sweep().mode(), mode) > 0;
}

// A profile that is yet to be recorded, or that can be read only once, may be a GPU's.
bool MayPredictGpus(const v1::Job& job) {
  if (job.device() != "auto") return job.device() == "cuda";
  if (std::ranges::count(job.sweep().algorithm(), "nccl") > 0) return true;
  if (job.profile().empty()) return job.sizes().empty();
  if (std::error_code ignored; std::filesystem::is_fifo(job.profile(), ignored)) return true;
  const absl::StatusOr<v1::Profile> profile = LoadProfile(job);
  return !profile.ok() || profile->device() == "cuda";
}

// False while the number of workers is yet to be chosen.
bool FitsOneRack(const v1::Job& job) {
  int64_t workers = job.workers();
  for (const int64_t count : job.sweep().workers()) workers = std::max(workers, count);
  return workers > 0 &&
         workers <= int64_t{job.hosts_per_rack()} * std::max(1, job.workers_per_host());
}

// Beside GPUs, `auto` is NCCL.
bool UsesOnlyNccl(const v1::Job& job) {
  const auto is_nccl = [](const std::string& name) { return name == "auto" || name == "nccl"; };
  return !UsesMode(job, "ps") && std::ranges::all_of(job.sweep().algorithm(), is_nccl);
}

// Of several rules for one flag, the first that applies gives the message.
std::vector<IdleRule> MakeIdleRules() {
  using Job = const v1::Job&;
  using With = const Request&;
  const auto runs_program = [](Job job, With) { return RunsProgram(job); };
  const auto replays = [](Job job, With) { return !job.profile().empty(); };
  const std::string for_program =
      " has no meaning for a program, which has a training loop of its own; leave it out, or put "
      "it after the program's name";
  const std::string for_replay =
      " has no meaning with --profile, which computes nothing; leave it out";
  const std::string for_one_layer =
      " is of the features between two layers, but --layers is 1; leave it out";
  const std::string for_bench =
      " has no meaning with --sizes, which predicts a bench; leave it out";
  return {
      // The workload.
      {.flags = {"global-batch-size", "target-accuracy", "eval-every", "optimizer", "lr",
                 "momentum", "weight-decay", "lr-schedule", "warmup-steps", "precision",
                 "clip-norm", "accumulate", "epochs", "staleness", "trace", "checkpoint-every"},
       .when = runs_program,
       .why = for_program,
       .is_recorded = true},
      {.flags = {"seed", "straggler", "jitter"},
       .when = runs_program,
       .why = for_program,
       .commands = ~kPredict,
       .is_recorded = true},
      {.flags = {"steps", "resume"},
       .when = runs_program,
       .why = for_program,
       .commands = kTrain,
       .is_recorded = true},
      {.flags = {"directory"},
       .when = [](Job job, With) { return !RunsProgram(job); },
       .why = " is that of a program after --"},
      {.flags = {"batch-size", "target-accuracy", "eval-every", "optimizer", "lr", "momentum",
                 "weight-decay", "lr-schedule", "warmup-steps", "precision", "clip-norm",
                 "accumulate"},
       .when = replays,
       .why = for_replay,
       .keeps_default = true,
       .is_recorded = true},
      {.flags = {"threads", "device"},
       .when = replays,
       .why = for_replay,
       .commands = ~kPredict,
       .keeps_default = true,
       .is_recorded = true},
      {.flags = {"step-time"},
       .when = [](Job job, With) { return job.profile().empty(); },
       .why = " stretches a profile; give --profile too"},

      // Graphs.
      {.flags = {"layers", "hidden", "dropout", "partition", "pipeline", "smoothing", "nodes",
                 "edges"},
       .when = [](Job job, With) { return !IsGraph(job); },
       .why = " is for graphs; give --model graphsage"},
      {.flags = {"batch-size", "global-batch-size", "accumulate"},
       .when = [](Job job, With) { return IsGraph(job); },
       .why = " has no meaning for a graph, all of which is in each step"},
      {.flags = {"nodes", "edges"},
       .when = [](Job job, With) { return job.data() != "synthetic"; },
       .why = " sizes the synthetic graph; leave it or --data out",
       .is_recorded = true},
      {.flags = {"dropout"},
       .when = [](Job job, With) { return job.layers() == 1 && job.dropout() > 0; },
       .why = for_one_layer,
       .keeps_default = true,
       .is_recorded = true},
      {.flags = {"hidden"},
       .when = [](Job job, With) { return IsGraph(job) && job.layers() == 1; },
       .why = for_one_layer,
       .keeps_default = true,
       .is_recorded = true},
      {.flags = {"smoothing"},
       .when =
           [](Job job, With) {
             return job.smoothing() > 0 && !IsPipelined(job) &&
                    std::ranges::count(job.sweep().pipeline(), "on") == 0;
           },
       .why = " averages stale values; give --pipeline on"},

      // Training.
      {.flags = {"momentum"},
       .when = [](Job job, With) { return job.optimizer() == "adam"; },
       .why = " has no meaning for Adam; leave it out, or give --optimizer sgd",
       .keeps_default = true,
       .is_recorded = true},
      {.flags = {"batch-size"},
       .when = [](Job job, With) { return job.has_global_batch_size(); },
       .why = " follows from --global-batch-size; give only one of them",
       .is_recorded = true},
      {.flags = {"eval-every"},
       .when = [](Job job, With) { return !IsGraph(job); },
       .why = " is for graphs; give --model graphsage",
       .commands = kTrain,
       .is_recorded = true},
      {.flags = {"eval-every"},
       .when = [](Job job, With) { return !job.has_target_accuracy() && !IsGraph(job); },
       .why = " needs --target-accuracy, or --model graphsage",
       .is_recorded = true},
      {.flags = {"seed"},
       .when =
           [](Job job, With request) {
             return job.jitter() == 0 &&
                    (!job.profile().empty() || request.command->command == kPredict);
           },
       .why =
           " decides only the jitter of a replay or a prediction; give --jitter, or leave it out",
       .keeps_default = true,
       .is_recorded = true},

      // The modes.
      {.flags = {"servers"},
       .when = [](Job job, With) { return !UsesMode(job, "ps"); },
       .why = " has no meaning with --mode allreduce; leave it out, or use --mode ps",
       .chosen_by = "mode"},
      {.flags = {"staleness"},
       .when = [](Job job, With) { return !UsesMode(job, "ps") && AsksForStaleness(job); },
       .why = absl::StrCat(": ", kWhyAllreduceIsNeverStale, "; use --mode ps"),
       .chosen_by = "mode"},
      {.flags = {"staleness"}, .when = [](Job job, With) { return !UsesMode(job, "ps"); }},
      {.flags = {"algorithm"},
       .when = [](Job job, With) { return !UsesMode(job, "allreduce"); },
       .why = " has no meaning with --mode ps; leave it out, or use --mode allreduce",
       .chosen_by = "mode"},

      // The lab.
      {.flags = {"transport"},
       .when = [](Job job, With request) { return IsInLab(request) && job.transport() == "auto"; },
       .why = " cannot be auto with --link, as the lab's hosts have only TCP; leave it out",
       .is_recorded = true},
      {.flags = {"interface"},
       .when = [](Job, With request) { return IsInLab(request); },
       .why = " has no meaning with --link, as the lab's hosts have one interface; leave it out"},
      {.flags = {"workers-per-host", "hosts-per-rack", "uplink"},
       .when = [](Job, With request) { return !IsInLab(request); },
       .why = " lays out the lab; give --link too. For real hosts, a hostfile has slots=N and "
              "rack=NAME"},
      {.flags = {"uplink"},
       .when = [](Job job, With) { return !job.has_hosts_per_rack(); },
       .why = " is that of a rack; give --hosts-per-rack too"},
      {.flags = {"uplink"},
       .when = [](Job job, With) { return FitsOneRack(job); },
       .why = " would carry nothing, as all hosts are in one rack; give a smaller "
              "--hosts-per-rack, or more --workers",
       .is_recorded = true},
      {.flags = {"shrink"},
       .when = [](Job job, With request) { return job.shrink() > 1 && !IsInLab(request); },
       .why = " divides the rate of --link; give that too"},

      // Predictions.
      {.flags = {"model", "data", "optimizer", "batch-size", "precision", "threads", "steps",
                 "overlap", "straggler", "jitter", "seed", "measured", "target-efficiency",
                 "worker-price", "server-price"},
       .when = [](Job job, With) { return !job.sizes().empty() && job.profile().empty(); },
       .why = for_bench,
       .commands = kPredict,
       .keeps_default = true,
       .is_recorded = true},
      {.flags = {"server-price"},
       .when = [](Job job, With) { return !job.has_worker_price(); },
       .why = " needs --worker-price"},
      {.flags = {"host-link"},
       .when = [](Job job, With) { return job.workers_per_host() <= 1; },
       .why = " joins the workers of one host; give --workers-per-host 2 or more",
       .is_recorded = true},
      {.flags = {"pcie"},
       .when = [](Job job, With) { return job.has_pcie() && !MayPredictGpus(job); },
       .why = " is the rate of a GPU; give --device cuda, or leave it out"},
      {.flags = {"pcie"},
       .when = [](Job job, With) { return job.has_pcie() && UsesOnlyNccl(job); },
       .why = " has no meaning for NCCL, which copies nothing to the host; leave it out, or give "
              "another --mode or --algorithm",
       .is_recorded = true,
       .chosen_by = "mode"},
      {.flags = {"threads"},
       .when = [](Job job, With) { return !job.profile().empty() && job.device() == "cuda"; },
       .why = " has no meaning beside a GPU, where compute takes one of the --cores; leave it out",
       .commands = kPredict,
       .keeps_default = true,
       .is_recorded = true},

      // Access and output.
      {.flags = {"token-file"},
       .when = [](Job job, With) { return job.coordinator().empty(); },
       .why = " is for ranks started by hand with --coordinator; any other job makes its own token",
       .commands = kTrain | kBench},
      {.flags = {"metrics-linger"},
       .when = [](Job job, With) { return !job.has_metrics_listen(); },
       .why = " waits for a scrape of the metrics; give --metrics-listen too"},
      {.flags = {"out", "json"},
       .when = [](Job, With request) { return request.detach; },
       .why = " needs a result, for which --detach does not wait; give it to 'gradsync jobs "
              "--watch' instead"},
      {.flags = {"out"},
       .when = [](Job, With request) { return request.job_to_show + request.job_to_watch == 0; },
       .why = " saves one job's result; give --show or --watch too",
       .commands = kJobs},
      {.flags = {"json"},
       .when = [](Job, With request) { return request.job_to_cancel != 0; },
       .why = " has no meaning with --cancel, which prints no document; leave it out"},
  };
}

// A flag of `compare` that changes the time of a step in a way that `predict` does not simulate.
struct Unmodelled {
  std::string_view flag;
  std::string_view neutral;  // The value that asks for nothing, if there is one.
  std::string_view why;      // Follows "predict cannot model --FLAG".
};

constexpr auto kUnmodelled = std::to_array<Unmodelled>({
    {"staleness", "none", ", where the servers update; compare runs it in the lab"},
    {"global-batch-size", "", ", as a profile has the times of one batch size"},
    {"accumulate", "1", "; give a --profile of a script that accumulates"},
    {"clip-norm", "", ", which holds every update back; --overlap backward comes closest"},
    {"epochs", "", ", as it has no data to pass over; leave it out"},
    {"deterministic", "false", "; leave it out"},
});

}  // namespace

absl::Status DropIdleSettings(const Request& request, const Request& as_filed,
                              const Settings& defaults, Settings& settings) {
  static const auto& rules = *new std::vector<IdleRule>(MakeIdleRules());
  const auto is_given = [&](std::string_view flag) {
    return std::ranges::count(request.given_flags, flag) > 0;
  };
  const auto was_asked_for = [&](const Setting& setting, const IdleRule& rule) {
    if (setting.origin.empty() || rule.why.empty()) return false;
    if (is_given(setting.flag->name)) return true;
    if ((setting.is_recorded && rule.is_recorded) || is_given(rule.chosen_by)) return false;
    return rule.when(as_filed.job, as_filed);
  };
  absl::Status refusal;
  for (const IdleRule& rule : rules) {
    if ((rule.commands & request.command->command) == 0 || !rule.when(request.job, request))
      continue;
    for (const std::string_view flag : rule.flags) {
      const auto setting = settings.find(flag);
      if (setting == settings.end()) continue;
      if (was_asked_for(setting->second, rule))
        refusal.Update(absl::InvalidArgumentError(setting->second.origin + rule.why));
      settings.erase(setting);
      if (rule.keeps_default && defaults.contains(flag)) settings.insert(*defaults.find(flag));
    }
  }
  return refusal;
}

std::optional<std::string> WhyCommandCannotTake(const CommandInfo& command, std::string_view flag,
                                                std::string_view value) {
  const auto row = std::ranges::find(kUnmodelled, flag, &Unmodelled::flag);
  if (command.command != kPredict || row == kUnmodelled.end()) return std::nullopt;
  const absl::StatusOr<std::string> canonical = FindFlag(flag, kCompare)->type.parse(value, {});
  if (canonical.ok() && *canonical == row->neutral) return std::nullopt;
  return absl::StrCat("predict cannot model --", flag, row->why);
}

}  // namespace gradsync
